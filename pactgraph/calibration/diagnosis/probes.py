"""The optional comparisons. Each changes one thing about the message's arm, and is paired with it step by step."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import fmean

from pactgraph.base.record import Record
from pactgraph.calibration.diagnosis.estimates import Rates, effect, rates
from pactgraph.calibration.diagnosis.stages import STAGES, StageName, stage_of
from pactgraph.calibration.nextstep.record import Arm, StepRecord
from pactgraph.calibration.nextstep.results import StepResults
from pactgraph.evaluation.comparison import Difference

PAPER_THRESHOLD = 0.6289
PAPER_INTERVAL = (0.552, 0.706)
"""Xie et al. 2026: a stronger sender helped receivers whose accuracy with no message was below this."""

_FEWEST_STEPS = 10
_FEWEST_ANCHORS = 4


class Variant(Rates):
    """An arm, and its `change` from the message's."""

    change: Difference


class Reader(Variant):
    """A receiver of the very same messages."""

    receiver: str
    none: float | None
    """Its accuracy with no message, where that was run."""
    errors: dict[StageName, int]


class SweepPoint(Variant):
    budget: int
    message_tokens: float
    cut: int
    empty: int


class Anchor(Record):
    """What the stronger sender did for one receiver on one kind of task."""

    receiver: str
    kind: str
    n: int
    none: float
    change: Difference


class Upgrade(Variant):
    sender: str
    none: float
    empty: int
    paper_threshold: float = PAPER_THRESHOLD
    expected_to_help: bool | None
    """By the paper's threshold. None where `none` is within that threshold's interval."""
    anchors: list[Anchor]
    threshold: float | None
    """Fitted on the anchors, if they show one."""


def recoding(results: StepResults) -> Variant | None:
    arm = results.index.arms.get("recoded")
    return _variant(results, arm) if arm else None


def replay(results: StepResults) -> list[Reader]:
    """The receiver itself first. A stronger receiver that was run for `escalate` read the same messages too."""
    arms = results.index.arms
    readers = dict.fromkeys([arms["compress"], *_named(results, "escalate"), *_named(results, "replay")])
    rows = [row for arm in readers if (row := _reader(results, arm))]
    return rows if len(rows) > 1 else []


def sweep(results: StepResults) -> list[SweepPoint]:
    arms = list(_named(results, "budget"))
    rows = []
    for arm in sorted({*arms, results.index.arms["compress"]} if arms else (), key=lambda arm: arm.budget):
        if variant := _variant(results, arm):
            messages = [record.messages[arm.message_key] for record in _paired(results, arm)]
            size, cut = fmean(each.tokens for each in messages), sum(each.cut for each in messages)
            empty = sum(not each.text for each in messages)
            rows.append(SweepPoint(**dict(variant), budget=arm.budget, message_tokens=size, cut=cut, empty=empty))
    return rows


def upgrade(results: StepResults) -> Upgrade | None:
    arms = results.index.arms
    arm = arms.get(f"upgrade {arms['compress'].receiver}")
    if not (arm and (variant := _variant(results, arm))):
        return None
    records = _paired(results, arm)
    none = fmean(record.right(arms["skip"]) for record in records)
    same_sender = [each for each in _named(results, "upgrade") if each.sender == arm.sender]
    anchors = [anchor for each in same_sender for anchor in _anchors(results, each)]
    return Upgrade(
        **dict(variant),
        sender=results.index.model_name(arm.sender),
        none=none,
        empty=sum(not record.messages[arm.message_key].text for record in records),
        expected_to_help=None if PAPER_INTERVAL[0] <= none <= PAPER_INTERVAL[1] else none < PAPER_THRESHOLD,
        anchors=anchors,
        threshold=fitted_threshold([(each.none, each.change.mean) for each in anchors if each.n >= _FEWEST_STEPS]),
    )


def fitted_threshold(anchors: Sequence[tuple[float, float]]) -> float | None:
    """From pairs of (accuracy with no message, gain from the upgrade): the accuracy up to which upgrading gains most.

    None unless upgrading gains below it and loses above it.
    """
    if len(anchors) < _FEWEST_ANCHORS:
        return None

    def gained(cut: float) -> float:
        return sum(gain for none, gain in anchors if none < cut)

    cuts = [(low + high) / 2 for low, high in pairwise(sorted({none for none, _ in anchors}))]
    best = max(cuts, key=gained, default=None)
    return best if best is not None and gained(best) > max(0, sum(gain for _, gain in anchors)) + 1e-9 else None


def _named(results: StepResults, word: str) -> Iterator[Arm]:
    return (arm for name, arm in results.index.arms.items() if name.partition(" ")[0] == word)


def _paired(results: StepResults, arm: Arm) -> list[StepRecord]:
    return results.having(arm, *(results.index.arms[name] for name in ("skip", "compress")))


def _variant(results: StepResults, arm: Arm) -> Variant | None:
    records, base = _paired(results, arm), results.index.arms["compress"]
    return Variant(**dict(rates(records, arm)), change=effect(records, arm, base)) if records else None


def _reader(results: StepResults, arm: Arm) -> Reader | None:
    if (variant := _variant(results, arm)) is None:
        return None
    records, alone = _paired(results, arm), Arm(given="nothing", receiver=arm.receiver)
    found = [stage_of(record, arm) for record in records]
    return Reader(
        **dict(variant),
        receiver=results.index.model_name(arm.receiver),
        none=fmean(record.right(alone) for record in records) if all(each.has(alone) for each in records) else None,
        errors={name: found.count(name) for name in STAGES},
    )


def _anchors(results: StepResults, arm: Arm) -> Iterator[Anchor]:
    alone = Arm(given="nothing", receiver=arm.receiver)
    base = arm.model_copy(update={"sender": results.index.arms["compress"].sender})
    records = results.having(arm, base, alone)
    for kind in sorted({record.step.kind for record in records}):
        own = [record for record in records if record.step.kind == kind]
        yield Anchor(
            receiver=results.index.model_name(arm.receiver),
            kind=kind,
            n=len(own),
            none=fmean(record.right(alone) for record in own),
            change=effect(own, arm, base),
        )
