"""Rates and paired differences over steps. Intervals resample whole instances, whose steps are correlated."""

from collections.abc import Callable, Iterable, Sequence
from statistics import fmean

from pactgraph.base.record import Record
from pactgraph.calibration.nextstep.record import Arm, StepRecord
from pactgraph.evaluation.bootstrap import SHARE, Interval, Totals
from pactgraph.evaluation.comparison import Difference


class Rates(Record):
    """One arm over `n` steps."""

    n: int
    accuracy: float
    """The artifact and the action are both right."""
    ci: Interval
    artifact: float
    artifact_ci: Interval
    action: float | None
    """Among the steps with the right artifact."""
    closure_share: float | None
    tokens: float
    unreadable: int
    """Replies that chose no candidate or no action, even after their repair."""


def rates(records: Sequence[StepRecord], arm: Arm) -> Rates:
    found, right = totals(records, lambda record: record.found(arm)), totals(records, lambda record: record.right(arm))
    action = sum(right.sums) / sum(found.sums) if found.mean else None
    return Rates(
        n=len(records),
        accuracy=right.mean,
        ci=right.interval(SHARE),
        artifact=found.mean,
        artifact_ci=found.interval(SHARE),
        action=action,
        closure_share=closure_share(found.mean, action or 0),
        tokens=fmean(record.usage(arm).total_tokens for record in records),
        unreadable=sum(record.trials[arm.key].unreadable for record in records),
    )


def chance(records: Sequence[StepRecord]) -> float:
    """Of guessing the artifact."""
    return fmean(1 / len(record.step.candidates) for record in records)


def at_chance(arms: Iterable[Rates], chance: float) -> bool:
    return all(each.artifact_ci[0] <= chance for each in arms)


def closure_share(artifact: float, action: float) -> float | None:
    """Of all that is lost, the part where the artifact was right. `action` is the accuracy given the artifact."""
    content, closure = 1 - artifact, artifact * (1 - action)
    return closure / (content + closure) if content + closure else None


def effect(records: Sequence[StepRecord], arm: Arm, base: Arm) -> Difference:
    """The change in joint accuracy from `base` to `arm`, on the same steps."""
    return Difference.of(totals(records, lambda record: record.right(arm) - record.right(base)))


def totals(records: Sequence[StepRecord], value: Callable[[StepRecord], float]) -> Totals:
    return Totals.of(map(value, records), (record.step.instance for record in records))
