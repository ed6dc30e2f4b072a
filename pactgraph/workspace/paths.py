"""Which paths a team may touch. Models and saved runs both supply them, so every use goes through here."""

import os
import re
import stat
import unicodedata
from pathlib import Path

from pactgraph.errors import InputError
from pactgraph.workspace.databases import is_open_database

_LONGEST_NAME = 255
_LONGEST_PATH = 1000
# Every spelling under which Windows or macOS would open .git.
_GIT = re.compile(r"(\.git|git~1)[. ]*(:.*)?", re.IGNORECASE | re.DOTALL)


def normal(path: str) -> str:
    """The one spelling of a path in the workspace, whatever is on the disk. The workspace itself is ""."""
    shown = f"{path!r:.200}"
    if re.match(r"[/\\]|[A-Za-z]:[/\\]|~/", path):
        raise InputError(f"{shown} is an absolute path. Give a path relative to the workspace, such as src/app.py.")
    names = re.split(r"[/\\]", path)
    if ".." in names:
        raise InputError(f"{shown} has '..' in it, which could leave the workspace. Give the path from its top.")
    if any(map(is_git, names)):
        raise InputError(f"{shown} is in .git, which is not part of the workspace.")
    if re.search(r"[\x00\ud800-\udfff]", path):
        raise InputError(f"{shown} has a character that no file name can hold.")
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if len(path.encode()) > _LONGEST_PATH or any(len(part.encode()) > _LONGEST_NAME for part in parts):
        raise InputError(f"{shown} is too long: a name has up to {_LONGEST_NAME} bytes, and a path {_LONGEST_PATH}.")
    return "/".join(parts)


def is_git(name: str) -> bool:
    visible = name if name.isascii() else "".join(char for char in name if unicodedata.category(char) != "Cf")
    return bool(_GIT.fullmatch(visible))


def locate(root: Path, path: str) -> Path:
    """Where a path is on the disk, if only real folders lead there. It need not exist."""
    parts = Path(normal(path)).parts
    for depth in range(1, len(parts) + 1):
        way = "/".join(parts[:depth])
        try:
            mode = (root / way).lstat().st_mode
        except FileNotFoundError:
            break
        except OSError as error:
            raise InputError(f"Cannot open {way!r}: {error.strerror}.") from None
        if stat.S_ISLNK(mode):
            real = Path(os.path.realpath(root / way))
            inside = real.is_relative_to(root)
            leads = f"to {str(real.relative_to(root))!r}. Use that path" if inside else "out of the workspace"
            raise InputError(f"{way!r} is a symbolic link, and links are not followed. It leads {leads}.")
        if depth < len(parts) and not stat.S_ISDIR(mode):
            raise InputError(f"{way!r} is a file, so it cannot hold {path!r}.")
    where = root.joinpath(*parts)
    # Its folder too: a checkpoint's locks are in one.
    if any(_of_open_database(each) for each in (where, where.parent)[: len(parts)]):
        raise InputError(f"{path!r} belongs to a database that this run has open, and is not part of the workspace.")
    return where


def _of_open_database(where: Path) -> bool:
    return is_open_database(where.parent, where.name, lambda name: os.path.lexists(where.parent / name))


def folders_of(path: str) -> list[str]:
    """The folders on the way to a normal path, outermost first."""
    return [path[:at] for at, char in enumerate(path) if char == "/"]
