"""What a set of saved runs cost: as objects, JSON and text."""

import shlex
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from pactgraph.archive.reading import Paths, SavedRuns
from pactgraph.base.amounts import money, percent
from pactgraph.base.notebook import notebook_html
from pactgraph.base.text import aligned, counted, printable
from pactgraph.models.prices.parsing import Pricing
from pactgraph.models.prices.price_list import PriceList
from pactgraph.spend.period import Moment, period
from pactgraph.spend.questions import Question, questions_in
from pactgraph.spend.savings import Saving, Savings
from pactgraph.spend.totals import GROUPS, UNTAGGED, Breakdown, Total, costliest_first

FORMAT = "pactgraph.spend"
VERSION = 1

_ROWS = 10
_DAYS = 31
_SAVINGS = 5
_NAME_CHARS = 60


class Spend:
    """What saved runs cost, by day, team, tag, model, agent and source. Print it, or give it to `write_report`.

    Args:
        paths: Saved runs, and folders of them at any depth.
        since: The first day or moment that counts, as a date or as on the command line.
        until: The last one.
        prices: `Prices` for all models, or a mapping from model names to them, in place of what the runs recorded.
        currency: What `prices` are in. Recorded and published prices are used only with dollars.

    Attributes:
        runs: How many there were. Each question of a thread is one.
        cost: What they cost, or None if a model's price is unknown.
        days: Like `teams`, `tags`, `models`, `agents` and `sources`, a list of totals. Each has a `name`, `runs`,
            `tokens` and `cost`, and a source has a `kind`. Days are in order, and the others costliest first.
        savings: What would save most, each with a `finding`, its `tokens` and `cost`, and the `setting` to change.
        skipped: The files that are not saved runs, each with its `file` and `cause`.

    Example:
        >>> from pactgraph import Agent, Prices, Run, ScriptedModel, Spend, pipeline
        >>> team = pipeline([Agent("solver")], model=ScriptedModel("Final Answer: 391"), protocol="full")
        >>> Run.of(team.invoke({"question": "What is 17 * 23?"})).save("run.json")
        >>> spend = Spend("run.json", prices=Prices(input=0, output=1_000_000))
        >>> spend.runs, spend.cost, spend.sources[0].kind
        (1, 3.0, 'output')
    """

    def __init__(
        self,
        paths: Paths,
        *,
        since: Moment = None,
        until: Moment = None,
        prices: Pricing | None = None,
        currency: str = "$",
    ) -> None:
        self.since, self.until = period(since, until)
        self.currency, price_list = currency, PriceList(prices, currency)
        saved, totals, savings = SavedRuns(paths), Breakdown(), Savings(price_list)
        for question, time in self._within_the_period(saved):
            paid = [
                (t, each, price_list.cost(each, time)) for t in question.turns for each in t.charges if each.usage.calls
            ]
            totals.add(question, time, [(charge, cost) for _, charge, cost in paid])
            for turn, charge, cost in paid:
                savings.add(question.run.team or "(unnamed)", time, turn, charge, cost)
        self._totals, self._paths, self.skipped = totals, saved.paths, saved.skipped
        self.runs, self.cost = totals.whole.runs, totals.whole.cost
        self.days = [total for _, total in sorted(totals.groups["days"].items())]
        self.teams, self.tags, self.models, self.agents = (
            costliest_first(totals.groups[group].values()) for group in GROUPS[1:]
        )
        self.sources = costliest_first(totals.sources.values())
        self.savings = savings.ranked()

    def _within_the_period(self, saved: SavedRuns) -> Iterator[tuple[Question, datetime]]:
        for question in questions_in(saved):
            time = question.run.time
            if time and (self.since or time) <= time <= (self.until or time):
                yield question, time.astimezone()

    def to_json(self) -> dict[str, Any]:
        """What `pactgraph spend --json` prints."""
        whole = self._totals.whole.to_json()
        del whole["name"]
        return {
            "format": FORMAT,
            "version": VERSION,
            "currency": self.currency,
            "since": self.since and self.since.isoformat(),
            "until": self.until and self.until.isoformat(),
            **whole,
            "failed_runs": self._totals.failed.runs,
            "unpriced_models": [model.name for model in self.models if model.unpriced_tokens],
            **{group: [total.to_json() for total in getattr(self, group)] for group in (*GROUPS, "sources")},
            "savings": [saving.model_dump() for saving in self.savings],
            "skipped": [each.model_dump() for each in self.skipped],
        }

    def __str__(self) -> str:
        blocks = ["\n".join([headline(self), *cautions(self)])]
        for title, totals in sections(self).items():
            shown = totals[-_DAYS:] if title == "Day" else totals[:_ROWS]
            rows = [[_cut(total.label), *cells(self, total)] for total in shown]
            more = f"\nAnd {len(totals) - len(shown):,} more, which --json lists." if len(shown) < len(totals) else ""
            blocks.append(aligned([[title, *HEADINGS], *rows]) + more)
        advice = [
            f"{n}. {_line(saving.team)}: {_line(saving.finding)}\n   {worth(self, saving)}. {_line(saving.setting)}"
            for n, saving in enumerate(self.savings[:_SAVINGS], 1)
        ]
        blocks += ["\n".join(["What would save most:", *advice])] if advice else []
        return printable("\n\n".join(blocks))

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        return notebook_html("spend:spend_html", self)


