"""What an eval keeps in its folder: a file for each team, item and seed, and a summary."""

import logging
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any, Self

from pydantic import Field

from pactgraph.errors import InputError
from pactgraph.evaluation.row import Grade, Row
from pactgraph.evaluation.store import FolderIndex, Key, read_record

INDEX = "results.json"
SUMMARY = "summary.csv"
OWN = "own"
"""In place of a folder of grades: the score that each run was saved with."""

logger = logging.getLogger("pactgraph")

RunKey = tuple[str, str, int]
"""A team's name, an item's id and a seed."""


class EvalIndex(FolderIndex[RunKey, Row]):
    FILE, FORMAT, RECORD = INDEX, "pactgraph.results", Row
    COMMAND, HOLDS, TITLE = "eval", "results", "an eval's results"

    teams: dict[str, Key]
    """From each team's name to its folder. The first is the one that the others are compared with."""
    items: dict[str, Key]
    """From each item's id to the digest of its content."""
    seeds: int = Field(ge=1)
    specs: dict[str, str] = Field(default_factory=dict)
    """Each team's spec, by which the paper's figures for it are found. Kept only for the paper's studies."""
    scorers: dict[str, Key] = Field(default_factory=dict)
    """From each scorer's name to the folder of its grades, the main one first. Empty if there is only `OWN`."""

    def jobs(self) -> Iterator[RunKey]:
        """Item by item, so that an eval that is stopped has pairs to compare."""
        return ((team, item, seed) for seed, item, team in product(range(self.seeds), self.items, self.teams))

    def file(self, job: RunKey) -> Path:
        team, item, seed = job
        return Path("runs", self.teams[team], f"{self.items[item]}-{seed}.json")

    def grade_file(self, scorer: str, job: RunKey) -> Path:
        return Path("grades", self.scorers[scorer], *self.file(job).parts[1:])

    def grade(self, folder: Path, scorer: str, job: RunKey) -> Grade | None:
        path = folder / self.grade_file(scorer, job)
        return read_record(path, Grade, lambda saved: {key: saved[key] for key in saved.keys() - {"format"}})

    def enter(self, folder: Path) -> Self:
        if (folder / SUMMARY).exists() and not (folder / INDEX).exists():
            raise InputError(f"An eval would overwrite {folder / SUMMARY}. Choose another folder.")
        whole = super().enter(folder)
        # It is written again at the end, and would be out of date if this eval never got there.
        (folder / SUMMARY).unlink(missing_ok=True)
        return whole

    def _record_in(self, saved: dict[str, Any]) -> Any:
        return saved.get("result")

    def _paid_for(self, record: Row) -> bool:
        return record.answered

    def _after(self, old: Self, folder: Path) -> Self:
        for name, key in self.teams.items():
            if old.teams.get(name, key) != key:
                logger.warning("The team %s has changed. Its earlier runs are set aside, and it starts again.", name)
        return type(self)(
            settings=self.settings,
            teams=self.teams | {name: key for name, key in old.teams.items() if name not in self.teams},
            # Not their union: items that are no longer in the data must drop out.
            items=old.items if self.items.items() <= old.items.items() else self.items,
            seeds=max(old.seeds, self.seeds),
            specs=old.specs | self.specs,
            scorers=self.scorers,
        )
