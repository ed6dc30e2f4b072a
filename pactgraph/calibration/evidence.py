"""What a set of paired samples says, and how surely. Errors are by instance, since its samples are correlated."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from math import inf, sqrt
from statistics import fmean
from typing import NamedTuple

from pactgraph.calibration.sample import Sample
from pactgraph.decision import ACTIONS, Action
from pactgraph.evaluation.bootstrap import Totals
from pactgraph.selector.policy import Estimate

Z_95 = 1.96

Group = tuple[str, str, str]
"""A sender, a receiver and a kind of task."""


class Mean(NamedTuple):
    value: float
    error: float

    @property
    def shrunk(self) -> float:
        """Drawn towards zero by its noise (James and Stein's rule): within one standard error, nothing is left."""
        return self.value * max(0.0, 1 - (self.error / self.value) ** 2) if self.value else 0.0

    @property
    def clearly_positive(self) -> bool:
        return self.value > Z_95 * self.error


def grouped(samples: Sequence[Sample]) -> dict[Group, list[Sample]]:
    groups: dict[Group, list[Sample]] = defaultdict(list)
    for sample in samples:
        groups[sample.sender, sample.receiver, sample.kind].append(sample)
    return dict(groups)


def paired(samples: Sequence[Sample]) -> list[Sample]:
    """The samples that have every action which their group ran on most of its samples, with those actions only."""
    kept = []
    for group in grouped(samples).values():
        counts = Counter(action for sample in group for action in sample.outcomes)
        actions = [a for a in ACTIONS if a in ("skip", "compress") or 2 * counts[a] > len(group)]
        kept += [
            replace(sample, outcomes={action: sample.outcomes[action] for action in actions})
            for sample in group
            if all(action in sample.outcomes for action in actions)
        ]
    return kept


def instances(samples: Collection[Sample]) -> int:
    return len({sample.instance for sample in samples})


def mean(samples: Sequence[Sample], values: Sequence[float]) -> Mean:
    """Of one value for each sample."""
    centre = fmean(values)
    return Mean(centre, _error(samples, [(value - centre) / len(values) for value in values]))


def contrast(samples: Sequence[Sample], values: Sequence[float], side: Sequence[bool]) -> Mean:
    """The mean on one side less that on the other, with the error that it would have if they did not differ."""
    centre, size = fmean(values), sum(side)
    weights = [1 / size if inside else -1 / (len(side) - size) for inside in side]
    terms = [(value - centre) * weight for value, weight in zip(values, weights, strict=True)]
    return Mean(sum(terms), _error(samples, terms))


def _error(samples: Sequence[Sample], terms: Sequence[float]) -> float:
    totals = Totals.of(terms, (sample.instance for sample in samples)).sums
    count = len(totals)
    return sqrt(sum(total**2 for total in totals) * count / (count - 1)) if count > 1 else inf


def effect(samples: Sequence[Sample], action: Action, against: Action) -> Mean:
    return mean(samples, [sample.outcomes[action].score - sample.outcomes[against].score for sample in samples])


def at_least(share: float, count: int) -> float:
    """The lower end of Wilson's 95% interval."""
    spread = Z_95**2 / count
    return (share + spread / 2 - sqrt(spread * share * (1 - share) + spread**2 / 4)) / (1 + spread)


def estimate(samples: Sequence[Sample], action: Action) -> Estimate:
    outcomes = [sample.outcomes[action] for sample in samples]
    # A supervisor's orders cannot be skipped.
    base: Action = "skip" if "skip" in samples[0].outcomes else "compress"
    changes = [sample.outcomes[action].score - sample.outcomes[base].score for sample in samples]
    return Estimate(
        score=round(fmean(outcome.score for outcome in outcomes), 3),
        gain=round(fmean(max(0, change) for change in changes), 3),
        tax=round(fmean(max(0, -change) for change in changes), 3),
        risk=round(fmean(outcome.risk for outcome in outcomes), 3),
        tokens=round(fmean(outcome.tokens for outcome in outcomes)),
    )
