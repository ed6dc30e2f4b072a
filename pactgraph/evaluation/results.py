"""An eval's results: as objects, JSON, CSV and text."""

import csv
import io
import os
import re
from functools import cached_property
from pathlib import Path
from typing import Any

from pactgraph.base.notebook import notebook_html
from pactgraph.base.text import counted, printable, well_formed
from pactgraph.evaluation import wording
from pactgraph.evaluation.comparison import TeamSummary, summaries
from pactgraph.evaluation.folder import EvalIndex
from pactgraph.evaluation.published import Published, published
from pactgraph.evaluation.row import Row

FORMAT = "pactgraph.eval"
VERSION = 1


class Results:
    """What `evaluate` returns. Print it for a table, or open a saved one with `Results.load`.

    Attributes:
        folder: Where the runs are saved.
        settings: What all runs share: the data set, the model and the prompts' version.
        rows: Every run that ended, with its answer, score and usage.

    Example:
        >>> from pathlib import Path
        >>> from pactgraph import ScriptedModel, evaluate
        >>> _ = Path("capitals.csv").write_text("question,answer\\nCapital of Norway?,Oslo\\nCapital of Peru?,Lima\\n")
        >>> model = ScriptedModel("Final Answer: Oslo")
        >>> _ = evaluate("qa", "solo", data="capitals.csv", model=model, out="out", progress=False)
        >>> [(row.gold, row.answer, row.score) for row in Results.load("out").rows]
        [('Oslo', 'Oslo', 1.0), ('Lima', 'Oslo', 0.0)]
    """

    def __init__(self, folder: Path, index: EvalIndex) -> None:
        self.folder, self._index = folder, index
        self.settings = index.settings
        self.rows = list(index.records(folder).values())

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> "Results":
        """Open the folder of an eval, finished or not."""
        return cls(Path(folder), EvalIndex.read(Path(folder)))

    @cached_property
    def teams(self) -> list[TeamSummary]:
        """Each team's figures, in the order in which the teams were given."""
        return summaries(list(self._index.teams), self.rows, len(self._index.items) * self._index.seeds)

    @cached_property
    def paper(self) -> Published | None:
        """For one of the paper's studies: its figures for these teams, and where this eval departs from it."""
        return published(self._index)

    @property
    def metric(self) -> str:
        name = str(self.settings.get("metric") or "score")
        return name[0].upper() + name[1:]

    @property
    def title(self) -> str:
        size = f"{counted(len(self._index.items), 'item')}, {counted(self._index.seeds, 'seed')}"
        models = ", ".join(dict.fromkeys(model for row in self.rows for model in row.models))
        return f"{self.settings.get('dataset')}: {size}, {models or self.settings.get('model')}"

    def path(self, row: Row) -> Path:
        """The file with a row's run and raw generations. `Run.load` opens it."""
        return self.folder / self._index.file((row.team, row.item, row.seed))

    def to_json(self) -> dict[str, Any]:
        """What `pactgraph eval --json` prints."""
        return {
            "format": FORMAT,
            "version": VERSION,
            "folder": str(self.folder),
            "settings": self.settings,
            "items": len(self._index.items),
            "seeds": self._index.seeds,
            "teams": [team.model_dump(mode="json") for team in self.teams],
            "paper": self.paper and self.paper.model_dump(mode="json"),
        }

    def to_csv(self) -> str:
        """A line for each team, as in the folder's `summary.csv`."""
        rows = [_flat(team.model_dump()) for team in self.teams]
        text = io.StringIO()
        writer = csv.DictWriter(text, list({name: None for row in rows for name in row}), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
        return text.getvalue()

    def __str__(self) -> str:
        blocks = [
            f"{self.title}. Tokens and calls are per item.",
            wording.aligned(wording.cells(self.teams, self.metric)),
            *("\n  ".join([f"{heading}:", *lines]) for heading, lines in wording.differences(self.teams, self.metric)),
            "\n".join(wording.cautions(self.teams, self.rows)),
        ]
        if paper := self.paper:
            blocks += [f"{paper.heading}:", wording.aligned(paper.cells(self.teams))] if paper.figures else []
            blocks.append("\n- ".join(["Where this eval departs from the paper:", *paper.departures]))
        return printable("\n\n".join(filter(None, blocks)))

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        return notebook_html("results:results_html", self)


def _flat(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in values.items():
        if isinstance(value, tuple):
            value = {"low": value[0], "high": value[1]}
        if isinstance(value, dict):
            flat |= _flat(value, f"{prefix}{name}_")
        elif value is not None:
            flat[prefix + name] = _inert(value) if isinstance(value, str) else round(value, 6)
    return flat


def _inert(text: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, and some split cells at semicolons and tabs too."""
    return re.sub(r'(^|[;\t\n])(?=[\s"]*[-=+@＝＋－＠])', r"\1'", printable(well_formed(text)))
