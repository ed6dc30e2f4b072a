"""95% intervals by resampling items. The generator is seeded, so the same rows give the same figures."""

import random
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from math import fsum
from operator import truediv
from typing import Literal, NamedTuple

RESAMPLES = 2000
FEWEST_ITEMS = 10
"""With fewer, a bootstrap interval is much too narrow."""
_FEWEST_DIFFERING = 6
"""Five items that all differ the same way do so by chance one time in 16."""
_TAIL = 0.025

Interval = tuple[float, float]
Verdict = Literal["higher", "lower", "within noise", "too few items to tell"]

SHARE, DIFFERENCE = (0, 1), (-1, 1)
"""The bounds of a share, and of a difference between two."""


class Totals(NamedTuple):
    """Values summed by instance. Those of one instance are correlated, so it is drawn whole or not at all."""

    sums: tuple[float, ...]
    sizes: tuple[int, ...]

    @classmethod
    def of(cls, values: Iterable[float], instances: Iterable[str] | None = None) -> "Totals":
        """Without `instances`, each value is an instance of its own."""
        groups: dict[object, list[float]] = defaultdict(list)
        for instance, value in enumerate(values) if instances is None else zip(instances, values, strict=True):
            groups[instance].append(value)
        return cls(tuple(map(sum, groups.values())), tuple(map(len, groups.values())))

    @property
    def mean(self) -> float:
        return fsum(self.sums) / sum(self.sizes)

    def interval(self, bounds: Interval | None = None) -> Interval:
        """Of the mean. `bounds` are the least and the most that a value can be."""
        value, *others = set(map(truediv, self.sums, self.sizes))
        if others or bounds is None:
            return ratio_interval(self.sums, self.sizes)
        # Resampling equal values would claim certainty. Allow for the share of other items that the sample could miss.
        unseen = 1 - _TAIL ** (1 / len(self.sums))
        return value + (bounds[0] - value) * unseen, value + (bounds[1] - value) * unseen


@lru_cache(maxsize=64)
def ratio_interval(values: tuple[float, ...], bases: tuple[float, ...]) -> Interval:
    """Of the total of `values` over that of `bases`, which are above 0."""
    generator, items = random.Random(0), range(len(values))
    draws = (generator.choices(items, k=len(items)) for _ in range(RESAMPLES))
    found = sorted(fsum(values[n] for n in drawn) / fsum(bases[n] for n in drawn) for drawn in draws)
    cut = int(RESAMPLES * _TAIL)
    return found[cut], found[-1 - cut]


def verdict(differences: Sequence[float], interval: Interval) -> Verdict:
    if len(differences) < FEWEST_ITEMS:
        return "too few items to tell"
    if interval[0] <= 0 <= interval[1] or sum(abs(each) > 1e-9 for each in differences) < _FEWEST_DIFFERING:
        return "within noise"
    return "higher" if interval[0] > 0 else "lower"
