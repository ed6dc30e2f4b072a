"""CSV and its relatives: a part for each row."""

import re
from collections import Counter
from itertools import islice

from pactgraph.base.csv_records import DELIMITERS, records
from pactgraph.formats.contents import MAX_ROWS, Contents, FilePart, Unreadable, bounded, past_limit
from pactgraph.formats.tables import NumberedRow, labelled

_DECLARED = re.compile(r'"?sep=(.).*\n', re.IGNORECASE)
_FENCED = re.compile(r"```\w*\n(.*\n)```\s*", re.DOTALL)
_SAMPLE_CHARS = 2**16
_SAMPLE_ROWS = 200


def read(text: str) -> Contents:
    # A copy from a chat brings its Markdown fence along.
    if fenced := _FENCED.fullmatch(text):
        text = "\n" + fenced[1]
    if declared := _DECLARED.match(text):
        text = text[declared.end() :]
    delimiter = declared[1] if declared else max(DELIMITERS, key=lambda each: _fit(text[:_SAMPLE_CHARS], each))
    rows: list[NumberedRow] = []
    for record in records(text, delimiter):
        if record.problem:
            raise Unreadable(f"On line {record.line}, {record.problem}.")
        if len(rows) == MAX_ROWS:
            raise past_limit("It has more rows than", f"{MAX_ROWS:,}")
        rows.append((record.row, record.cells))
    return Contents(bounded(FilePart(line, f"row {number}") for number, line in labelled(rows)))


def _fit(sample: str, delimiter: str) -> tuple[int, bool]:
    """How many rows the delimiter cuts into the same number of cells. A comma loses a tie, as prose has many."""
    widths = [len(record.cells) for record in islice(records(sample, delimiter), _SAMPLE_ROWS)]
    alike = max(Counter(width for width in widths if width > 1).values(), default=0)
    return (alike, delimiter != ",") if 4 * alike > len(widths) or delimiter == "," else (0, False)
