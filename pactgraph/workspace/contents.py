"""A file's bytes as text and back, with nothing lost; and that text as a model reads and writes it."""

import re
import stat
from bisect import bisect_left
from pathlib import Path

from pactgraph.base.diff import lines
from pactgraph.base.files import CONTROL
from pactgraph.base.matching import LineMatcher
from pactgraph.errors import InputError
from pactgraph.task import Encoding, File

MAX_BYTES = 2**20
_BOM = "\ufeff"

# Not `decode_text`, which guesses and tidies: an edited file must give back the same bytes where it was not edited.
# UTF-32's little-endian mark starts with UTF-16's.
_MARKED: tuple[Encoding, ...] = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be", "utf-8-sig")
_UNMARKED: tuple[Encoding, ...] = ("utf-8", "cp1252", "latin-1")


def load(where: Path, path: str) -> File:
    """The file as it is on the disk, unedited."""
    try:
        mode = where.lstat().st_mode
        if not stat.S_ISREG(mode):
            raise InputError(f"{path or '.'!r} is {'a folder' if stat.S_ISDIR(mode) else 'a special file'}.")
        with where.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        return File(original=None, text=None)
    except OSError as error:
        raise InputError(f"Cannot read {path!r}: {error.strerror}.") from None
    _check_size(data, path)
    for encoding in (*(name for name in _MARKED if data.startswith(encode("", name, path))), *_UNMARKED):
        try:
            text = data.decode(encoding).removeprefix(_mark(encoding))
        except UnicodeDecodeError:
            continue
        if "\0" not in text and (encoding.startswith("utf") or not CONTROL.search(text)):
            return File(original=text, text=text, encoding=encoding, executable=bool(mode & stat.S_IXUSR))
    raise InputError(f"{path!r} is a binary file. Only text files can be read, changed or deleted.")


def encode(text: str, encoding: Encoding, path: str) -> bytes:
    try:
        data = (_mark(encoding) + text).encode(encoding)
    except UnicodeEncodeError as error:
        raise InputError(
            f"{path!r} is stored as {encoding}, which has no {error.object[error.start]!r}. Write it another way."
        ) from None
    if "\0" in text:
        raise InputError(f"A NUL character would make {path!r} a binary file. Write it as an escape.")
    _check_size(data, path)
    return data


def shown(text: str) -> str:
    """The text with every line end as `\\n`: models do not reproduce any other."""
    return text.replace("\r" if _line_end(text) == "\r" else "\r\n", "\n")


def in_style_of(original: str, text: str) -> str:
    """A whole new text, with the line ends of the file that it replaces."""
    if "\n" in original or "\r" in original:
        return text.replace("\r\n", "\n").replace("\n", _line_end(original))
    return text


def replacement(text: str, old: str, new: str, path: str) -> tuple[int, int, str]:
    """Find `old` in the text as shown. Return its span in the exact text, and `new` with the line ends used there."""
    view, old, new = shown(text), old.replace("\r\n", "\n"), new.replace("\r\n", "\n")
    at = view.find(old)
    if at < 0:
        raise InputError(f"`old` is not in {path!r}. {_near_miss(view, old)}")
    if (again := view.find(old, at + 1)) >= 0:
        first, second = (view.count("\n", 0, place) + 1 for place in (at, again))
        raise InputError(
            f"`old` is in {path!r} more than once, first at lines {first} and {second}. "
            "Include neighbouring lines in `old` and `new`, so that it names one place."
        )
    shortened = [match.start() - n for n, match in enumerate(re.finditer("\r\n", text))]
    start, end = (place + bisect_left(shortened, place) for place in (at, at + len(old)))
    if (line_end := _line_end(text)) == "\r":
        return start, end, new.replace("\n", "\r")
    line_end = _line_end(text[start : text.find("\n", end - 1) + 1] or text)
    exact, wanted = lines(text[start:end]), lines(new)
    result = [line.replace("\n", line_end) for line in wanted]
    # In a file with mixed line ends, the lines that `new` only repeats keep their own.
    for i, j, size in LineMatcher(lines(old), wanted).get_matching_blocks():
        result[j : j + size] = exact[i : i + size]
    return start, end, "".join(result)


def _mark(encoding: Encoding) -> str:
    """The byte order mark, for the codecs that do not deal with it themselves."""
    return _BOM if encoding.endswith(("-le", "-be")) else ""


def _line_end(text: str) -> str:
    if "\n" not in text:
        return "\r" if "\r" in text else "\n"
    return "\r\n" if 2 * text.count("\r\n") > text.count("\n") else "\n"


def _near_miss(view: str, old: str) -> str:
    first = next((line.strip() for line in old.split("\n") if line.strip()), "")
    if not first or first not in view:
        return "Read the file, and copy the text exactly."
    number = view.count("\n", 0, view.find(first))
    actual = "".join(lines(view)[number : number + old.count("\n") + 1])
    return f"Copy it exactly, with its indentation. From line {number + 1} the file has:\n{actual[:1000]}"


def _check_size(data: bytes, path: str) -> None:
    if len(data) > MAX_BYTES:
        raise InputError(f"{path!r} is larger than the limit of {MAX_BYTES // 2**20} MB for a file in a workspace.")
