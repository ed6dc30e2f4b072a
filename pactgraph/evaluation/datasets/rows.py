"""Read the rows of a table, JSON, JSON Lines or parquet file, each with its place in the file."""

import json
import re
from ast import literal_eval
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from pactgraph.base.csv_records import DELIMITERS, INVISIBLE, records
from pactgraph.base.files import decode_text, read_bytes
from pactgraph.base.json_text import BoundedDecoder, parse_json
from pactgraph.base.text import well_formed
from pactgraph.errors import InputError, missing_extra

MAX_BYTES = 128 * 2**20
MAX_ROWS = 200_000

T = TypeVar("T")

_PROBLEMS_SHOWN = 10
_PROBLEMS_COUNTED = 100
_HEADER_LINES = 50
_HEADER_CHARACTERS = 2**16
_GAP = re.compile(r"(?:[\s,]+|(?://|#).*|/\*(?s:.*?)\*/)*+")
_NUL = re.compile("\\0")
"""Other control characters do occur in the cells of published data."""
_FENCE = re.compile(r"\s*```\w*(?=\n)")
_JSON_START = re.compile(r'\[\s*(?:[\[\]{"]|//|/\*|\Z)|\{')


class BadRow(Exception):
    """What is wrong with one row, as a clause."""


@dataclass(frozen=True)
class Columns:
    """The fields that a data set reads. Columns' names are compared in lower case, letters and digits only."""

    required: Sequence[str]
    optional: Sequence[str] = ()
    spellings: Mapping[str, str] = field(default_factory=dict)
    """For a field whose column may have another name than its own, a pattern for all its names."""

    def match(self, names: Iterable[str]) -> dict[str, list[int]]:
        """For each field found, the positions of the names that stand for it."""
        keys = [_key(name) for name in names]
        found = {}
        for name in (*self.required, *self.optional):
            # The first alternative that is there wins: AIME 2024 has both `problem` and `question`.
            for pattern in self.spellings.get(name, _key(name)).split("|"):
                if positions := [n for n, key in enumerate(keys) if re.fullmatch(pattern, key)]:
                    # By length first, so that `document 10` follows `document 9`.
                    found[name] = sorted(positions, key=lambda n: (len(keys[n]), keys[n]))
                    break
        return found

    def missing(self, names: Iterable[str]) -> list[str]:
        found = self.match(names)
        return [name for name in self.required if name not in found]


@dataclass(frozen=True)
class DataRow:
    place: str
    """Such as `line 7`."""
    fields: Mapping[str, list[Any]] = field(default_factory=dict)
    problem: str = ""
    """Why the row could not be read at all."""

    def values(self, name: str) -> list[Any]:
        """What every column of that name holds, apart from empty cells."""
        if self.problem:
            raise BadRow(self.problem)
        values = (_tidy(value) if isinstance(value, str) else value for value in self.fields.get(name, ()))
        return [value for value in values if value not in (None, "")]

    def value(self, name: str) -> Any:
        values = self.values(name)
        if not values:
            raise BadRow(f"the {name} is missing")
        if any(value != values[0] for value in values[1:]):
            raise BadRow(f"the {name} is given twice, with different values")
        return values[0]

    def text(self, name: str, *, optional: bool = False) -> str:
        if optional and not self.values(name):
            return ""
        match self.value(name):
            case bool() as verdict:
                return "yes" if verdict else "no"
            case str() | int() | float() as value:
                return str(value)
            case [str() as only] if _tidy(only):
                return _tidy(only)
            case other:
                raise BadRow(f"the {name} must be one text or number, not {other!r:.60}")

    def nested(self, name: str) -> Any:
        """A list or an object, which a table holds as JSON text."""
        return unpacked(self.value(name))


