"""HTML, by lxml: a part for each heading, with tables as rows that carry their column names."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from lxml import etree

from pactgraph.formats.contents import MAX_CELLS, Contents, FilePart, bounded, past_limit
from pactgraph.formats.tables import FORM_ROWS, kind, labelled

_UNSEEN = re.compile(r"script|style|template|title|svg|iframe|select")
_HIDDEN = re.compile(r"display\s*:\s*none", re.IGNORECASE)
_HEADING = re.compile(r"h[1-6]")
_BLOCK = re.compile(
    r"p|div|h[1-6]|[uod]l|li|d[td]|pre|blockquote|hr|table|caption|t[rdh]|section|article|aside|header|footer|nav|main"
    r"|figure|figcaption|address|details|summary|form|fieldset|legend|center|button"
)
_MARKS = dict.fromkeys(["s", "del", "strike"], ("[deleted: ", "]"))
"""Without these, what is struck out would read as if it held."""
_PAIR = re.compile(r"[^:]{1,40}: \S")
_ONLY_BOXES = re.compile(r"(?:\s*+\[[x ]\])++\s*+")
_POWER = re.compile(r"[-−+]?\d")
_SPACE = re.compile(r"\s+")
_HEADING_CHARS = 80
_MAX_SPAN = 1000
_MAX_INDENT = 8


class _Block(NamedTuple):
    text: str
    tag: str = "p"


@dataclass
class _Cell:
    across: int
    down: int
    is_head: bool
    bold: bool = True
    blocks: list[_Block] = field(default_factory=list)

    @property
    def marked(self) -> bool:
        """Whether it is set as a name, and not as a value."""
        return self.is_head or (self.bold and bool(self.blocks))


def read(markup: str) -> Contents:
    # As a stream of events, because a tree would silently lose what is nested too deeply.
    page = _Page()
    parser = etree.HTMLParser(target=page, huge_tree=True)  # type: ignore[call-arg, arg-type, unused-ignore]
    parser.feed(markup)
    parser.close()
    return Contents(bounded(_sections(page.outputs[0])))


def _sections(blocks: Sequence[_Block]) -> Iterator[FilePart]:
    """A heading with nothing under it joins the next, as a title does. One that recurs is named with those over it."""
    pieces: list[str] = []
    place, above = "", "h1"
    uses = Counter(_name(text) for text, tag in blocks if _HEADING.fullmatch(tag))
    path: dict[str, str] = {}
    for text, tag in blocks:
        if _HEADING.fullmatch(tag):
            if not _HEADING.fullmatch(above):
                yield FilePart("".join(pieces).strip(), place)
                pieces = []
            name = _name(text)
            path = {**{level: each for level, each in path.items() if level < tag}, tag: name}
            names = [*path.values()]
            shown = names[max((n for n, each in enumerate(names) if uses[each] == 1), default=0) :]
            place = " › ".join(each[:_HEADING_CHARS] + "…" * (len(each) > _HEADING_CHARS) for each in shown)
            place, text = f"under “{place}”", f"{'#' * int(tag[1])} {name}"
        pieces += ["\n" if tag == above and tag in ("li", "tr") else "\n\n", text]
        above = tag
    yield FilePart("".join(pieces).strip(), place)


def _name(heading: str) -> str:
    return " ".join(heading.rstrip("¶#").split())


class _Page:
    """What lxml calls as it parses. It supplies the end tags that the page leaves out."""

    def __init__(self) -> None:
        self.outputs: list[list[_Block]] = [[]]
        """The page's blocks, then those of each cell that is open."""
        self.tables: list[list[list[_Cell]]] = []
        self.lists: list[int | None] = []
        """For each open list, the number of its next item if it is numbered."""
        self.pieces: list[str] = []
        self.marker = self.heading = ""
        self.unseen = self.preformatted = self.cells = self.bold = 0
        self.raised = False

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        hidden = "hidden" in attributes or _HIDDEN.search(attributes.get("style", ""))
        if self.unseen or hidden or _UNSEEN.fullmatch(tag):
            self.unseen += 1
            return
        if _BLOCK.fullmatch(tag) and not self.heading:
            self._end_block()
        self.pieces.append("\n" if tag == "br" else _MARKS.get(tag, ("", ""))[0])
        self.preformatted += tag == "pre"
        self.raised |= tag == "sup"
        if _HEADING.fullmatch(tag):
            self.heading = tag
        elif tag in ("ul", "ol"):
            self.lists.append(_number(attributes.get("start")) if tag == "ol" else None)
        elif tag == "li":
            number = self.lists[-1] if self.lists else None
            self.marker = "  " * min(len(self.lists) - 1, _MAX_INDENT) + ("- " if number is None else f"{number}. ")
            if number is not None:
                self.lists[-1] = number + 1
        elif tag == "input" and attributes.get("type", "").lower() in ("checkbox", "radio") and not self.heading:
            # In a table, empty boxes mostly select rows, and would become a column's name.
            self.pieces.append(" [x] " if "checked" in attributes else "" if self.tables else " [ ] ")
        elif tag == "table":
            self.tables.append([[]])
        elif tag == "tr" and self.tables:
            self.tables[-1].append([])
        elif tag in ("td", "th") and self.tables:
            across, down = (min(_number(attributes.get(name)) or 1, _MAX_SPAN) for name in ("colspan", "rowspan"))
            self._count(across * down)
            self.tables[-1][-1].append(cell := _Cell(across, down, tag == "th"))
            self.outputs.append(cell.blocks)
        self.bold += tag in ("b", "strong")

    def end(self, tag: str) -> None:
        if self.unseen:
            self.unseen -= 1
            return
        self.pieces.append(_MARKS.get(tag, ("", ""))[1])
        if _BLOCK.fullmatch(tag) and self.heading in ("", tag):
            self._end_block()
        self.preformatted -= tag == "pre"
        self.raised &= tag != "sup"
        self.bold -= tag in ("b", "strong")
        if tag in ("ul", "ol"):
            self.lists.pop()
        elif tag == "li":
            self.marker = ""
        elif tag in ("td", "th") and self.tables:
            self.outputs.pop()
        elif tag == "table":
            self.outputs[-1] += _table([row for row in self.tables.pop() if row])

    def data(self, text: str) -> None:
        if not self.unseen:
            if not self.bold and text.strip() and self.tables and self.tables[-1][-1]:
                self.tables[-1][-1][-1].bold = False
            # 10<sup>6</sup> is not 106.
            text, self.raised = f"^{text}" if self.raised and _POWER.match(text) else text, False
            self.pieces.append(text if self.preformatted else _SPACE.sub(" ", text))

    def close(self) -> None:
        self._end_block()

    def _count(self, cells: int) -> None:
        self.cells += cells
        if self.cells > MAX_CELLS:
            raise past_limit("Its tables have more cells than", f"{MAX_CELLS:,}")

    def _end_block(self) -> None:
        text, heading = "".join(self.pieces), self.heading
        self.pieces, self.heading = [], ""
        if not self.preformatted:
            text = "\n".join(" ".join(line.split()) for line in text.split("\n"))
        if text.strip() and (self.tables or not _ONLY_BOXES.fullmatch(text)):
            tag = heading or ("li" if self.marker else "p")
            self.outputs[-1].append(_Block(self.marker * (not heading) + text.strip("\n"), tag))
            self.marker = ""


