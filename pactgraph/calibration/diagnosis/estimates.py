"""Rates and paired differences over steps. Intervals resample whole instances, whose steps are correlated."""

from collections.abc import Callable, Iterable, Sequence
from operator import truediv
from statistics import fmean

from pactgraph.base.record import Record
from pactgraph.calibration.nextstep.record import Arm, StepRecord
from pactgraph.evaluation import bootstrap
from pactgraph.evaluation.bootstrap import Interval, Totals
from pactgraph.evaluation.comparison import Difference

Value = Callable[[StepRecord], float]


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
    found, right = sum(record.found(arm) for record in records), sum(record.right(arm) for record in records)
    return Rates(
        n=len(records),
        accuracy=right / len(records),
        ci=_share_interval(records, lambda record: record.right(arm)),
        artifact=found / len(records),
        artifact_ci=_share_interval(records, lambda record: record.found(arm)),
        action=right / found if found else None,
        closure_share=closure_share(found / len(records), right / found if found else 0),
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
    return difference(records, lambda record: record.right(arm) - record.right(base))


def difference(records: Sequence[StepRecord], value: Value) -> Difference:
    sums, sizes = _by_instance(records, value)
    ci = bootstrap.unanimous_interval([*map(truediv, sums, sizes)]) or bootstrap.ratio_interval(sums, sizes)
    return Difference(mean=sum(sums) / len(records), ci=ci, verdict=bootstrap.verdict(sums, ci))


def _share_interval(records: Sequence[StepRecord], value: Value) -> Interval:
    sums, sizes = _by_instance(records, value)
    means = [*map(truediv, sums, sizes)]
    return bootstrap.ratio_interval(sums, sizes) if len(set(means)) > 1 else bootstrap.share_interval(means)


def _by_instance(records: Sequence[StepRecord], value: Value) -> tuple[Totals, Totals]:
    """Each instance's total, and its number of steps."""
    instances = [record.step.instance for record in records]
    return bootstrap.totals(instances, map(value, records)), bootstrap.totals(instances, [1] * len(records))
