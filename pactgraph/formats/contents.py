"""What a format's reader gives back, and the limits that all of them keep."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

MAX_TEXT_BYTES = 10 * 2**20
"""Of a text file, CSV and HTML included."""
MAX_BYTES = 100 * 2**20
"""Of a file in another format, both as it is stored and unpacked."""
MAX_CHARS = 50_000_000
"""Of the text that comes out of one file."""
MAX_ROWS = 200_000
MAX_CELLS = 5_000_000
ENCRYPTED = "It is encrypted. Save a copy without the password."


class Unreadable(Exception):
    """Why a file cannot be read, in sentences that do not name it."""


class FilePart(NamedTuple):
    text: str
    place: str = ""
    first_line: int | None = None
    """Only plain text has lines that a person can look up."""


class Contents(NamedTuple):
    parts: Sequence[FilePart]
    gaps: tuple[str, ...] = ()
    """What was left out of a file that was otherwise read, each in a sentence."""


def past_limit(what: str, limit: str) -> Unreadable:
    return Unreadable(f"{what} the limit of {limit}. Split it into smaller files.")


def too_much_text() -> Unreadable:
    return past_limit("Its text is longer than", f"{MAX_CHARS:,} characters")


def bounded(parts: Iterable[FilePart]) -> list[FilePart]:
    """The parts that have any text, within the limit on all of it."""
    kept, size = [], 0
    for part in parts:
        if (size := size + len(part.text) + len(part.place)) > MAX_CHARS:
            raise too_much_text()
        if part.text:
            kept.append(part)
    return kept
