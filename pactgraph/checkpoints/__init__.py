"""Where `pactgraph run` keeps its threads: LangGraph's own checkpointers, each held by one process at a time."""

import re
from pathlib import Path

from pactgraph.checkpoints.sqlite import Sqlite
from pactgraph.checkpoints.store import Store
from pactgraph.errors import InputError, missing_extra

_SCHEME = re.compile(r"([A-Za-z][\w+.-]+):/")
_KEYWORDS = re.compile(r"(?:^|\s)(?:host|dbname|user|password)\s*=")
_FORMS = "--checkpoint takes the path of a SQLite file, or a URL such as postgresql://HOST/DATABASE"


def store_at(location: str) -> Store:
    """The store that `--checkpoint` names, not yet opened. No error quotes a URL, which may hold a password."""
    location = location.removeprefix("sqlite:///")
    scheme = _SCHEME.match(location.strip())
    if scheme and scheme[1].lower().partition("+")[0] in ("postgres", "postgresql"):
        try:
            from pactgraph.checkpoints.postgres import Postgres
        except ImportError:
            raise missing_extra("A Postgres checkpoint", "postgres") from None
        return Postgres("postgresql://" + location.strip()[scheme.end() :].removeprefix("/"))
    if scheme:
        raise InputError(f"{_FORMS}, not one that starts with {scheme[1]}.")
    if location.strip() in ("", ":memory:") or _KEYWORDS.search(location) or re.search(r":[^/\\]*@", location):
        raise InputError(f"{_FORMS}.")
    return Sqlite(Path(location).expanduser())