class _Object(dict[str, Any]):
    """A JSON object that remembers a key given twice."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.pairs = pairs


# Numbers keep their spelling, and NaN, which pandas writes for an empty cell, is empty.
_JSON = BoundedDecoder(object_pairs_hook=_Object, parse_float=str, parse_constant=lambda _: None, strict=False)


def parsed(path: Path, columns: Columns, parse: Callable[[DataRow], T]) -> list[T]:
    """Turn each row into a value, or name every row that cannot be."""
    values, problems = [], []
    for row in read_rows(path, columns):
        try:
            values.append(parse(row))
        except BadRow as problem:
            problems.append(f"{row.place}: {problem}")
            if len(problems) == _PROBLEMS_COUNTED:
                break
    if problems:
        raise _bad_rows(path, problems)
    return values


def read_rows(path: Path, columns: Columns) -> Iterator[DataRow]:
    """The format is told from the content, since names mislead: `.json` often holds JSON Lines."""
    with suppress(OSError):
        if path.stat().st_size > MAX_BYTES:
            raise _too_large(path)
    data = read_bytes(path, "the data file", MAX_BYTES)
    if data.startswith(b"PAR1"):
        rows = _parquet_rows(data, path, columns)
    else:
        text = _unfenced(decode_text(data, f"The data file {path}", _NUL))
        is_json = _JSON_START.match(text, _skip(text, 0))
        rows = _json_rows(text, path, columns) if is_json else _table_rows(text, path, columns)
    for count, row in enumerate(rows):
        if count == MAX_ROWS:
            raise _too_large(path)
        yield row


def unpacked(value: Any) -> Any:
    """The list or object that a text spells in JSON, or as pandas writes it. Anything else is returned as it is."""
    if isinstance(value, str) and value[:1] + value[-1:] in ("[]", "{}"):
        with suppress(ValueError):
            return parse_json(value)
        # NumPy prints an array without commas, and Python would join its texts into one.
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return literal_eval(re.sub(r"""('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")(\s+(?=['"]))?""", _comma, value))
    return value


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def _comma(match: re.Match[str]) -> str:
    return match[1] + ("," if match[2] else "")


def _tidy(text: str) -> str:
    return well_formed(text).replace("\r\n", "\n").strip(INVISIBLE)


def _bad_rows(path: Path, problems: list[str]) -> InputError:
    if len(problems) == 1:
        return InputError(f"The data file {path} has a bad row on {problems[0]}. Fix or remove it.")
    count = f"{'at least ' if len(problems) == _PROBLEMS_COUNTED else ''}{len(problems)}"
    which = f" The first {_PROBLEMS_SHOWN}:" if len(problems) > _PROBLEMS_SHOWN else ""
    lines = "".join(f"\n  {problem}" for problem in problems[:_PROBLEMS_SHOWN])
    return InputError(f"The data file {path} has {count} bad rows. Fix or remove them.{which}{lines}")


def _too_large(path: Path) -> InputError:
    limit = f"{MAX_BYTES // 2**20} MB or {MAX_ROWS:,} rows"
    return InputError(f"The data file {path} is over the limit of {limit}. Use a part of it.")


def _no_columns(path: Path, missing: list[str], names: Iterable[str]) -> InputError:
    found = ", ".join(repr(name[:30]) for name in islice(names, 12))
    return InputError(
        f"The data file {path} has no column for: {', '.join(missing)}. It has: {found}. "
        "Name the columns, or check that the file belongs to this data set."
    )


def _unfenced(text: str) -> str:
    """Without the Markdown fence that a copy from a chat brings along. Line numbers stay."""
    fence = _FENCE.match(text)
    return "\n" * fence[0].count("\n") + text[fence.end() :].rstrip().removesuffix("```") if fence else text


def _row(place: str, cells: list[Any], found: Mapping[str, list[int]]) -> DataRow:
    return DataRow(place, {name: [cells[n] for n in positions if n < len(cells)] for name, positions in found.items()})


def _table_rows(text: str, path: Path, columns: Columns) -> Iterator[DataRow]:
    if not text.strip():
        return
    declared = re.match(r'\s*"?sep=(.)', text, re.IGNORECASE)
    # The header is the first line that names the fields, which also settles the delimiter.
    missing, line, delimiter, header = min(
        (
            (columns.missing(cells), line, delimiter, cells)
            for delimiter in (declared[1] if declared else "") + DELIMITERS
            for line, _, cells, _ in islice(records(text[:_HEADER_CHARACTERS], delimiter), _HEADER_LINES)
        ),
        key=lambda candidate: (len(candidate[0]), candidate[1], -len(candidate[3])),
        default=(list(columns.required), 0, ",", []),
    )
    if missing:
        raise _no_columns(path, missing, header)
    found = columns.match(header)
    width = max(n for n, name in enumerate(header, 1) if name)
    for number, _, cells, problem in records(text, delimiter):
        if number <= line or cells[:width] == header[:width] or (len(cells) == 1 and cells[0].startswith("#")):
            continue
        if not problem and any(cells[width:]):
            problem = f"it has more cells than the header's {width} (put quotes around text that holds {delimiter!r})"
        yield DataRow(f"line {number}", problem=problem) if problem else _row(f"line {number}", cells, found)


