"""95% intervals by resampling items. The generator is seeded, so the same rows give the same figures."""

import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from statistics import fmean
from typing import Literal

RESAMPLES = 2000
FEWEST_ITEMS = 10
"""With fewer, a bootstrap interval is much too narrow."""
_FEWEST_DIFFERING = 6
"""Five items that all differ the same way do so by chance one time in 16."""
_TAIL = 0.025

Interval = tuple[float, float]
Totals = tuple[float, ...]
Verdict = Literal["higher", "lower", "within noise", "too few items to tell"]


def mean_interval(values: Sequence[float]) -> Interval:
    return _resampled(len(values), lambda drawn: fmean([values[n] for n in drawn]))


def share_interval(values: Sequence[float]) -> Interval:
    """For values from 0 to 1."""
    if len(set(values)) > 1:
        return mean_interval(values)
    # Resampling equal values would claim certainty. Allow for the share of other items that the sample could miss.
    unseen = 1 - _TAIL ** (1 / len(values))
    return values[0] * (1 - unseen), values[0] + (1 - values[0]) * unseen


def totals(instances: Iterable[str], values: Iterable[float]) -> Totals:
    """The sum of each instance's values. Those of one instance are correlated, so it is drawn whole or not at all."""
    sums: dict[str, float] = defaultdict(float)
    for instance, value in zip(instances, values, strict=True):
        sums[instance] += value
    return tuple(sums.values())


@lru_cache(maxsize=64)
def ratio_interval(values: Totals, bases: Totals) -> Interval:
    """Of the total of `values` over that of `bases`, which are above 0. With counts as `bases`, that is a mean."""
    return _resampled(len(values), lambda drawn: sum(values[n] for n in drawn) / sum(bases[n] for n in drawn))


def unanimous_interval(differences: Sequence[float]) -> Interval | None:
    """For paired differences from -1 to 1, if they are all the same: resampling would claim to be certain of it."""
    if len(set(differences)) > 1:
        return None
    low, high = share_interval([(each + 1) / 2 for each in differences])
    return 2 * low - 1, 2 * high - 1


def change_interval(values: Sequence[float], bases: Sequence[float]) -> Interval:
    """Of the relative change in the total, from `bases`, which are above 0."""
    low, high = ratio_interval(tuple(values), tuple(bases))
    return low - 1, high - 1


def verdict(differences: Sequence[float], interval: Interval) -> Verdict:
    if len(differences) < FEWEST_ITEMS:
        return "too few items to tell"
    if interval[0] <= 0 <= interval[1] or sum(abs(each) > 1e-9 for each in differences) < _FEWEST_DIFFERING:
        return "within noise"
    return "higher" if interval[0] > 0 else "lower"


def _resampled(size: int, statistic: Callable[[list[int]], float]) -> Interval:
    generator, items = random.Random(0), range(size)
    found = sorted(statistic(generator.choices(items, k=size)) for _ in range(RESAMPLES))
    cut = int(RESAMPLES * _TAIL)
    return found[cut], found[-1 - cut]
