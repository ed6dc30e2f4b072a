"""Find the lines that two versions of a text share, in time that grows in step with their length."""

from bisect import bisect_left
from collections.abc import Iterator
from difflib import Match, SequenceMatcher

_EXACT_STEPS = 125_000
"""Enough for the shortest diff of about 500 changed lines."""
_LOOK_AHEAD_STEPS = 500
_ANCHOR_WIDTHS = (1, 4, 16)

_Place = tuple[int, int]
"""A line's index in the old text, and one in the new."""
_Trail = tuple[_Place, int, "_Trail"] | None
"""Runs of equal lines, each with its start and length, as a linked list from the last."""


class LineMatcher(SequenceMatcher[str]):
    """The shortest diff where changes are few, which is the usual case, and a short one where they are many.

    Only difflib's grouping into hunks is used. Its own matching takes minutes on a long file of repeated lines.
    """

    def __init__(self, old: list[str], new: list[str]) -> None:
        super().__init__(None, old, new)
        self.old, self.new = old, new

    def get_matching_blocks(self) -> list[Match]:
        end = len(self.old), len(self.new)
        pairs, reached = _myers(self.old, self.new, (0, 0), end, _EXACT_STEPS + 4 * sum(end))
        blocks: list[list[int]] = []
        for i, j in pairs if reached == end else _approximate(self.old, self.new):
            if blocks and i - blocks[-1][0] == j - blocks[-1][1] == blocks[-1][2]:
                blocks[-1][2] += 1
            else:
                blocks.append([i, j, 1])
        return [*map(Match._make, blocks), Match(*end, 0)]


def _myers(old: list[str], new: list[str], start: _Place, end: _Place, steps: int) -> tuple[list[_Place], _Place]:
    """Myers's algorithm, until it reaches `end` or has used its `steps`: the equal lines, and how far it got."""
    first = start[0] - start[1]
    # For each diagonal: how far into `old` a script of this many changes gets, and by which runs.
    furthest: dict[int, tuple[int, _Trail]] = {first + 1: (start[0], None)}
    best: tuple[_Place, _Trail] = start, None
    changes = 0
    while steps > 0 and best[0] != end:
        for diagonal in range(first - changes, first + changes + 1, 2):
            inserting, deleting = furthest.get(diagonal + 1, (-2, None)), furthest.get(diagonal - 1, (-2, None))
            i, trail = inserting if inserting[0] > deleting[0] else (deleting[0] + 1, deleting[1])
            j, size = i - diagonal, 0
            while i + size < end[0] and j + size < end[1] and old[i + size] == new[j + size]:
                size += 1
            if size:
                trail, i, j = ((i, j), size, trail), i + size, j + size
            furthest[diagonal], steps = (i, trail), steps - 1 - size
            if i <= end[0] and j <= end[1] and i + j > sum(best[0]):
                best = (i, j), trail
        changes += 1
    pairs: list[_Place] = []
    reached, trail = best
    while trail:
        (i, j), size, trail = trail
        pairs += ((i + n, j + n) for n in reversed(range(size)))
    return pairs[::-1], reached


def _approximate(old: list[str], new: list[str]) -> list[_Place]:
    shared = set(old) & set(new)
    # A line that the other text lacks can match nothing, so a rewrite leaves little to compare.
    old_at, new_at = ([n for n, line in enumerate(text) if line in shared] for text in (old, new))
    old, new = [old[n] for n in old_at], [new[n] for n in new_at]
    anchors = max((_anchors(old, new, width) for width in _ANCHOR_WIDTHS), key=len)
    # Anchors find the way past a long insertion, but among few kinds of line they may be coincidences.
    pairs = max([*_between(old, new, anchors)], [*_between(old, new, [])] if anchors else [], key=len)
    return [(old_at[i], new_at[j]) for i, j in pairs]


def _between(old: list[str], new: list[str], anchors: list[_Place]) -> Iterator[_Place]:
    """Pin the texts together at the anchors, and look only a little way ahead between them."""
    at = 0, 0
    for anchor in [*anchors, (len(old), len(new))]:
        while at[0] < anchor[0] and at[1] < anchor[1]:
            pairs, at = _myers(old, new, at, anchor, _LOOK_AHEAD_STEPS)
            yield from pairs
        if anchor[0] < len(old):
            yield anchor
        at = anchor[0] + 1, anchor[1] + 1


def _anchors(old: list[str], new: list[str], width: int) -> list[_Place]:
    """Where passages of `width` lines start that each text has once: as many as are in the same order in both."""
    in_old, in_new = _unique(old, width), _unique(new, width)
    # By patience sorting. For each length, the chain of that length that ends earliest in `new`.
    ends: list[int] = []
    chains: list[_Trail] = [None]
    for passage, i in in_old.items():
        if (j := in_new.get(passage)) is not None:
            length = bisect_left(ends, j)
            ends[length : length + 1], chains[length + 1 : length + 2] = [j], [((i, j), 1, chains[length])]
    found, chain = [], chains[-1]
    while chain:
        place, _, chain = chain
        found.append(place)
    return found[::-1]


def _unique(text: list[str], width: int) -> dict[tuple[str, ...], int]:
    starts: dict[tuple[str, ...], int] = {}
    for n, passage in enumerate(zip(*(text[skip:] for skip in range(width)), strict=False)):
        starts[passage] = -1 if passage in starts else n
    return {passage: n for passage, n in starts.items() if n >= 0}
