"""Compare versions of a text by lines, and merge two sets of changes to one."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

from pactgraph.base.longest_first import LongestFirstMatcher
from pactgraph.base.matching import LineMatcher

_Hunk = tuple[int, int, tuple[str, ...]]
"""Where the old lines start and end, and the lines that replace them."""


def lines(text: str) -> list[str]:
    """Lines as git counts them: `str.splitlines` also breaks at form feeds and more."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


@lru_cache(maxsize=32)
def differences(before: str, after: str) -> tuple[tuple[int, str, str], ...]:
    """Each changed place: its line in `after`, the old lines and the new. A snapshot asks again in every turn."""
    old, new = lines(before), lines(after)
    changed = (code for code in LineMatcher(old, new).get_opcodes() if code[0] != "equal")
    return tuple((k + 1, "".join(old[i:j]), "".join(new[k:m])) for _, i, j, k, m in changed)


def unified_hunks(before: str, after: str) -> Iterator[str]:
    """The lines of a unified diff, without the header that names the files."""
    old, new = lines(before), lines(after)
    for group in LineMatcher(old, new).get_grouped_opcodes():
        yield f"@@ -{_range(group[0][1], group[-1][2])} +{_range(group[0][3], group[-1][4])} @@\n"
        for tag, i, j, k, m in group:
            sides = {" ": old[i:j]} if tag == "equal" else {"-": old[i:j], "+": new[k:m]}
            for line in (mark + text for mark, texts in sides.items() for text in texts):
                yield from [line] if line.endswith("\n") else [f"{line}\n", "\\ No newline at end of file\n"]


def _range(start: int, end: int) -> str:
    """An empty span names the line before it."""
    return f"{start + (end > start)},{end - start}"


def merge_lines(base: str, ours: str, theirs: str) -> str | None:
    """Apply both sets of changes to `base`, or return None if they touch the same lines.

    Opening a checkpoint or a saved run merges its edits again, so the result is part of the stored format. That is why
    this keeps `str.splitlines` and difflib's matching: among repeated lines, `LineMatcher` would give other files.
    """
    old = base.splitlines(keepends=True)
    hunks = sorted({*_hunks(old, ours), *_hunks(old, theirs)})
    if any(_collide(first, second) for first, second in pairwise(hunks)):
        # Among repeated lines, difflib can spread a small change over the whole file.
        hunks = sorted([_span(old, ours), _span(old, theirs)])
        if hunks[0][1] >= hunks[1][0]:
            return None
    for start, end, new in reversed(hunks):
        old[start:end] = new
    return "".join(old)


def _hunks(old: list[str], changed: str) -> list[_Hunk]:
    new = changed.splitlines(keepends=True)
    matcher = LongestFirstMatcher(old, new, autojunk=len(old) > 2000)
    return [(i, j, tuple(new[k:m])) for tag, i, j, k, m in matcher.get_opcodes() if tag != "equal"]


def _span(old: list[str], changed: str) -> _Hunk:
    """From the first changed line to the last."""
    new = changed.splitlines(keepends=True)
    head = _shared(old, new)
    tail = _shared(old[head:][::-1], new[head:][::-1])
    return head, len(old) - tail, tuple(new[head : len(new) - tail])


def _shared(old: list[str], new: list[str]) -> int:
    return next((n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))


def _collide(first: _Hunk, second: _Hunk) -> bool:
    if first[1] > second[0] or first[:2] == second[:2]:
        return True
    # A last line left without its newline would be joined to whatever the other side appends.
    return bool(first[2]) and not first[2][-1].endswith(("\n", "\r"))
