"""Cut documents into passages, and put chosen passages together again."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pactgraph.document import Document

USUAL_BUDGET = 500, 2000
"""The least and the most tokens that an agent reads at first, unless it is given a number."""
PASSAGE_CHARS = 700
"""A passage may run to twice this, to end with a sentence."""

_CUTS = (
    # A shorter word before a stop may be an abbreviation.
    (
        re.compile(
            r"\n\n(?=[^a-z])|[.!?](?<=[^\W\dA-Z]{5}.)\s(?=[^\W\da-zà-ÿα-ωа-я])|[。！？।](?=\s?\w)|\n(?=[-*|#] )"
        ),
        "",
    ),
    (re.compile(r"\n"), "…"),
    (re.compile(r"\s"), "…"),
)
"""Where a passage may end, best first, with the mark that the cut needs."""
_ITEM = re.compile(r"\s{0,8}(?:[-*•]|\d{1,3}[.)]|\(?[a-z]\)|\|.*\|)(?:\s|$)")


class Passage(NamedTuple):
    """A stretch of a document. A cut that may fall within a sentence is marked, so neither half passes for a whole."""

    document: Document
    start: int
    end: int
    lines_before: int
    opening: str
    closing: str
    lead: str = ""
    """If it starts within a list or a table, the line that opens it. "smoke" needs its "Tenants must not:"."""

    @property
    def text(self) -> str:
        return self.document.text[self.start : self.end]

    @property
    def size(self) -> int:
        return self.end - self.start


def cut(document: Document) -> Iterator[Passage]:
    """Each passage is as many whole paragraphs or sentences as fit, or else whole lines or words."""
    text, start, lines, opening, lead = document.text, 0, 0, "", ""
    while start < len(text):
        end, closing = (len(text), "") if len(text) - start <= PASSAGE_CHARS else _best_cut(text, start)
        yield Passage(document, start, end, lines, opening, closing, lead)
        lead = _lead(text[start:end], lead) if _ITEM.match(text, end) else ""
        start, lines, opening = end, lines + text.count("\n", start, end), closing


def joined(passages: Iterable[Passage]) -> tuple[Document, ...]:
    """The passages as documents that cite their own places. Those that follow each other become one."""
    runs: list[Passage] = []
    for passage in passages:
        if runs and runs[-1].document is passage.document and runs[-1].end == passage.start:
            runs[-1] = runs[-1]._replace(end=passage.end, closing=passage.closing)
        else:
            runs.append(passage)
    return tuple(map(_as_document, runs))


def _lead(before: str, inherited: str) -> str:
    lines = [line for line in before.splitlines() if line.strip()]
    while lines and (_ITEM.match(lines[-1]) or lines[-1][0].isspace()):
        first = lines.pop()
        if first.startswith("|") and not (lines[-1].startswith("|") if lines else inherited):
            return first
    if not lines:
        return inherited
    return lines[-1].strip() if lines[-1].rstrip().endswith((":", "：")) else ""


def _best_cut(text: str, start: int) -> tuple[int, str]:
    room = start + PASSAGE_CHARS - 2
    for pattern, mark in _CUTS:
        # Most passages can end in their last third, which spares searching the rest.
        for since in (room - PASSAGE_CHARS // 3, start + 1):
            if ends := [match.end() for match in pattern.finditer(text, since, room + 1) if match.end() <= room]:
                return ends[-1], mark
        if not mark and (later := pattern.search(text, room - 2, room + PASSAGE_CHARS)):
            return later.end(), mark
        if not mark and len(text) <= room + PASSAGE_CHARS:
            return len(text), mark
    return room, "…"


def _as_document(passage: Passage) -> Document:
    whole, text = passage.document, passage.text
    if passage.size == len(whole.text):
        return whole
    blank_lines = text.count("\n", 0, len(text) - len(text.lstrip()))
    line = None if whole.first_line is None else whole.first_line + passage.lines_before + blank_lines
    if not passage.lead:
        return whole.model_copy(
            update={"text": f"{passage.opening}{text.strip()}{passage.closing}", "first_line": line}
        )
    # The lead is from further up, so the text's lines are no longer the document's.
    place = whole.place or (f"lines {line}-{line + text.strip().count(chr(10))}" if line else "")
    return Document(
        title=whole.title, text=f"{passage.lead}\n{text.strip()}{passage.closing}", place=place, first_line=None
    )


def usual_budget(tokens: int) -> int:
    """For documents of this size: a third of the whole, within bounds."""
    least, most = USUAL_BUDGET
    return min(most, max(least, tokens // 3))
