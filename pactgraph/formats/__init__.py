"""Read a user's file, whatever its format, into texts that each know their place in it."""

import logging
import re
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from pactgraph.base.files import decode_text
from pactgraph.errors import InputError, missing_extra
from pactgraph.formats import delimited, office
from pactgraph.formats.contents import MAX_BYTES, MAX_TEXT_BYTES, Contents, FilePart, Unreadable, past_limit

_KINDS = {
    **dict.fromkeys([".docx", ".docm", ".dotx"], "a Word file"),
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".ods"], "a spreadsheet"),
    ".pdf": "a PDF",
}
"""The suffixes of formats that are never text. Programs do save text and HTML as `.xls` and `.doc`."""
_HTML = {".html", ".htm", ".xhtml"}
_TABLES = {".csv", ".tsv", ".tab", ".xls"}
_SAVED_RUN = re.compile(rb'\W*"format":\s*"pactgraph\.run"')
_CODE = re.compile(r"(?i)<(?:script|template)\b")
_SIGNATURE_BYTES = 1024

# Its remarks on flaws that it has worked around name no file.
logging.getLogger("pypdf").addHandler(logging.NullHandler())


def read(path: Path, *, named: bool = True) -> Contents:
    """A file that is not `named` by the user was found in a folder.

    Raises:
        Unreadable: With the cause, if nothing in the file can be read.
    """
    try:
        contents = _contents(path, named)
    except OSError as error:
        raise Unreadable(f"{error.strerror}. Check the path.") from None
    except InputError as error:
        raise Unreadable(str(error)) from None
    if not contents.parts:
        raise Unreadable(" ".join(contents.gaps) or "It is empty.")
    return contents


def is_saved_run(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return bool(_SAVED_RUN.match(file.read(100)))
    return False


def plain_text(text: str) -> Contents:
    blank_lines = text.count("\n", 0, len(text) - len(text.lstrip()))
    return Contents([FilePart(stripped, first_line=1 + blank_lines)] if (stripped := text.strip()) else [])


def _contents(path: Path, named: bool) -> Contents:
    suffix = path.suffix.lower()
    # Opened once, as it may be a pipe.
    with path.open("rb") as file:
        start = file.read(_SIGNATURE_BYTES)
        reader = _binary_reader(start, suffix)
        limit = MAX_BYTES if reader else MAX_TEXT_BYTES
        if not reader and _SAVED_RUN.match(start) and not named:
            raise Unreadable("It is a saved run.")
        data = start + file.read(limit + 1 - len(start))
    if len(data) > limit:
        raise past_limit("It is larger than", f"{limit // 2**20} MB")
    if reader:
        return _by_library(reader, data)
    if suffix in _KINDS and data:
        raise Unreadable(f"It is damaged, or is not {_KINDS[suffix]} as its name says.")
    text = decode_text(data, "It", declares=suffix in _HTML)
    if suffix in _HTML or (suffix in (".xls", ".doc") and text.lstrip().startswith("<")):
        return _or_plain(text, lambda: _page(text))
    if suffix in _TABLES:
        return _or_plain(text, lambda: delimited.read(text))
    return plain_text(text)


def _binary_reader(start: bytes, suffix: str) -> str | None:
    if start.startswith(b"%PDF-") or (suffix == ".pdf" and b"%PDF-" in start):
        return "pdf"
    return "office" if start.startswith((office.ZIP, office.COMPOUND)) else None


def _by_library(module: str, data: bytes | str) -> Contents:
    try:
        contents: Contents = import_module(f"{__name__}.{module}").read(data)
    except ImportError:
        raise missing_extra("This kind of file", "files") from None
    except (Unreadable, InputError):
        raise
    except Exception as error:  # a parser may fail in any way on a damaged file
        raise Unreadable(f"It is damaged ({str(error)[:100] or type(error).__name__}). Save it again.") from None
    return contents


def _page(markup: str) -> Contents:
    contents = _by_library("html", markup)
    if not contents.parts and _CODE.search(markup):
        raise Unreadable("It shows no text until its scripts run.")
    return contents


def _or_plain(text: str, structured: Callable[[], Contents]) -> Contents:
    """A text file is never refused for its structure."""
    try:
        return structured()
    except (Unreadable, InputError) as error:
        return Contents(plain_text(text).parts, (f"Only its structure is lost: it was read as plain text. {error}",))
