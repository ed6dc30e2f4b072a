"""The files of a SQLite database that this process has open, such as the run's own checkpoint.

They must never be opened a second time. Closing a file drops every POSIX lock that the process holds on it, which
would let another process take a running thread, or damage the database.
"""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

_COMPANION = re.compile(r"-(shm|wal|locks?)\Z")


def is_open_database(folder: Path, name: str, exists: Callable[[str], bool]) -> bool:
    """`exists` tells whether the folder has a name. Checkpoints are in WAL mode, so an open one has its `-shm`."""
    database = _COMPANION.sub("", name)
    if not exists(f"{database}-shm"):
        return False
    with suppress(OSError):
        wanted = (folder / database).stat()
        for descriptor in Path("/dev/fd").iterdir():
            with suppress(OSError):
                if os.path.samestat(os.fstat(int(descriptor.name)), wanted):
                    return True
    return False
