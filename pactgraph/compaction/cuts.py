"""Shorten a text, and find what must stay in view from the part that goes: paths, names and errors."""

import re
import string
from bisect import bisect
from contextlib import suppress
from itertools import accumulate, filterfalse
from typing import Any

from pactgraph.base.json_text import parse_json

_NAME_BYTES = frozenset((string.ascii_letters + string.digits + "_./-").encode()) | frozenset(range(128, 256))
_TO_WORDS = bytes(byte if byte in _NAME_BYTES else 32 for byte in range(256))
# A word that no dictionary has: a path, a dotted or snake_case name, or camelCase.
# It starts with one class of bytes and then looks back, as `re` can skip ahead to such a class.
_COINED = re.compile(rb"[_./A-Z](?:(?<=[_./])[A-Za-z_\x80-\xff]|(?<=[a-z][A-Z])|(?<=[A-Za-z][_./])[0-9])")
_SLASH, _DOT = b"/."  # as numbers, which `in` finds several times faster than bytes
_SHORTEST_NAME, _LONGEST_NAME = 5, 200
_FILES = tuple(b".py .js .ts .tsx .go .rs .java .c .h .cpp .rb .md .rst .txt .json .toml .yaml .yml .cfg".split())
# Most backslashes are escapes, so one joins a path only where the name of a file follows it.
_TO_WINDOWS_WORDS = bytes(byte if byte in _NAME_BYTES or byte == ord("\\") else 32 for byte in range(256))
_WINDOWS_FILE = re.compile(rb"\\[\w\x80-\xff.-]{1,200}(?:%b)\b" % b"|".join(map(re.escape, _FILES)))
# Under a part that they share, so that one search rules out several.
_ERRORS = {
    "rror: ": ("Error: ", "error: "),
    "error": ("error[E", "error TS", "error C", "error MSB"),
    "ERR": ("ERROR", "npm ERR!"),
    "FAIL": ("FAILED", "FAIL: ", "FAIL ", "FAIL\t", "FAILURE"),
    "panic": ("panic: ", "panicked at"),
    **{mark: (mark,) for mark in ("Exception: ", "fatal: ", "No such file", "not found", "denied", "Segmentation f")},
}
_ERROR_LINES, _ERROR_LENGTH = 3, 160
_COLOUR = re.compile(r"\x1b\[[0-9;?]{0,30}[A-Za-z]")


def plain(result: str) -> str:
    """Without JSON's escapes or a terminal's colours, which would hide its lines and stick to its names."""
    if result.startswith(("{", "[")):
        with suppress(ValueError):
            result = encodable(_spelled_out(parse_json(result)))
    return _COLOUR.sub("", result) if "\x1b" in result else result


def encodable(text: str) -> str:
    """Decoded JSON may hold half of a surrogate pair, which clients and providers refuse. It gets its escape back."""
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()


def _spelled_out(value: Any) -> str:
    if isinstance(value, dict):
        return "\n".join([f"{key}: {_spelled_out(item)}" for key, item in value.items()])
    return "\n".join(map(_spelled_out, value)) if isinstance(value, list) else str(value)


def words(text: str) -> list[bytes]:
    """Splitting bytes is several times faster than a pattern, and every request does it for the whole history."""
    data = text.encode("utf-8", "replace")
    found = data.translate(_TO_WORDS).split()
    if "\\" in text and _WINDOWS_FILE.search(data):
        found += [word for word in data.translate(_TO_WINDOWS_WORDS).split() if _WINDOWS_FILE.search(word)]
    return found


class NamesInView:
    """The words that the prompt holds so far. A name is listed once, where it first goes out of view."""

    def __init__(self) -> None:
        self._seen: set[bytes] = set()

    def show(self, text: str) -> None:
        self._seen.update(words(text))

    def rescue(self, text: str, room: int) -> str:
        """The names in `text` that are not yet in view, as far as `room` characters go."""
        seen = self._seen
        new = dict.fromkeys(filterfalse(seen.__contains__, words(text)))
        names = [word for word in new if _SHORTEST_NAME <= len(word) <= _LONGEST_NAME and _COINED.search(word)]
        listed = [*dict.fromkeys([name for word in names if (name := word.rstrip(b".-")) not in seen])]
        seen.update(new, listed)
        line = b" ".join(listed)
        if len(line) >= room:
            ranked = sorted(listed, key=_rank)
            fitting = bisect([*accumulate([len(name) + 1 for name in ranked])], room)
            left_out = set(ranked[fitting:])
            seen.difference_update(left_out, [word for word in names if word.rstrip(b".-") in left_out])
            line = b" ".join([*filterfalse(left_out.__contains__, listed), b"(+%d more)" % len(left_out)])
        return line.decode()


def _rank(name: bytes) -> int:
    """Paths go first, then names that stand alone, then attributes such as `self.size`."""
    return 0 if _SLASH in name else 1 if _DOT not in name else 0 if name.endswith(_FILES) else 2


def error_lines(text: str) -> list[str]:
    """The first line that reports an error, and the last few."""
    places = {text.find(mark): mark for part, marks in _ERRORS.items() if part in text for mark in marks}
    places.pop(-1, None)
    if not places:
        return []
    found = [min(places)]
    for mark in places.values():
        end = len(text)
        for _ in range(_ERROR_LINES - 1):
            if (end := text.rfind(mark, 0, end)) < 0:
                break
            found.append(end)
    first, *rest = dict.fromkeys(_line_at(text, place) for place in sorted(found))
    return [first, *rest[1 - _ERROR_LINES :]]


def _line_at(text: str, place: int) -> str:
    start = max(text.rfind("\n", 0, place) + 1, place - _ERROR_LENGTH // 2)
    return head(text[start : start + _ERROR_LENGTH + 1].partition("\n")[0].strip(), _ERROR_LENGTH)


def head(text: str, length: int) -> str:
    """At most `length` characters from the start, ending with a whole word: half a path would mislead."""
    if len(text) <= length:
        return text
    end = max(text.rfind(" ", 0, length + 1), text.rfind("\n", 0, length + 1))
    return text[: end if end > length // 4 else length].rstrip()


def tail(text: str, length: int) -> str:
    if len(text) <= length:
        return text
    piece = text[len(text) - length - 1 :]
    start = piece.find("\n")
    if not 0 <= start < length // 2:
        start = min((at for at in (start, piece.find(" ")) if at >= 0), default=-1)
    return piece[start + 1 :].lstrip() if start >= 0 else ""


def mark(removed: int) -> str:
    return f"[cut {removed} chars]"
