"""The program that `sheets` runs: a workbook on standard input, and its cells as JSON on standard output."""

import json
import sys
from datetime import datetime, time, timedelta
from io import BytesIO
from typing import Any

from python_calamine import CalamineSheet, CalamineWorkbook, PasswordError, SheetTypeEnum, SheetVisibleEnum


def cells_of(data: bytes, rows_left: int, cells_left: int, chars_left: int) -> dict[str, Any]:
    book = CalamineWorkbook.from_filelike(BytesIO(data))
    sheets, hidden = [], []
    for about in book.sheets_metadata:
        if about.typ != SheetTypeEnum.WorkSheet:
            continue
        if about.visible != SheetVisibleEnum.Visible:
            hidden.append(about.name)
            continue
        sheet = book.get_sheet_by_name(about.name)
        if (cells_left := cells_left - sheet.height * sheet.width) < 0:
            raise MemoryError
        rows = _rows(sheet)
        rows_left -= len(rows)
        chars_left -= sum(len(cell) for _, cells in rows for cell in cells)
        if min(rows_left, chars_left) < 0:
            raise MemoryError
        sheets.append((about.name, rows))
    return {"sheets": sheets, "hidden": hidden}


def _rows(sheet: CalamineSheet) -> list[tuple[int, list[str]]]:
    top, left = sheet.start or (0, 0)
    grid = sheet.to_python()
    # A merged cell stands in each of its rows and columns, unless it runs from the first column like a title.
    for (first, start), (last, end) in sheet.merged_cell_ranges or ():
        if 0 <= first - top < len(grid) and 0 <= start - left < len(grid[0]):
            value, width = grid[first - top][start - left], 1 if start == left else end - start + 1
            for row in grid[first - top : last - top + 1]:
                row[start - left : start - left + width] = [value] * width
    filled = ((number, row) for number, row in enumerate(grid, top + 1) if row.count("") < len(row))
    return [(number, [_text(value) for value in row]) for number, row in filled]


def _text(value: object) -> str:
    match value:
        case bool():
            return str(value).upper()
        case float():
            # The digits that a spreadsheet shows: 0.3, and not 0.30000000000000004.
            return str(int(value)) if value.is_integer() and abs(value) < 1e18 else f"{value:.15g}"
        case datetime() if value.time() == time():
            return str(value.date())
        case timedelta():
            minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
            return f"{'-' * (value < timedelta())}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return str(value).strip()


def main(memory: int, *limits: int) -> None:
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        allowed = resource.getrlimit(resource.RLIMIT_AS)[1]
        resource.setrlimit(resource.RLIMIT_AS, (memory if allowed < 0 else min(memory, allowed), allowed))
    try:
        found = cells_of(sys.stdin.buffer.read(), *limits)
    except PasswordError:
        found = {"error": "password"}
    except BaseException as error:  # a panic in Rust is no `Exception`
        too_large = isinstance(error, MemoryError) or "limit exceeded" in str(error).lower()
        found = {"error": "size" if too_large else str(error)}
    print(json.dumps(found))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
