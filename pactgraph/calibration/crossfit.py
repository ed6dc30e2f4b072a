"""Calibrate on samples in which each action's outcome is known, so that any policy can be replayed on them."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from statistics import fmean

from pactgraph.calibration import baselines, evidence
from pactgraph.calibration.fit import FEWEST_INSTANCES, THRIFT, Fitter, check_thrift
from pactgraph.calibration.result import CURVE, Calibration, remarks
from pactgraph.calibration.sample import Sample
from pactgraph.calibration.standings import SELECTOR, Play, always
from pactgraph.decision import ACTIONS, Action
from pactgraph.errors import InputError
from pactgraph.selector.policy import Policy, Rule

FOLDS = 5


def calibrate_samples(
    samples: Sequence[Sample],
    *,
    thrift: float = THRIFT,
    fewest: int = FEWEST_INSTANCES,
    base: Policy | None = None,
) -> Calibration:
    """Fit a policy on all the samples, and play each sample with a policy that never saw its instance.

    `base` gives what the samples do not: the models, the message budget and any notes.
    """
    thrift, base, usable = check_thrift(thrift), base or Policy(), evidence.paired(samples)
    if not usable:
        raise InputError("No example has an outcome under both skip and compress, so there is nothing to fit on.")
    # Which groups are large enough is settled on all the samples, as it is for the policy that is handed over.
    large = {key for key, group in evidence.grouped(usable).items() if evidence.instances(group) >= fewest}
    settings = sorted({*CURVE, thrift})
    plays: dict[str, list[Play]] = defaultdict(list)
    curve: dict[float, list[Play]] = {setting: [] for setting in settings}
    fixed = [action for action in ACTIONS if all(action in sample.outcomes for sample in usable)]
    fold = folds({sample.instance: sample.kind for sample in usable}, FOLDS)
    for n in sorted(set(fold.values())):
        seen = [sample for sample in usable if fold[sample.instance] != n]
        unseen = [sample for sample in usable if fold[sample.instance] == n]
        for setting in settings:
            curve[setting] += _play(_fitted(seen, setting, fewest, large), unseen)
        for action in fixed:
            plays[always(action)] += _play(Policy(rules=(Rule(action=action),)), unseen)
        plays[baselines.SCORE_RULE] += _play(baselines.score_rule(seen, base.message_tokens), unseen, baselines.probing)
        plays[baselines.THRESHOLD_RULE] += _play(baselines.threshold_rule(seen), unseen, baselines.discarded)
    rules = Fitter.at(thrift, _sending(usable), fewest).rules(usable)
    policy = base.model_copy(update={"rules": tuple(rules), "thrift": thrift})
    notes = [*base.notes, *remarks(usable, policy, fewest)]
    if len(usable) < len(samples):
        notes.append(f"Left out for lack of an outcome under some action: {len(samples) - len(usable):,} examples.")
    method = (
        f"The instances were split into {FOLDS} folds, and each fold was played by a policy fitted on the others. "
        "The policy above is fitted on all of them."
    )
    return Calibration(
        policy.model_copy(update={"notes": tuple(notes)}), {SELECTOR: curve[thrift], **plays}, curve, method
    )


def folds(kinds: Mapping[str, str], count: int) -> dict[str, int]:
    """From each instance's kind, its fold. Every kind is spread evenly, whatever order the instances come in."""
    order = sorted(kinds, key=lambda name: (kinds[name], hashlib.sha256(name.encode(errors="replace")).digest()))
    return {instance: n % count for n, instance in enumerate(order)}


def _sending(samples: Sequence[Sample]) -> float:
    return fmean(sample.outcomes["compress"].tokens for sample in samples) if samples else 0


def _fitted(samples: Sequence[Sample], thrift: float, fewest: int, large: Collection[evidence.Group]) -> Policy:
    fitter, rules = Fitter.at(thrift, _sending(samples), fewest), []
    for (sender, receiver, kind), group in evidence.grouped(samples).items():
        if (sender, receiver, kind) in large:
            rules += fitter.grown(Rule(sender=sender, receiver=receiver, kind=kind, action="compress"), group)
    return Policy(rules=tuple(rules))


def _play(
    policy: Policy, samples: Sequence[Sample], deciding: Callable[[Sample, Action], int] = lambda sample, action: 0
) -> list[Play]:
    plays = []
    for sample in samples:
        action = policy.choose(sample.sender, sample.receiver, sample.kind, sample.features, sample.outcomes).action
        outcome = sample.outcomes[action]
        plays.append(
            Play(sample.instance, sample.kind, outcome.score, outcome.tokens, (action,), deciding(sample, action))
        )
    return plays