HEADINGS = ("Runs", "Tokens", "Cost", "Share")


def headline(spend: Spend) -> str:
    whole, days = spend._totals.whole, [day.name for day in spend.days]
    when = "" if not days else f" on {days[0]}" if len(days) == 1 else f" from {days[0]} to {days[-1]}"
    skipped = f" Skipped: {counted(len(spend.skipped), 'file')}." if spend.skipped else ""
    if not days:
        return f"No run is within that period.{skipped}"
    spent = f"{counted(whole.tokens, 'token')}, cost {whole.show(spend.currency)}"
    return f"{counted(whole.runs, 'run')}{when}: {spent}.{skipped}"


def cautions(spend: Spend) -> Iterator[str]:
    if (failed := spend._totals.failed).tokens or failed.runs:
        yield f"Failed runs took {counted(failed.tokens, 'token')} of that, and cost {failed.show(spend.currency)}."
    for model in [model for model in spend.models if model.unpriced_tokens][:_ROWS]:
        name = _line(model.name)
        unpriced = counted(model.unpriced_tokens, "token")
        yield f"No price is known for {unpriced} on {name}. Add --prices {shlex.quote(f'{name}:input=N,output=N')}."


def sections(spend: Spend) -> dict[str, list[Total]]:
    """The tables that have anything to say, by the heading of their first column."""
    tags = spend.tags if any(tag.name != UNTAGGED for tag in spend.tags) else []
    found = {"Day": spend.days, "Team": spend.teams, "Tag": tags, "Model": spend.models, "Agent": spend.agents}
    return {title: totals for title, totals in {**found, "Source": spend.sources}.items() if totals}


def cells(spend: Spend, total: Total) -> list[str]:
    """Its share is of the cost, or of the tokens if any price is unknown."""
    whole = spend._totals.whole
    share = percent(total.known_cost, whole.known_cost) if whole.cost else percent(total.tokens, whole.tokens)
    return [f"{total.runs:,}", f"{total.tokens:,}", total.show(spend.currency), share]


def worth(spend: Spend, saving: Saving) -> str:
    tokens = counted(saving.tokens, "token")
    if saving.cost is None:
        return f"Up to {tokens}, at an unknown price"
    share = f", {percent(saving.cost, spend.cost)} of the cost" if spend.cost else ""
    return f"Up to {money(saving.cost, spend.currency)} ({tokens}{share})"


def _line(text: str) -> str:
    return " ".join(text.split())


def _cut(name: str) -> str:
    name = _line(printable(name))
    return name if len(name) <= _NAME_CHARS else f"{name[: _NAME_CHARS // 2]}…{name[1 - _NAME_CHARS // 2 :]}"
