"""When to fold. A fold makes the provider read everything after it again at the full price, so folds are rare.

The choice is replayed from the first turn on every request. That is what makes the rewrite stateless.
"""

from collections.abc import Sequence
from itertools import accumulate

from pactgraph.compaction.cost import CACHE_PRICE

MOST_EXTRA = 0.02
SHRINKS_TO = 0.8
"""After the first fold, another must bring the prompt down to this share. Epochs thus lengthen as a run goes on."""


def payback_requests(keep: int) -> int:
    """From this many requests on, a run costs at most `MOST_EXTRA` more than with no rewrite, wherever it ends."""
    return 5 * (keep + 1)


def boundaries(opening: int, whole: Sequence[int], folded: Sequence[int], keep: int) -> list[int]:
    """For each request of a run, starting with the one that has no turns, how many of its turns are records.

    The arguments are sizes: of the messages before the first turn, of each turn, and of each turn's record.
    """
    wholes, records = [0, *accumulate(whole)], [0, *accumulate(folded)]
    chosen, edge = [0], 0
    plain_bill = float(opening)
    extra = 0.0  # what the run has cost so far beyond `plain_bill`
    wasted = 0.0  # what this epoch has paid to read text that a fold would have cut
    for turns in range(1, len(whole) + 1):
        size, target = opening + wholes[turns], max(0, turns - keep)
        plain_bill += CACHE_PRICE * (size - whole[turns - 1]) + whole[turns - 1]
        cut, deeper_cut = wholes[edge] - records[edge], wholes[target] - records[target]
        wasted += CACHE_PRICE * (deeper_cut - cut)
        # Each record is paid for once, whenever it is made. Reading the latest turns again is what a fold adds.
        reread = (1 - CACHE_PRICE) * (wholes[turns - 1] - wholes[target])
        price = reread + (1 - CACHE_PRICE) * (records[target] - records[edge])
        is_due = wasted > reread and (not edge or size - deeper_cut <= SHRINKS_TO * (size - cut))
        to_come = max(0, payback_requests(keep) - turns - 1)
        debt = extra + price - CACHE_PRICE * deeper_cut * (1 + to_come)
        if is_due and debt <= MOST_EXTRA * (plain_bill + CACHE_PRICE * size * to_come):
            edge, cut, wasted = target, deeper_cut, 0.0
            extra += price
        extra -= CACHE_PRICE * cut
        chosen.append(edge)
    return chosen
