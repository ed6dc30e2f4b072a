"""Cut CSV into records, as people type it and programs save it."""

import csv
from collections.abc import Iterator
from typing import NamedTuple

DELIMITERS = ",;\t|"
INVISIBLE = " \0\t\n\r\u00a0\u200b\u2060\ufeff"

_OPEN_QUOTE = 'a quote is not closed, or closes in mid-cell (inside quotes, write a quote as "")'


class CsvRecord(NamedTuple):
    line: int
    row: int
    """As a spreadsheet numbers it. It falls behind `line` where a cell has several lines."""
    cells: list[str]
    problem: str


def records(text: str, delimiter: str) -> Iterator[CsvRecord]:
    """Each record that is not blank."""
    csv.field_size_limit(max(len(text) + 1, csv.field_size_limit()))  # a cell may hold a whole document
    # The empty line at the end is reached only by a quote that is never closed.
    lines, start, row = [*(f"{line}\n" for line in text.split("\n")), ""], 0, 1
    while start < len(lines) - 1:
        rest = (lines[n] for n in range(start, len(lines)))
        reader = csv.reader(rest, delimiter=delimiter, skipinitialspace=True)
        cells, end, problem = [cell.strip(INVISIBLE) for cell in next(reader)], start + reader.line_num, ""
        written = "".join(lines[start:end])
        # The reader drops a quote that closes in mid-cell, as in `"Emma" is by whom?`. Such a cell is taken as typed.
        intact = [cell in written or cell.replace('"', '""') in written for cell in cells]
        if end == len(lines) or not all(intact):
            typed = [cell.strip(INVISIBLE) for cell in lines[start].split(delimiter)]
            if end == start + 1 and len(typed) == len(cells):
                cells = [cell if whole else own for cell, whole, own in zip(cells, intact, typed, strict=True)]
            else:
                cells, end, problem = typed, start + 1, _OPEN_QUOTE
        if any(cells):
            yield CsvRecord(start + 1, row, cells, problem)
        start, row = end, row + 1
