"""Three-way merge of text, by lines."""

from difflib import SequenceMatcher
from itertools import pairwise

_Hunk = tuple[int, int, tuple[str, ...]]


def merge_lines(base: str, ours: str, theirs: str) -> str | None:
    """Apply both sets of changes to `base`, or return None if they touch the same lines."""
    lines = base.splitlines(keepends=True)
    hunks = sorted({*_hunks(lines, ours), *_hunks(lines, theirs)})
    if any(_collide(first, second) for first, second in pairwise(hunks)):
        # Among repeated lines, difflib can spread a small change over the whole file.
        hunks = sorted([_span(lines, ours), _span(lines, theirs)])
        if hunks[0][1] >= hunks[1][0]:
            return None
    for start, end, new in reversed(hunks):
        lines[start:end] = new
    return "".join(lines)


def _hunks(lines: list[str], changed: str) -> list[_Hunk]:
    new = changed.splitlines(keepends=True)
    matcher = SequenceMatcher(None, lines, new, autojunk=len(lines) > 2000)
    return [(i, j, tuple(new[k:m])) for tag, i, j, k, m in matcher.get_opcodes() if tag != "equal"]


def _span(lines: list[str], changed: str) -> _Hunk:
    """From the first changed line to the last."""
    new = changed.splitlines(keepends=True)
    head = _shared(lines, new)
    tail = _shared(lines[head:][::-1], new[head:][::-1])
    return head, len(lines) - tail, tuple(new[head : len(new) - tail])


def _shared(old: list[str], new: list[str]) -> int:
    return next((n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))


def _collide(first: _Hunk, second: _Hunk) -> bool:
    if first[1] > second[0] or first[:2] == second[:2]:
        return True
    # A last line left without its newline would be joined to whatever the other side appends.
    return bool(first[2]) and not first[2][-1].endswith(("\n", "\r"))
