"""The files of a folder that may be documents."""

import os
from collections.abc import Iterator
from pathlib import Path

from pactgraph.errors import InputError

MAX_FILES = 100_000
MAX_FOLDER_CHARS = 200_000_000

_DATABASES = (".db", ".sqlite", ".sqlite3", "-wal", "-shm")
"""Not even opened, as closing one would drop the locks that this process holds on it, such as a checkpointer's."""


def is_hidden(name: str) -> bool:
    """Whether a file or folder is a program's own, like the one that Word keeps beside a document that is open."""
    return name.startswith((".", "~$")) or name in ("__MACOSX", "__pycache__", "Thumbs.db", "desktop.ini")


def files_under(folder: Path) -> list[tuple[str, str]]:
    """Each file's relative path, in order, with the cause if it is not to be opened."""
    found: list[tuple[str, str]] = []
    for entry in _walk(Path(os.path.realpath(folder))):
        if len(found) == MAX_FILES:
            raise InputError(f"{folder} has more than the limit of {MAX_FILES:,} files. Use a folder inside it.")
        found.append(entry)
    return sorted(found)


def _walk(root: Path) -> Iterator[tuple[str, str]]:
    waiting = [""]
    while waiting:
        inner = waiting.pop()
        try:
            entries = [entry for entry in os.scandir(root / inner) if not is_hidden(entry.name)]
        except OSError as error:
            yield inner or ".", f"{error.strerror}."
            continue
        for entry in entries:
            name = inner + entry.name
            # No link is followed, so there are no loops, and nothing outside the folder is sent to a model.
            if entry.is_symlink():
                target = Path(os.path.realpath(entry))
                if not os.path.exists(target):  # noqa: PTH110 (Path's raises for a folder that is closed to us)
                    yield name, "It is a broken link."
                elif not target.is_relative_to(root) or any(map(is_hidden, target.relative_to(root).parts)):
                    yield name, "It is a link that leads out of the folder. To have it read, give it by its name."
            elif entry.is_dir():
                waiting.append(f"{name}/")
            elif not entry.is_file():
                yield name, "It is not an ordinary file."
            else:
                yield name, "It is a database. Export its tables as CSV." if name.lower().endswith(_DATABASES) else ""
