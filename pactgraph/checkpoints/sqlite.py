"""Threads in a SQLite file, or in memory until a paused run needs one."""

import hashlib
import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver

from pactgraph.base.files import check_writable
from pactgraph.checkpoints.store import InlineAsync, in_use, unusable
from pactgraph.errors import InputError, PactError

_HEADER = b"SQLite format 3\0"
_BUSY_SECONDS = 30


class _SqliteSaver(InlineAsync, SqliteSaver):
    pass


class Sqlite:
    has_password = False

    def __init__(self, path: Path) -> None:
        self.path, self.name = path, str(path)

    @contextmanager
    def open(self, thread: str, *, create: bool) -> Iterator[SqliteSaver]:
        check_writable(self.path)
        if not (create or self.path.exists()):
            raise InputError(f"There is no checkpoint {self.name}. Check the path, or give a question to start a run.")
        self._check_header()
        with self._explained():
            # An absolute path is never taken for one of SQLite's special names.
            connection = sqlite3.connect(self.path.resolve(), timeout=_BUSY_SECONDS, check_same_thread=False)
            with closing(connection):
                self._check_tables(connection)
                with self._lock(thread):
                    saver = _SqliteSaver(connection)
                    saver.explained = self._explained
                    saver.setup()
                    yield saver

    def _check_header(self) -> None:
        if not self.path.exists():
            return
        # SQLite takes a very short file for an empty database, and would write over it.
        if self.path.is_file():
            with self.path.open("rb") as file:
                if file.read(len(_HEADER)) in (b"", _HEADER):
                    return
        raise self._foreign("it is not a SQLite database")

    def _check_tables(self, connection: sqlite3.Connection) -> None:
        tables = connection.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]
        columns = {row[1] for row in connection.execute("PRAGMA table_info(checkpoints)")}
        if tables and not {"thread_id", "checkpoint_ns", "checkpoint"} <= columns:
            raise self._foreign("it is a database of something else")

    def _foreign(self, why: str) -> InputError:
        return InputError(f"{self.name} is not a checkpoint: {why}. It was left as it is. Name another file.")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
                damaged = f"The checkpoint {self.name} is damaged ({error}). Restore it, or name another file."
                raise InputError(damaged) from None
            raise unusable(self.name, str(error)) from None

    def _lock(self, thread: str) -> AbstractContextManager[object]:
        """Each thread has a lock file of its own, so that other threads run meanwhile."""
        folder = Path(f"{self.path.resolve()}-locks")
        try:
            return FileLock(folder / hashlib.sha256(thread.encode()).hexdigest()[:16], blocking=False).acquire()
        except Timeout:
            raise in_use(thread, self.name) from None
        except OSError as error:
            raise InputError(f"Cannot write {folder}: {error.strerror}.") from None


class Memory:
    """For a run without `--checkpoint`, which may still pause."""

    name = ""
    has_password = False

    @contextmanager
    def open(self, thread: str, *, create: bool) -> Iterator[SqliteSaver]:
        self._serde = _InMemorySerializer()
        with closing(sqlite3.connect(":memory:", check_same_thread=False)) as self._connection:
            yield _SqliteSaver(self._connection, serde=self._serde)

    def keep(self) -> Sqlite:
        """Copy it to a temporary file that only this user can read."""
        if self._serde.held:
            raise PactError(
                "The run paused, and its state holds an object that no checkpoint can store. "
                "Run it in a terminal, to reply at once."
            )
        descriptor, name = tempfile.mkstemp(".sqlite", "pactgraph-")
        os.close(descriptor)
        with closing(sqlite3.connect(name)) as copy:
            self._connection.backup(copy)
        return Sqlite(Path(name))


class _InMemorySerializer(JsonPlusSerializer):
    """Keeps as it is what cannot be serialized: a team that was given no checkpoint may have anything in its state."""

    def __init__(self) -> None:
        super().__init__()
        self.held: list[Any] = []

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        try:
            return super().dumps_typed(obj)
        except TypeError:
            self.held.append(obj)
            return "held", b"%d" % (len(self.held) - 1)

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        return self.held[int(data[1])] if data[0] == "held" else super().loads_typed(data)
