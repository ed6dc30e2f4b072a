"""Threads in Postgres. The URL's password goes to the driver and nowhere else."""

import hashlib
import re
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import psycopg
from langgraph.checkpoint.postgres import PostgresSaver
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import dict_row

from pactgraph.base.secrets import is_secret_name
from pactgraph.checkpoints.store import InlineAsync, in_use, unusable
from pactgraph.errors import InputError, PactError

_URL = re.compile(r"postgresql://(?:(?P<user>[^:@/]*)(?::[^@/]*)?@)?(?P<place>[^@?]*)(?:\?(?P<query>[^@]*))?")
_SETTINGS = {"connect_timeout": "10", "keepalives_idle": "30", "application_name": "pactgraph"}
_RELEASE_SECONDS = 1
"""How long the server may take to notice that the last holder of a lock was killed."""
_SETUP_SECONDS = 60


class _PostgresSaver(InlineAsync, PostgresSaver):
    pass


class Postgres:
    def __init__(self, url: str) -> None:
        parts = _URL.fullmatch(url)
        try:
            settings = conninfo_to_dict(url) if parts else {}
        except (psycopg.Error, UnicodeError):
            parts = None
        # A mistyped URL can leave its password in any part, so none of it is quoted.
        if not parts or not re.fullmatch(r"[\d,]*", str(settings.get("port", ""))):
            raise InputError(
                "The Postgres URL cannot be read. Write postgresql://HOST:PORT/DATABASE?user=NAME, and put the "
                "password in $PGPASSWORD. In a URL, its @, /, % and spaces must be written %40, %2F, %25 and %20."
            )
        self._settings: dict[str, Any] = {**_SETTINGS, **settings}
        options = [option for option in (parts["query"] or "").split("&") if option]
        query = "&".join(option for option in options if not _is_secret(option))
        user = f"{parts['user']}@" if parts["user"] else ""
        self.name = f"postgresql://{user}{parts['place']}{'?' if query else ''}{query}"
        self.has_password = "password" in settings

    @contextmanager
    def open(self, thread: str, *, create: bool) -> Iterator[PostgresSaver]:
        try:
            connection = psycopg.connect(autocommit=True, prepare_threshold=0, row_factory=dict_row, **self._settings)
        except psycopg.Error as error:
            raise PactError(
                f"Cannot connect to {self.name}: {_cause(error)}. Check the URL and password, and that it is up."
            ) from None
        with closing(connection), self._explained():
            saver = _PostgresSaver(connection)
            saver.explained = self._explained
            # On the checkpointer's own connection: a process that has lost the lock can no longer write.
            if not _lock(connection, f"thread {thread}", _RELEASE_SECONDS):
                raise in_use(thread, self.name)
            _set_up(connection, saver)
            yield saver

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            raise unusable(self.name, _cause(error)) from None


def _is_secret(option: str) -> bool:
    return any(map(is_secret_name, conninfo_to_dict(f"postgresql://?{option}")))


def _cause(error: psycopg.Error) -> str:
    return " ".join(str(error).partition("\n")[0].removeprefix("connection failed:").split()).rstrip(".")


def _set_up(connection: psycopg.Connection[Any], saver: PostgresSaver) -> None:
    """Make the tables, one process at a time. Once they are there, a role needs no right to create any."""
    try:
        made = connection.execute("SELECT max(v) AS v FROM checkpoint_migrations").fetchall()[0]["v"]
    except psycopg.errors.UndefinedTable:
        made = None
    if made is None or made < len(saver.MIGRATIONS) - 1:
        _lock(connection, "setup", _SETUP_SECONDS)
        saver.setup()
        connection.execute("SELECT pg_advisory_unlock(%s)", (_key("setup"),))


def _lock(connection: psycopg.Connection[Any], name: str, patience: float) -> bool:
    # Polled: a session that waits in the server would deadlock with the set-up's CREATE INDEX CONCURRENTLY.
    deadline = time.monotonic() + patience
    while not connection.execute("SELECT pg_try_advisory_lock(%s) AS got", (_key(name),)).fetchall()[0]["got"]:
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True


def _key(name: str) -> int:
    return int.from_bytes(hashlib.sha256(f"pactgraph {name}".encode()).digest()[:8], signed=True)
