"""An eval's results: as objects, JSON, CSV and text."""

import csv
import io
import os
import re
from functools import cached_property
from pathlib import Path
from typing import Any

from pactgraph.base.notebook import notebook_html
from pactgraph.base.text import aligned, counted, printable, well_formed
from pactgraph.evaluation import wording
from pactgraph.evaluation.comparison import TeamSummary, summaries
from pactgraph.evaluation.folder import OWN, EvalIndex, RunKey
from pactgraph.evaluation.published import Published, published
from pactgraph.evaluation.row import Grade, Row
from pactgraph.ledger import Charge, Usage, total_cost
from pactgraph.models.prices.parsing import Pricing
from pactgraph.models.prices.price_list import PUBLISHED, PriceList, billed
from pactgraph.models.prices.table import HostedModel, Terms
from pactgraph.run import Run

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

    def __init__(self, folder: Path, index: EvalIndex, prices: PriceList = PUBLISHED) -> None:
        self.folder, self._index, self._prices = folder, index, prices
        self.settings = index.settings
        graded = (self._graded(key, self._priced(row)) for key, row in index.records(folder).items())
        self.rows = [row for row in graded if row.finished or row.error]

    def _priced(self, row: Row) -> Row:
        """The row has what its calls cost when they were made. Any other price needs the calls themselves."""
        prices = self._prices
        known = [model for model in row.models if prices.prices_for(HostedModel(model), Terms())]
        if prices.in_dollars and not any(map(prices.given_for, row.models)) and (row.usage.bill or not known):
            return row
        charges = (charge for turn in Run.load(self.path(row)).channel.turns for charge in turn.charges)
        return row.model_copy(update={"usage": billed(row.usage, total_cost([*map(prices.cost, charges)]))})

    def _graded(self, key: RunKey, row: Row) -> Row:
        """With the scores of the judge and the user's scorers. It has neither score nor error while one is missing."""
        if not (self._index.scorers and row.answered):
            return row
        grades = {
            name: Grade(score=row.score)
            if place == OWN
            else self._index.grade(self.folder, name, key) or Grade(score=None)
            for name, place in self._index.scorers.items()
        }
        scores = {name: grade.score for name, grade in grades.items() if grade.score is not None}
        update: dict[str, Any] = {
            "score": next(iter(scores.values())) if len(scores) == len(grades) else None,
            "scores": scores,
            "error": next((grade.error for grade in grades.values() if grade.error), ""),
        }
        if judged := next((grade for grade in grades.values() if grade.model), None):
            cost = self._prices.cost(Charge(agent="judge", model=judged.model, usage=judged.usage))
            update |= {"reason": judged.reason, "judge_usage": billed(judged.usage, cost)}
        return row.model_copy(update=update)

    @classmethod
    def load(cls, folder: str | os.PathLike[str], *, prices: Pricing | None = None) -> "Results":
        """Open the folder of an eval, finished or not. `prices` take the place of those that it was run at."""
        return cls(Path(folder), EvalIndex.read(Path(folder)), PriceList(prices))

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
        name = str(next(iter(self._index.scorers), self.settings.get("metric")) or "score")
        return name[0].upper() + name[1:]

    @property
    def judge_usage(self) -> Usage:
        """What the judge took, which is in no team's figures."""
        return sum((row.judge_usage for row in self.rows), Usage())

    @property
    def currency(self) -> str:
        return self._prices.currency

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
            "metric": self.metric,
            "currency": self.currency,
            "judge": {**usage.model_dump(exclude={"bill"}), "cost": usage.cost}
            if (usage := self.judge_usage).calls
            else None,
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
            f"{self.title}. Tokens, calls and cost are per item.",
            aligned(wording.cells(self.teams, self.metric, self.currency)),
            *("\n  ".join([f"{heading}:", *lines]) for heading, lines in wording.differences(self.teams, self.metric)),
            "\n".join(
                [
                    *wording.money_notes(self.teams, self.judge_usage, self.currency),
                    *wording.cautions(self.teams, self.rows),
                ]
            ),
        ]
        if paper := self.paper:
            blocks += [f"{paper.heading}:", aligned(paper.cells(self.teams))] if paper.figures else []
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
            digits = 10 if "cost" in prefix + name else 6
            flat[_inert(prefix + name)] = _inert(value) if isinstance(value, str) else round(value, digits)
    return flat


def _inert(text: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, and some split cells at semicolons and tabs too."""
    return re.sub(r'(^|[;\t\n])(?=[\s"]*[-=+@＝＋－＠])', r"\1'", printable(well_formed(text)))
