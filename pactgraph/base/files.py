"""Read and write the user's files, with errors that name the file and the cause."""

import os
import re
from contextlib import suppress
from pathlib import Path

from pactgraph.errors import InputError

_OTHERS = "utf_16_le utf_16_be cp1251 koi8_r cp1253 cp1255 cp1256 cp874 cp932 euc_jp gb18030 big5 cp949"
_ENCODINGS = {"utf_16": 9, "utf_32": 9, "utf_8": 3, "cp1252": 0.7, **dict.fromkeys(_OTHERS.split(), 0)}
"""Those that are read, each with how much stranger its text may look than another's and still be chosen.

The library's own `best()` takes short Windows-1252 texts such as "é" and "São João" for another script.
"""
_SIGNATURES = {b"%PDF-": "a PDF", b"PK\x03\x04": "a zip or Office file", b"{\\rtf": "an RTF file"}
CONTROL = re.compile(r"[\x00-\x06\x0e-\x19\x1c-\x1f]")
"""Characters that mark a file as binary."""


def read_bytes(path: Path, what: str, limit: int) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except IsADirectoryError:
        raise InputError(f"Cannot read {what} {path}: it is a folder. Name the files in it.") from None
    except OSError as error:
        raise InputError(f"Cannot read {what} {path}: {error.strerror}. Check the path.") from None
    if len(data) > limit:
        raise InputError(f"Cannot read {what} {path}: it is larger than the limit of {limit // 2**20} MB.")
    return data


def decode_text(data: bytes, what: str, binary: re.Pattern[str] = CONTROL, *, declares: bool = False) -> str:
    """Text as people save it, with its line ends made `\\n`. `what` starts the sentence of an error.

    A format that `declares` its encoding, as HTML does, is taken at its word.
    """
    text = _decoded(data, declares)
    kind = next((name for signature, name in _SIGNATURES.items() if data.startswith(signature)), None)
    if kind or text is None or binary.search(text):
        raise InputError(f"{what} is {kind or 'binary'}, not plain text. Save it as UTF-8 text.")
    return re.sub(r"\r(?:\r?\n)?", "\n", text).replace("\ufeff", "").rstrip("\x1a")


def _decoded(data: bytes, declares: bool) -> str | None:
    # Weighing the encodings is slow. UTF-16 can pass for UTF-8, but has control bytes.
    with suppress(UnicodeDecodeError):
        if not CONTROL.search(text := data.decode()):
            return text
    from charset_normalizer import from_bytes, utils  # slow to import, and `pactgraph --help` has no use for it

    declared = utils.any_specified_encoding(data) if declares else None
    # Pages that say Latin-1 mean Windows-1252.
    favour = {**_ENCODINGS, declared: 2} if declared and declared != "latin_1" else _ENCODINGS
    matches = from_bytes(data, cp_isolation=list(favour), threshold=100, preemptive_behaviour=False)
    scores = {name: match.chaos - favour[name] for match in matches for name in match.could_be_from_charset}
    return data.decode(min(scores, key=scores.__getitem__)) if scores else None


def read_text(path: str | os.PathLike[str], what: str, limit: int) -> str:
    """A file of at most `limit` bytes, without the blanks around it. `what` names its kind, such as "the policy"."""
    return decode_text(read_bytes(Path(path), what, limit), f"{what.capitalize()} {path}").strip()


def check_writable(path: Path) -> None:
    """Fail before any tokens are spent, not after."""
    if path.is_dir():
        raise InputError(f"Cannot write {path}: it is a folder. Name a file.")
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: the folder {path.parent} does not exist.")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise InputError(f"Cannot write {path}: permission denied.")


def write_text(path: Path, text: str) -> None:
    """Replace the file in one step, so that a failure leaves what was there."""
    check_writable(path)
    try:
        if path.exists() and not path.is_file():
            path.write_text(text, encoding="utf-8")
            return
        target = path.resolve()
        draft = target.with_name(f".{target.name}.{os.getpid()}.tmp")
        try:
            draft.write_text(text, encoding="utf-8")
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
