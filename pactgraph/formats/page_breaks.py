"""Mend what a page break does to a text: it puts a header and a footer in it, and may cut a sentence in two."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise, takewhile

_MARGIN_LINES = 2
_OPEN_SENTENCE = re.compile(r"(?:^|[.!?] )[A-Z][^.!?]*+\Z", re.MULTILINE)
_DANGLING = re.compile(r"(?:,|[^\W\d]-|\b(?:an?|the|that|of|to|by|for|if|and|or|no|not|never|may|must|shall|is|are))\Z")
_REST_OF_SENTENCE = re.compile(r".{1,600}?[.!?][\"”’)]?(?=\s+[^\sa-z]|\Z)", re.DOTALL)
_SMALL_WORD = re.compile(r"[a-zß-ÿ]+(?:[ ,]|[.-](?!\S)|(?<=\w\w)\n)")
_LOOKED_BACK = 600


def mended(pages: Sequence[str]) -> list[str]:
    """Running lines become paragraphs of their own, and a sentence is whole on the page where it starts."""
    lined = [page.split("\n") for page in pages]
    counts = Counter(
        each for lines in lined for each in {*map(form, lines[:_MARGIN_LINES] + lines[-_MARGIN_LINES:])} if each
    )
    running = {each for each, count in counts.items() if count > max(1, len(pages) // 3) and not _DANGLING.search(each)}
    split = [_divided(lines, running) for lines in lined]
    for above, below in pairwise(split):
        if rest := _continuation(above[1], below[1]):
            above[1], below[1] = f"{above[1]}\n{rest}", below[1].removeprefix(rest).strip()
    return ["\n\n".join(filter(None, page)) for page in split]


def form(line: str) -> str:
    """What stays the same from page to page, as the number does not."""
    return re.sub(r"\d+", "0", line.strip())


def _divided(lines: list[str], running: set[str]) -> list[str]:
    """The header, the body and the footer."""

    def margin(edge: Sequence[str]) -> int:
        return len([*takewhile(lambda line: form(line) in running, edge[:_MARGIN_LINES])])

    start = margin(lines)
    end = len(lines) - margin(lines[start:][::-1])
    # Pages that are alike all through, as forms are, have no margins to tell apart.
    parts = (lines[:start], lines[start:end], lines[end:]) if start < end else ([], lines, [])
    return ["\n".join(part).strip() for part in parts]


def _continuation(above: str, below: str) -> str:
    end = above[-_LOOKED_BACK:]
    goes_on = _OPEN_SENTENCE.search(end) and (_SMALL_WORD.match(below) or _DANGLING.search(end))
    return found[0] if goes_on and (found := _REST_OF_SENTENCE.match(below)) else ""
