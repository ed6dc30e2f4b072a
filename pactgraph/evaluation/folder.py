"""An eval's folder: an index, and one file for each run, named after everything that the run depends on."""

import json
import logging
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import product
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, ValidationError

from pactgraph.base.files import read_bytes, write_text
from pactgraph.base.record import Record, check_version
from pactgraph.errors import InputError
from pactgraph.evaluation.row import Row
from pactgraph.run import MAX_BYTES, Run

FORMAT = "pactgraph.results"
VERSION = 1
INDEX = "results.json"
SUMMARY = "summary.csv"

logger = logging.getLogger("pactgraph")

Key = Annotated[str, Field(pattern=r"^[a-z0-9_-]+$")]
RunKey = tuple[str, str, int]
"""A team's name, an item's id and a seed."""


class Index(Record):
    """Which runs make up the results."""

    settings: dict[str, Any]
    """What all of them share: the data set, the model and the prompts' version."""
    teams: dict[str, Key]
    """From each team's name to its folder. The first is the one that the others are compared with."""
    items: dict[str, Key]
    """From each item's id to the digest of its content."""
    seeds: int = Field(ge=1)
    specs: dict[str, str] = Field(default_factory=dict)
    """Each team's spec, by which the paper's figures for it are found. Kept only for the paper's studies."""

    def places(self) -> Iterator[RunKey]:
        """Item by item, so that an eval that is stopped has pairs to compare."""
        return ((team, item, seed) for seed, item, team in product(range(self.seeds), self.items, self.teams))

    def file(self, place: RunKey) -> Path:
        team, item, seed = place
        return Path("runs", self.teams[team], f"{self.items[item]}-{seed}.json")


def team_folder(name: str, key: str) -> str:
    return f"{'-'.join(re.findall(r'[a-z0-9_]+', name.lower()))[:40] or 'team'}-{key}"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """SQLite's lock, because it works on every system and ends with its process, even one that is killed."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = sqlite3.connect(folder / ".lock", timeout=0, isolation_level=None)
    except (OSError, sqlite3.Error) as error:
        cause = getattr(error, "strerror", error)
        raise InputError(f"Cannot keep results in {folder}: {cause}. Name a folder that can be written.") from None
    with closing(lock):
        try:
            lock.execute("PRAGMA journal_mode = OFF")
            lock.execute("BEGIN EXCLUSIVE")
        except sqlite3.Error as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise InputError(f"Cannot lock {folder}: {error}. Choose another folder.") from None
            raise InputError(f"Another eval is running in {folder}. Wait for it, or choose another folder.") from None
        yield


def read_index(folder: Path) -> Index:
    path = folder / INDEX
    if not path.is_file():
        raise InputError(f"The folder {folder} holds no results. Make them with `pactgraph eval ... --out {folder}`.")
    data = read_object(path)
    if data.pop("format", None) != FORMAT:
        raise InputError(f"{path} is not the index of an eval's results. Choose another folder.")
    check_version(data.pop("version", None), VERSION, str(path))
    try:
        return Index.model_validate(data)
    except ValidationError as error:
        raise InputError(f"{path} is damaged: {error.errors()[0]['loc'][0]!r} is wrong.") from None


def enter(folder: Path, wanted: Index) -> Index:
    """Add an eval to the folder's index, and return the index. It refuses results from other settings."""
    index = wanted
    if (folder / INDEX).exists():
        index = _merged(folder, read_index(folder), wanted)
    elif (folder / SUMMARY).exists():
        raise InputError(f"An eval would overwrite {folder / SUMMARY}. Choose another folder.")
    stored = index.model_dump(exclude_defaults=True)
    write_text(folder / INDEX, json.dumps({"format": FORMAT, "version": VERSION, **stored}, indent=1))
    # It is written again at the end, and would be out of date if this eval never got there.
    (folder / SUMMARY).unlink(missing_ok=True)
    return index


def _merged(folder: Path, old: Index, new: Index) -> Index:
    if old.settings != new.settings:
        if not any(row.finished for row in read_rows(folder, old).values()):
            return new
        # The study first: the settings that differ with it follow from it.
        names = ("paper", *new.settings, *old.settings)
        name = next(name for name in names if old.settings.get(name) != new.settings.get(name))
        raise InputError(
            f"{folder} holds results from other settings: {name} was {old.settings.get(name)!r}, and is now "
            f"{new.settings.get(name)!r}. Choose another folder, or go back to those settings."
        )
    for name, key in new.teams.items():
        if old.teams.get(name, key) != key:
            logger.warning("The team %s has changed. Its earlier runs are set aside, and it starts again.", name)
    return Index(
        settings=new.settings,
        teams=new.teams | {name: key for name, key in old.teams.items() if name not in new.teams},
        # Not their union: items that are no longer in the data must drop out.
        items=old.items if new.items.items() <= old.items.items() else new.items,
        seeds=max(old.seeds, new.seeds),
        specs=old.specs | new.specs,
    )


def save(path: Path, row: Row, run: Run, generations: list[dict[str, Any]]) -> None:
    """The file is a saved run with two more keys, so whatever opens a run opens it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    result = {"version": VERSION, **row.model_dump(mode="json")}
    write_text(path, json.dumps({**run.to_json(), "result": result, "generations": generations}, default=str) + "\n")


def read_rows(folder: Path, index: Index) -> dict[RunKey, Row]:
    """The runs that have ended. A damaged file counts as a run that has not."""
    rows = {}
    for place in index.places():
        path = folder / index.file(place)
        if path.is_file():
            result = read_object(path).get("result")
            if isinstance(result, dict):
                check_version(result.pop("version", None), VERSION, str(path))
            try:
                rows[place] = Row.model_validate(result)
            except ValidationError:
                logger.warning("%s is damaged, so it counts as not yet run.", path)
    return rows


def read_object(path: Path) -> dict[str, Any]:
    saved = read_bytes(path, "the results file", MAX_BYTES)
    try:
        data = json.loads(saved)
    except (ValueError, RecursionError):
        return {}
    return data if isinstance(data, dict) else {}
