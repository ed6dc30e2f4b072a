"""From paired samples to rules.

An action is worth its gain less its tax, less its later risk, less the price of its tokens, all in units of score.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import inf, isfinite
from statistics import NormalDist, fmean

from pactgraph.calibration import evidence
from pactgraph.calibration.evidence import Z_95, Mean, instances
from pactgraph.calibration.sample import ActionOutcome, Sample
from pactgraph.decision import Action
from pactgraph.errors import InputError
from pactgraph.selector.policy import Rule

THRIFT = 2.0
FEWEST_INSTANCES = 20
EARLY_SKIP = 0.8
RISK_WEIGHT = 0.25
"""Trouble in a later turn counts as a quarter of a wrong answer, on top of what it did to the score."""

_SPLIT_BY_CHANCE = 0.01
"""How often noise may pass for a split, over all the thresholds that are tried."""
_DEPTH = 2
_QUANTILES = 8


def check_thrift(thrift: float) -> float:
    if isinstance(thrift, bool) or not isinstance(thrift, int | float) or not 0 <= thrift <= 100:
        raise InputError(f"thrift is the points of score that halving the tokens is worth: 0 to 100, not {thrift!r}.")
    return float(thrift)


@dataclass(frozen=True)
class Fitter:
    price: float
    """The score that one token is worth."""
    fewest: int = FEWEST_INSTANCES
    """An edge and kind with fewer instances always sends."""

    @classmethod
    def at(cls, thrift: float, tokens: float, fewest: int = FEWEST_INSTANCES) -> "Fitter":
        """One that gives up `thrift` points of score to save half of `tokens`."""
        return cls(thrift / 100 / max(1.0, tokens / 2), fewest)

    def rules(self, samples: Sequence[Sample]) -> list[Rule]:
        rules = []
        for (sender, receiver, kind), group in evidence.grouped(samples).items():
            where = Rule(sender=sender, receiver=receiver, kind=kind, action="compress")
            if (count := instances(group)) < self.fewest:
                why = f"too few examples to choose from ({count}, of the {self.fewest} needed), so it always sends"
                rules.append(where.model_copy(update={"why": why, "instances": count}))
            else:
                rules += self.grown(where, group)
        return rules

    def grown(self, where: Rule, samples: Sequence[Sample], depth: int = _DEPTH) -> list[Rule]:
        """One rule, or one for each range of a feature under which the best action clearly changes."""
        split = max(self._splits(samples), default=None) if depth else None
        if split is None:
            return [self._leaf(where, samples)]
        _, name, limit = split
        low = where.model_copy(update={"below": {**where.below, name: limit}})
        high = where.model_copy(update={"at_least": {**where.at_least, name: limit}})
        return [
            rule
            for side in (low, high)
            for rule in self.grown(side, [sample for sample in samples if side.fits(sample.features)], depth - 1)
        ]

    def _splits(self, samples: Sequence[Sample]) -> Iterator[tuple[float, str, float]]:
        names = [n for n in samples[0].features if all(isfinite(s.features.get(n, inf)) for s in samples)]
        tried = [(name, limit) for name in names for limit in _limits([s.features[name] for s in samples])]
        for name, limit in tried:
            side = [sample.features[name] < limit for sample in samples]
            low = [sample for sample, below in zip(samples, side, strict=True) if below]
            high = [sample for sample, below in zip(samples, side, strict=True) if not below]
            if min(instances(low), instances(high)) < max(2, self.fewest * 3 // 4):
                continue
            first, second = self._best(low), self._best(high)
            if first == second:
                continue
            leads = [self._worth(s.outcomes[first]) - self._worth(s.outcomes[second]) for s in samples]
            change = evidence.contrast(samples, leads, side)
            if change.value > NormalDist().inv_cdf(1 - _SPLIT_BY_CHANCE / 2 / len(tried)) * change.error > 0:
                yield change.value / change.error, name, limit

    def _worth(self, outcome: ActionOutcome) -> float:
        return _quality(outcome) - self.price * outcome.tokens

    def _best(self, samples: Sequence[Sample], among: Sequence[Action] = ()) -> Action:
        """From the cheapest action up, a dearer one takes over if what it adds, less noise, pays for its tokens."""
        costs = {action: _tokens(samples, action) for action in among or samples[0].outcomes}
        best, *dearer = sorted(costs, key=costs.__getitem__)
        for action in dearer:
            lead = evidence.mean(samples, [_quality(s.outcomes[action]) - _quality(s.outcomes[best]) for s in samples])
            # Where tokens are free, there is nothing to lose by following a lead that may be noise.
            if (lead.shrunk if self.price else lead.value) > self.price * (costs[action] - costs[best]):
                best = action
        return best

    def _leaf(self, where: Rule, samples: Sequence[Sample]) -> Rule:
        left, why = list(samples[0].outcomes), _early_skip(samples)
        ranked: list[Action] = [left.pop(left.index("skip"))] if why else []
        # Compress is always on offer, so nothing after it would be reached.
        while "compress" in left:
            ranked.append(left.pop(left.index(self._best(samples, left))))
        return where.model_copy(
            update={
                "action": ranked[0],
                "otherwise": tuple(ranked[1:-1]),
                "why": why or _why(samples, ranked[0]),
                "instances": instances(samples),
                "estimates": {action: evidence.estimate(samples, action) for action in samples[0].outcomes},
            }
        )


def _quality(outcome: ActionOutcome) -> float:
    return outcome.score - RISK_WEIGHT * outcome.risk


def _tokens(samples: Sequence[Sample], action: Action) -> float:
    return fmean(sample.outcomes[action].tokens for sample in samples)


def _limits(values: Sequence[float]) -> list[float]:
    """Thresholds to try: between each two values if there are few, else at the quantiles and in the widest gap."""
    ordered, distinct = sorted(values), sorted(set(values))
    gaps = list(pairwise(distinct))
    if len(gaps) >= _QUANTILES:
        tops = {ordered[len(ordered) * n // _QUANTILES] for n in range(1, _QUANTILES)}
        widest = max(gaps, key=lambda gap: gap[1] - gap[0])
        gaps = [gap for gap in gaps if gap[1] in tops or gap == widest]
    return [_between(low, high) for low, high in gaps]


def _between(low: float, high: float) -> float:
    middle = low / 2 + high / 2
    return next((short for short in (float(f"{middle:.3g}"), middle) if low < short <= high), high)


def _early_skip(samples: Sequence[Sample]) -> str:
    """The reason, if the receiver is surely good enough alone and no action clearly helps it."""
    if "skip" not in samples[0].outcomes:
        return ""
    alone, count = fmean(sample.outcomes["skip"].score for sample in samples), instances(samples)
    least, others = evidence.at_least(alone, count), [action for action in samples[0].outcomes if action != "skip"]
    if least < EARLY_SKIP or any(_tokens(samples, action) < _tokens(samples, "skip") for action in others):
        return ""
    if any(evidence.effect(samples, action, "skip").clearly_positive for action in others):
        return ""
    return (
        f"early skip: the score is {alone:.0%} without the message (at least {least:.0%}, on {count} instances), "
        "and no action clearly helps"
    )


def _why(samples: Sequence[Sample], action: Action) -> str:
    other: Action = "skip" if action == "compress" else "compress"
    if other not in samples[0].outcomes:
        return f"orders are never skipped, and no other action did better, on {instances(samples)} instances"
    more = _tokens(samples, action) - _tokens(samples, other)
    return (
        f"against {other}, {_points(evidence.effect(samples, action, other))} and "
        f"{abs(more):,.0f} {'more' if more > 0 else 'fewer'} tokens, on {instances(samples)} instances"
    )


def _points(change: Mean) -> str:
    margin = f" (±{100 * Z_95 * change.error:.1f})" if 1e-9 < change.error < 1 else ""
    return f"{100 * change.value:+.1f} points{margin}"
