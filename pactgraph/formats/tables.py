"""Turn the rows of a table into lines that carry their column names, so that each can be read and quoted alone."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise, zip_longest

from pactgraph.formats.contents import MAX_CHARS, too_much_text

NumberedRow = tuple[int, Sequence[str]]

FORM_ROWS = 20
"""The most rows of names and their values that are taken for a form."""

_SEARCHED = 200
_DATE = re.compile(r"\d{1,4}[-./]\d{1,2}[-./]\d{1,4}(?:[ T][\d:.]+Z?)?")
_NUMBER = re.compile(r"[-+−(]?[$€£¥]? ?\d[\d.,'\s]{0,40}[%$€£)]?")
_NO_VALUE = re.compile(r"(?i)\W*|n/?a|#.*|none|null|nan|unknown|tb[acd]")
_YEAR = re.compile(r"(?:19|20)\d\d")


def labelled(rows: Sequence[NumberedRow], *, header: int | None = None) -> Iterator[tuple[int, str]]:
    """Each row's number and line. What is above the header, such as a title, is given as it stands.

    `header` is the header's position among the rows that are not empty, if the format marks it, or -1 for none.
    """
    rows = [(number, _trimmed(cells)) for number, cells in rows if any(cells)]
    at = _header(rows) if header is None else header
    names: Sequence[str] = ()
    size = 0
    for n, (number, cells) in enumerate(rows):
        last = n == len(rows) - 1
        if n == at - 1 and _tells_apart(rows, n):
            names = _spread(cells, len(rows[at][1]))
        elif n == at and not last and not names and _is_continued(rows, n):
            names, at = _spread(cells, len(rows[n + 1][1])), n + 1
        elif n == at and not last:
            names = [_joined(*pair) for pair in zip_longest(names, cells, fillvalue="")]
        elif 0 <= at < n - 1 and not last and _starts_a_table(rows, n, names):
            names = cells
        elif cells != names:
            if 0 <= at < n - 1 and not last and _may_start_a_table(rows, n):
                names = ()
            # A row of one cell after a gap is a title or a note, and no value of the first column.
            alone = len(cells) == 1 < len(names) and number > rows[n - 1][0] + 1
            pairs = [(name, cell) for name, cell in zip_longest(() if alone else names[: len(cells)], cells) if cell]
            if (size := size + sum(len(name or "") + len(cell) for name, cell in pairs)) > MAX_CHARS:
                raise too_much_text()
            line = " | ".join(f"{name.rstrip(':')}: {cell}" if name else cell for name, cell in pairs)
            yield number, " ".join(line.split())


def kind(cell: str) -> str:
    return "date" if _DATE.fullmatch(cell) else "number" if _NUMBER.fullmatch(cell) else "text"


def _trimmed(cells: Sequence[str]) -> list[str]:
    kept = list(cells)
    while not kept[-1]:
        kept.pop()
    return kept


def _header(rows: Sequence[NumberedRow]) -> int:
    """The first row that is as wide as most, unless it holds values like the row below it."""
    widths = Counter(len(cells) for _, cells in rows[:_SEARCHED] if sum(map(bool, cells)) > 1)
    if not widths:
        # A list. Its first line names it if the rest are figures.
        return 0 if len(rows) > 1 and kind(rows[0][1][-1]) == "text" != kind(rows[1][1][-1]) else -1
    usual = max(widths, key=lambda width: (widths[width], width))
    margin = min(next(n for n, cell in enumerate(cells) if cell) for _, cells in rows[:_SEARCHED] if len(cells) > 1)
    for n, (_, cells) in enumerate(rows[:_SEARCHED]):
        filled, span = sum(map(bool, cells)), usual - margin
        # The last columns may have no name, but "Exported on, 3 May" is no header of a wider table.
        reaches = len(cells) >= usual or (filled > 2 and not _names_figures(rows, n + 1))
        if reaches and (2 * filled > span or (len(cells) == usual and filled == span - 1)):
            if _is_form(rows, n):
                return _table_below(rows, n)
            return -1 if n + 1 < len(rows) and _holds_values(cells, rows[n + 1][1]) else n
    return -1


def _is_form(rows: Sequence[NumberedRow], n: int) -> bool:
    """Whether names and their values stand side by side from this row on, as in the details atop an invoice."""
    cells, *below = (cells for _, cells in rows[n : n + FORM_ROWS + 1])
    if len(cells) < 2 or not below or not all(cells[:2]):
        return False
    if cells[0].endswith(":") and not cells[1].endswith(":"):
        return True
    if len(cells) == 2:
        kinds = [kind(each[1]) for each in below if len(each) == 2 and not _NO_VALUE.fullmatch(each[1])]
        is_mixed = len({*kinds}) > 1 and (kinds[0] == "text" or {"date", "number"} <= {*kinds})
        return is_mixed and len({each[0] for each in below}) == len(below) < FORM_ROWS
    alternates = len(cells) % 2 == 0 and _only_names(cells[::2]) and not _only_names(cells[1::2])
    return alternates and _only_names(below[0][::2]) and _table_below(rows, n) >= 0


def _table_below(rows: Sequence[NumberedRow], n: int) -> int:
    """The header that follows a form after a gap, or -1."""
    after_gaps = (at for at in range(n + 1, min(len(rows), n + FORM_ROWS + 1)) if rows[at][0] > rows[at - 1][0] + 1)
    return next((at for at in after_gaps if len(rows[at][1]) > 2 and _names_figures(rows, at)), -1)


def _holds_values(cells: Sequence[str], below: Sequence[str]) -> bool:
    alike = [(cell, under) for cell, under in zip(cells, below, strict=False) if kind(cell) == kind(under) != "text"]
    if any(kind(cell) == "text" != kind(under) for cell, under in zip(cells, below, strict=False) if cell):
        return False
    # Years name columns too, and a run of them does so even over an amount such as 1950.
    years = sorted(int(cell) for cell, _ in alike if _YEAR.fullmatch(cell))
    if len(years) == len(alike) > 1 and {later - year for year, later in pairwise(years)} == {1}:
        return all(re.fullmatch(r"(?:1\d|20)\d\d", under) for _, under in alike)
    return any(not _YEAR.fullmatch(cell) or _YEAR.fullmatch(under) for cell, under in alike)


def _tells_apart(rows: Sequence[NumberedRow], n: int) -> bool:
    """Whether this row, right above a header that repeats its names, names groups of columns."""
    (number, cells), (under, header) = rows[n : n + 2]
    named = [name for name in header if name]
    return under == number + 1 and n + 2 < len(rows) and sum(map(bool, cells)) > 1 and len(set(named)) < len(named)


def _is_continued(rows: Sequence[NumberedRow], n: int) -> bool:
    """Whether this header goes on in the next row, with the names in each group of columns or with units."""
    cells, below = rows[n][1], rows[n + 1][1]
    merged = [at for at in range(1, min(len(cells), len(below))) if cells[at] and cells[at] == cells[at - 1]]
    if merged and all(below[at] != below[at - 1] for at in merged) and _only_names(below):
        return n + 2 < len(rows)
    if not _names_figures(rows, n + 1):
        return False
    fills_a_gap = any(name and not group for group, name in zip_longest(cells, below))
    under = zip(below, rows[n + 2][1], strict=False)
    gives_units = not below[0] and all(_NO_VALUE.fullmatch(unit) or kind(cell) != "text" for unit, cell in under)
    return (fills_a_gap and _spread(cells, len(below)) != list(cells)) or (bool(cells[0]) and gives_units)


def _names_figures(rows: Sequence[NumberedRow], n: int) -> bool:
    """Whether this row holds only names, and the next has a figure under one of them."""
    if n + 1 >= len(rows) or not _only_names(rows[n][1]):
        return False
    pairs = zip(rows[n][1], rows[n + 1][1], strict=False)
    return any(name and kind(name) == "text" != kind(under) for name, under in pairs)


def _spread(cells: Sequence[str], width: int) -> list[str]:
    """A group's name also stands for the empty cells after it, which is how CSV saves a merged cell."""
    spread = [*cells, *[""] * (width - len(cells))]
    for n in range(1, len(spread)):
        spread[n] = spread[n] or spread[n - 1]
    return spread


