"""Read and write the user's files, with errors that name the file and the cause."""

import os
from pathlib import Path

from pactgraph.errors import InputError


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