def _number(text: str | None) -> int:
    return int(text) if text and text.isdecimal() and len(text) < 9 else 1


def _table(rows: Sequence[Sequence[_Cell]]) -> list[_Block]:
    blocks = [block for row in rows for cell in row for block in cell.blocks]
    below = (block for row in rows[1:] for cell in row for block in cell.blocks)
    # A table of one row or column, or one that holds headings or tables, only lays out the page.
    lays_out = any(block.tag == "tr" or _HEADING.fullmatch(block.tag) for block in below)
    if lays_out or all(len(row) < 2 for row in rows) or (len(rows) < 2 and len(blocks) > len(rows[0])):
        return blocks
    grid = _grid(rows)
    filled = [row for row, cells in zip(rows, grid, strict=True) if any(cells)]
    marked = [n for n, row in enumerate(filled[:2]) if len(row) > 1 and all(c.marked or not c.blocks for c in row)]
    # Below a full row, a bold one is data that stands out.
    marked = [n for n in marked if not n or len(filled[0]) < len(filled[1]) or filled[1][-1].is_head]
    header = marked[0] if marked else -1 if _is_pairs(rows, grid) else None
    return [_Block(f"- {line}", "tr") for _, line in labelled(list(enumerate(grid)), header=header)]


def _grid(rows: Sequence[Sequence[_Cell]]) -> list[list[str]]:
    """A cell that spans rows or columns stands in each of them, unless it runs from the first column like a title."""
    grid: list[dict[int, str]] = [{} for _ in rows]
    for n, row in enumerate(rows):
        column = 0
        for cell in row:
            while column in grid[n]:
                column += 1
            text = " ".join(" ".join(block.text for block in cell.blocks).split())
            for cells in grid[n : n + cell.down]:
                cells |= {column + more: text if column or not more else "" for more in range(cell.across)}
    width = max(max(cells, default=0) for cells in grid) + 1
    if width * len(grid) > MAX_CELLS:
        raise past_limit("Its tables have more cells than", f"{MAX_CELLS:,}")
    return [[cells.get(column, "") for column in range(width)] for cells in grid]


def _is_pairs(rows: Sequence[Sequence[_Cell]], grid: Sequence[Sequence[str]]) -> bool:
    """Whether each row is a name and its value, as in a form, so that the first is no header."""
    if all(_PAIR.match(cell) for cell in grid[0]):
        return True
    if len(grid[0]) != 2:
        return False
    kinds = {kind(cells[1]) for cells in grid[1:] if cells[1]}
    # A short table of words may be either. It is read in one piece, so a header that is left as a row still serves.
    return rows[0][0].marked or len(kinds) > 1 or (kinds == {"text"} and len(grid) <= FORM_ROWS)
