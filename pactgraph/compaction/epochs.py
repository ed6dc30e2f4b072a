"""When to fold, and which turns. A fold makes the provider write all that follows it to its cache again.

The choice is replayed from the first turn on every request. That is what makes the rewrite stateless.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from pactgraph.compaction.cache import Cache

MOST_EXTRA, MOST_EXTRA_AT_MARKS = 0.02, 0.04
EXPECTED_REQUESTS = 25
"""How many more a run is expected to make. A fold must pay within those."""
PATIENCE, WORTH_THE_RISK, GRACE = 40, 0.4, 8
"""After so many requests without a fold, one that cuts this share of the prompt is given so many more to pay."""
WAIT = 0.7
"""A fold waits until reading what it would cut has cost this share of writing the latest turns again."""
_LATEST_STARTS = 12


class Epoch(NamedTuple):
    """From the request that has `turns` turns on, those from `start` up to `end` are records."""

    turns: int
    start: int
    end: int


def payback_requests(keep: int) -> int:
    """From this many requests on, a run costs at most `MOST_EXTRA` more than with no rewrite, wherever it ends."""
    return 5 * (keep + 1)


def schedule(
    opening: int, whole: Sequence[int], folded: Sequence[int], signed: Sequence[bool], keep: int, cache: Cache
) -> list[Epoch]:
    """Every fold of a run so far.

    The arguments are the sizes of the messages before the first turn, of each turn and of each turn's record, and
    whether each turn has signed thinking.
    """
    read, rewrite = cache.read, cache.write - cache.read
    most = MOST_EXTRA_AT_MARKS if cache.has_marks else MOST_EXTRA
    wholes, records = [0, *accumulate(whole)], [0, *accumulate(folded)]
    cuts = [size - record for size, record in zip(wholes, records, strict=False)]
    waits = [0, *accumulate(cuts)]
    epochs: list[Epoch] = []
    last = Epoch(0, 0, 0)
    gap: int | None = None  # the first turn that a fold has passed over
    thinking: int | None = None  # the first turn whose signed thinking is still sent
    plain_bill = opening * cache.write
    extra = 0.0  # what the run has cost so far beyond `plain_bill`
    gone = 0  # what its folds have cut
    for turns in range(1, len(whole) + 1):
        size, end = opening + wholes[turns], turns - keep
        plain_bill += read * (size - whole[turns - 1]) + cache.write * whole[turns - 1]
        if thinking is None and signed[turns - 1]:
            thinking = turns - 1
        # Each record is paid for once, whenever it is made. Writing the latest turns again is what a fold adds.
        again = rewrite * (wholes[turns - 1] - wholes[end]) if end > last.end else 0
        best: tuple[float, int, int, float] | None = None
        # A fold may start after turns that would not repay their records, at a place where an earlier request ended
        # and so left an entry in the cache. Or it may go back for those.
        for start in (last.end, *range(max(last.turns, last.end + 1, end - _LATEST_STARTS), end)):
            wasted = read * (waits[end + 1] - waits[start] - cuts[start] * (end + 1 - start)) if start < end else 0
            if wasted <= WAIT * again or (thinking is not None and start > thinking):
                break
            options = [(start, cuts[end] - cuts[start])]
            options += [(gap, cuts[end] - gone)] if gap is not None and start == last.end else []
            for first, cut in options:
                price = again + rewrite * (records[end] - records[first])
                to_come = max(0, payback_requests(keep) - turns - 1)
                if turns - last.turns > PATIENCE and cut >= WORTH_THE_RISK * (size - gone):
                    to_come = GRACE
                debt, gain = extra + price - read * (gone + cut) * (1 + to_come), read * cut * EXPECTED_REQUESTS - price
                if debt <= most * (plain_bill + read * size * to_come) and gain > (best[0] if best else 0):
                    best = gain, first, cut, price
        if best:
            _, start, cut, price = best
            gap = None if start == gap else last.end if gap is None and start > last.end else gap
            last, thinking, gone, extra = Epoch(turns, start, end), None, gone + cut, extra + price
            epochs.append(last)
        extra -= read * gone
    return epochs
