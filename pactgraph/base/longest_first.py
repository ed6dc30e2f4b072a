"""The very blocks that difflib matches, found without searching the text again after each one."""

from bisect import bisect, bisect_left
from difflib import Match, SequenceMatcher
from heapq import heapify, heappop, heappush
from itertools import pairwise

_Gap = tuple[int, int, int, int]
"""Unmatched lines: where they start and end in the old text, and in the new."""


class LongestFirstMatcher(SequenceMatcher[str]):
    """difflib takes the earliest of the longest runs of equal lines, and then does the same on each side of it.

    Here the runs are listed once, and each is cut to what is still unmatched when its turn comes. As in difflib, a
    line that `autojunk` finds too common is in no run, and matches only next to one.
    """

    b2j: dict[str, list[int]]

    def __init__(self, old: list[str], new: list[str], *, autojunk: bool) -> None:
        super().__init__(None, old, new, autojunk)
        self.old, self.new = old, new

    def get_matching_blocks(self) -> list[Match]:
        blocks = [Match(0, 0, 0), Match(len(self.old), len(self.new), 0)]
        runs = self._runs()
        while runs:
            minus_size, i, j = heappop(runs)
            # No block is shorter than this run, so the run can reach into only one gap.
            at = bisect(blocks, i, 1, key=lambda block: block.a)
            gap = _gap(blocks[at - 1], blocks[at])
            skip = max(0, gap[0] - i, gap[2] - j)
            size = min(-minus_size, gap[1] - i, gap[3] - j) - skip
            if size == -minus_size:
                blocks.insert(at, self._widened(i, j, size, gap))
            elif size > 1:
                heappush(runs, (-size, i + skip, j + skip))
        found = [block for before, after in pairwise(blocks) for block in (*self._singles(_gap(before, after)), after)]
        start = self._widened(0, 0, 0, _gap(blocks[0], found[0]))
        return [start, *found] if start.size else found

    def _runs(self) -> list[tuple[int, int, int]]:
        """A heap of those with two lines or more. Single lines would be most of the work among repeated ones."""
        old = [line if line in self.b2j else None for line in self.old]
        new, starts = self.new, dict[tuple[str | None, str | None], list[int]]()
        for j, pair in enumerate(pairwise(new)):
            starts.setdefault(pair, []).append(j)
        runs = []
        for i, lines in enumerate(pairwise(old)):
            for j in starts.get(lines, ()):
                if not (i and j and old[i - 1] == new[j - 1]):
                    size, most = 2, min(len(old) - i, len(new) - j)
                    while size < most and old[i + size] == new[j + size]:
                        size += 1
                    runs.append((-size, i, j))
        heapify(runs)
        return runs

    def _singles(self, gap: _Gap) -> list[Match]:
        """In a gap with no longer run, each line takes the first equal one that is left."""
        blocks = []
        for i in range(gap[0], gap[1]):
            places = self.b2j.get(self.old[i], [])
            if i >= gap[0] and (n := bisect_left(places, gap[2])) < len(places) and places[n] < gap[3]:
                blocks.append(block := self._widened(i, places[n], 1, gap))
                gap = block.a + block.size, gap[1], block.b + block.size, gap[3]
        return blocks

    def _widened(self, i: int, j: int, size: int, gap: _Gap) -> Match:
        while i > gap[0] and j > gap[2] and self.old[i - 1] == self.new[j - 1]:
            i, j, size = i - 1, j - 1, size + 1
        while i + size < gap[1] and j + size < gap[3] and self.old[i + size] == self.new[j + size]:
            size += 1
        return Match(i, j, size)


def _gap(before: Match, after: Match) -> _Gap:
    return before.a + before.size, after.a, before.b + before.size, after.b