def _joined(group: str, name: str) -> str:
    return group if group and name in ("", "-", group) else f"{group} {name}".strip()


def _only_names(cells: Sequence[str]) -> bool:
    return all(kind(cell) == "text" or _YEAR.fullmatch(cell) for cell in cells)


def _starts_a_table(rows: Sequence[NumberedRow], n: int, names: Sequence[str]) -> bool:
    """Whether this is the header of a further table: names after a gap or a title, with figures below them."""
    (earlier, _), (before, above), (number, cells), (_, below) = rows[n - 2 : n + 2]
    titled = len(above) == 1 and before > earlier + 1
    if not (titled or number > before + 1) or len(cells) < 2 or not all(kind(cell) == "text" for cell in cells):
        return False
    apart = titled or number > before + 2 or len(cells) != len(names) or cells[0] == names[0]
    return apart and any(cell and kind(under) != "text" for cell, under in zip(cells, below, strict=False))


def _may_start_a_table(rows: Sequence[NumberedRow], n: int) -> bool:
    """Whether a row after a gap has a name in each column of figures. It may be a header, so no names are safe."""
    (before, above), (number, cells), (_, below) = rows[n - 1 : n + 2]
    if number == before + 1:
        return False
    columns = zip(cells, above, below, strict=False)
    among_figures = [cell for cell, over, under in columns if "text" not in (kind(over), kind(under))]
    names = {cell for cell in among_figures if cell[:1].isupper() and not _NO_VALUE.fullmatch(cell)}
    return 0 < len(names) == len(among_figures)
