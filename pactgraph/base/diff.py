"""Which lines two versions of a file share."""

from difflib import Match, SequenceMatcher
from functools import lru_cache

from pactgraph.workspace.contents import lines

_MOST_CHANGES = 500


class LineMatcher(SequenceMatcher[str]):
    """Myers's algorithm for a few changes, which is the usual case, and difflib's own for a rewrite.

    On a long file of repeated lines, difflib alone takes most of a minute over two edits, or replaces every line.
    """

    def __init__(self, old: list[str], new: list[str]) -> None:
        super().__init__(None, old, new)
        self.old, self.new = old, new

    def get_matching_blocks(self) -> list[Match]:
        old, new = self.old, self.new
        # For each diagonal: how far into `old` a script of this many changes gets, and its blocks as a linked list.
        furthest: dict[int, tuple[int, _Trail]] = {1: (0, None)}
        for changes in range(_MOST_CHANGES):
            for diagonal in range(-changes, changes + 1, 2):
                inserting, deleting = (furthest.get(diagonal + side, (-2, None)) for side in (1, -1))
                start, trail = inserting if inserting[0] > deleting[0] else (deleting[0] + 1, deleting[1])
                end = start
                while end < len(old) and end - diagonal < len(new) and old[end] == new[end - diagonal]:
                    end += 1
                trail = (Match(start, start - diagonal, end - start), trail) if end > start else trail
                if end >= len(old) and end - diagonal >= len(new):
                    return _unwound((Match(len(old), len(new), 0), trail))
                furthest[diagonal] = end, trail
        return super().get_matching_blocks()


@lru_cache(maxsize=32)
def differences(before: str, after: str) -> tuple[tuple[int, str, str], ...]:
    """Each changed place: its line in `after`, the old lines and the new. A snapshot asks again in every turn."""
    old, new = lines(before), lines(after)
    changed = (code for code in LineMatcher(old, new).get_opcodes() if code[0] != "equal")
    return tuple((k + 1, "".join(old[i:j]), "".join(new[k:m])) for _, i, j, k, m in changed)


_Trail = tuple[Match, "_Trail"] | None


def _unwound(trail: _Trail) -> list[Match]:
    blocks = []
    while trail:
        block, trail = trail
        blocks.append(block)
    return blocks[::-1]