def _skip(text: str, position: int) -> int:
    match = _GAP.match(text, position)
    return match.end() if match else position


def _json_rows(text: str, path: Path, columns: Columns) -> Iterator[DataRow]:
    """Objects in an array, in a row, or in the one list of an outer object. They are walked to learn their lines."""
    position, counted, line, count = _skip(text, 0), 0, 1, 0
    in_array = wrapped = False
    layouts: dict[tuple[str, ...], dict[str, list[int]]] = {}
    while (position := _skip(text, position)) < len(text):
        if text[position] == ("]" if in_array else "["):
            if wrapped and in_array:
                return
            position, in_array = position + 1, not in_array
            continue
        start = position
        line, counted, count = line + text.count("\n", counted, start), start, count + 1
        # One line may hold the whole array.
        place = f"line {line} (item {count})" if in_array else f"line {line}"
        try:
            value, position = _JSON.raw_decode(text, start)
        except ValueError as error:
            yield DataRow(place, problem=f"it is not valid JSON ({_json_problem(error, line)})")
            position = text.find("\n{", start)
            if in_array or position < 0:
                return
            continue
        if not isinstance(value, _Object):
            yield DataRow(place, problem=f"it must be a JSON object, not {value!r:.40}")
            continue
        names = tuple(name for name, _ in value.pairs)
        if names not in layouts:
            layouts[names] = columns.match(names)
        if count == 1 and (missing := columns.missing(names)):
            alone = not in_array and _skip(text, position) == len(text)
            if alone and (inner := _inner_array(text, value, columns)):
                position, wrapped, count = inner, True, 0
                continue
            if len(missing) == len(columns.required):
                raise _no_columns(path, missing, names)
        yield _row(place, [cell for _, cell in value.pairs], layouts[names])
    if in_array:
        yield DataRow(f"line {line}", problem="the file ends before its closing ], so it may have been cut short")


def _inner_array(text: str, outer: Mapping[str, Any], columns: Columns) -> int | None:
    """Where the object's one list of rows starts."""
    firsts = {key: rows[0] for key, rows in outer.items() if isinstance(rows, list) and rows}
    keys = [key for key, first in firsts.items() if isinstance(first, dict) and columns.match(first)]
    match = re.search(rf'"{re.escape(keys[0])}"\s*:\s*(?=\[)', text) if len(keys) == 1 else None
    return match.end() if match else None


def _json_problem(error: Exception, line: int) -> str:
    if not isinstance(error, json.JSONDecodeError):
        return "it is nested too deeply, or a number is too long"
    where = f"column {error.colno}" if error.lineno == line else f"line {error.lineno}, column {error.colno}"
    return f"{error.msg.removesuffix(' at')} at {where}"


def _parquet_rows(data: bytes, path: Path, columns: Columns) -> Iterator[DataRow]:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise missing_extra("Reading a parquet file", "eval") from None
    try:
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data))
        size = sum(file.metadata.row_group(n).total_byte_size for n in range(file.num_row_groups))
        if size > MAX_BYTES or file.metadata.num_rows > MAX_ROWS:
            raise _too_large(path)
        names = file.schema_arrow.names
        if missing := columns.missing(names):
            raise _no_columns(path, missing, names)
        found = columns.match(names)
        cells = (record for batch in file.iter_batches(256) for record in batch.to_pylist())
        for number, record in enumerate(cells, 1):
            yield _row(f"row {number}", [record[name] for name in names], found)
    except (pyarrow.ArrowException, OSError):
        raise InputError(f"The data file {path} is a damaged parquet file. Download or export it again.") from None
