"""Add saved runs up by day, team, tag, model, agent and source."""

import heapq
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from pactgraph.base.text import well_formed
from pactgraph.ledger import Charge, Cost, SourceKind, SourceTally, cost_in_words, tally_sources
from pactgraph.spend.questions import Question

GROUPS = ("days", "teams", "tags", "models", "agents")
UNTAGGED = "(no tag)"

_RUNS_BEHIND = 5
_COSTLIEST = 20
_QUESTION_CHARS = 200
_COUNTS = ("calls", "input_tokens", "cached_tokens", "cache_write_tokens", "output_tokens")

SourceKey = tuple[SourceKind, str]


@dataclass(frozen=True, slots=True)
class RunSummary:
    """What is kept of a run that is among the most expensive, of all or for some source."""

    number: int
    file: str
    time: datetime
    team: str
    question: str
    stop: str
    total: "Total"
    sources: tuple[tuple[SourceKey, SourceTally], ...]
    """Its largest."""


@dataclass(slots=True)
class Total:
    """The runs of one day, team, tag, model, agent or source, or all of them."""

    name: str = ""
    kind: SourceKind | None = None
    """Only a source has one."""
    runs: int = 0
    tokens: int = 0
    known_cost: float = 0.0
    """Of the tokens that have a price."""
    unpriced_tokens: int = 0
    counts: dict[str, int] = field(default_factory=lambda: defaultdict(int))
    """The calls and the kinds of token. For a tool, the tokens of its schema."""
    costliest: list[tuple[float, int, int, RunSummary]] = field(default_factory=list, repr=False)
    """A heap of the runs that spent most here, each after what it spent in money and in tokens."""

    @property
    def cost(self) -> float | None:
        """None if the price of any of its tokens is unknown."""
        return None if self.unpriced_tokens else self.known_cost

    @property
    def label(self) -> str:
        return ": ".join(filter(None, [self.kind, self.name]))

    def show(self, currency: str) -> str:
        return cost_in_words(self.known_cost, bool(self.unpriced_tokens), currency)

    def runs_behind(self) -> list[tuple[RunSummary, float, int]]:
        return [(run, cost, tokens) for cost, tokens, _, run in sorted(self.costliest, reverse=True)]

    def to_json(self) -> dict[str, Any]:
        figures = {name: getattr(self, name) for name in ("runs", "tokens", "cost", "known_cost", "unpriced_tokens")}
        behind = {"costliest_runs": [run.file for run, _, _ in self.runs_behind()]} if self.costliest else {}
        return {**({"kind": self.kind} if self.kind else {}), "name": self.name, **figures, **self.counts, **behind}

    def add(self, charge: Charge, cost: Cost) -> None:
        self.tokens += charge.usage.total_tokens
        self.known_cost += cost.priced
        self.unpriced_tokens += cost.unpriced_tokens
        for name in _COUNTS:
            self.counts[name] += getattr(charge.usage, name)

    def include(self, run: "Total") -> None:
        self.runs += run.runs
        self.tokens += run.tokens
        self.known_cost += run.known_cost
        self.unpriced_tokens += run.unpriced_tokens
        for name, count in run.counts.items():
            self.counts[name] += count

    def remember(self, run: RunSummary, cost: float, tokens: int, most: int) -> None:
        push = heapq.heappush if len(self.costliest) < most else heapq.heappushpop
        push(self.costliest, (cost, tokens, -run.number, run))


class Breakdown:
    def __init__(self) -> None:
        self.whole = Total(counts=defaultdict(int, dict.fromkeys(_COUNTS, 0)))
        self.groups: dict[str, dict[str, Total]] = {group: {} for group in GROUPS}
        self.sources: dict[SourceKey, Total] = {}
        self.kinds_by_day: dict[str, dict[SourceKind, SourceTally]] = defaultdict(lambda: defaultdict(SourceTally))
        self.failed = Total()
        self._added = 0

    def add(self, question: Question, time: datetime, charges: Iterable[tuple[Charge, Cost]]) -> None:
        run = question.run
        # What a run spent after a pause is more of the same run.
        own = Total(runs=int(not run.resumed))
        parts: dict[tuple[str, str], Total] = defaultdict(lambda: Total(runs=own.runs))
        sources: dict[SourceKey, SourceTally] = defaultdict(SourceTally)
        for charge, cost in charges:
            tally_sources(sources, charge, cost)
            for total in (own, parts["models", charge.model], parts["agents", charge.agent]):
                total.add(charge, cost)
        day, team = time.date().isoformat(), run.team or "(unnamed)"
        parts |= {("days", day): own, ("teams", team): own, **{("tags", tag): own for tag in run.tags or [UNTAGGED]}}
        for (group, name), part in parts.items():
            (self.groups[group].get(name) or self.groups[group].setdefault(name, Total(name))).include(part)
        self.whole.include(own)
        stop = run.stop if question.is_last else "followed up"
        if stop == "error":
            self.failed.include(own)
        self._added += 1
        largest = heapq.nlargest(_RUNS_BEHIND, sources.items(), key=lambda pair: (pair[1].cost, pair[1].tokens))
        file, asked = well_formed(str(question.path)), question.text[:_QUESTION_CHARS]
        summary = RunSummary(self._added, file, time, team, asked, stop, own, tuple(largest))
        self.whole.remember(summary, own.known_cost, own.tokens, _COSTLIEST)
        for key, tally in sources.items():
            self._add_source(key, tally, summary, self.kinds_by_day[day][key[0]])

    def _add_source(self, key: SourceKey, tally: SourceTally, run: RunSummary, of_day: SourceTally) -> None:
        total = self.sources.get(key) or self.sources.setdefault(key, Total(key[1], key[0]))
        schema = {"schema_tokens": tally.schema_tokens} if key[0] == "tool" else {}
        total.include(Total("", None, run.total.runs, tally.tokens, tally.cost, tally.unpriced_tokens, schema))
        total.remember(run, tally.cost, tally.tokens, _RUNS_BEHIND)
        of_day.tokens += tally.tokens
        of_day.cost += tally.cost


def costliest_first(totals: Iterable[Total]) -> list[Total]:
    """By tokens alone if a price is unknown, as an unknown cost is not a low one."""
    listed = list(totals)
    priced = not any(total.unpriced_tokens for total in listed)
    return sorted(listed, key=lambda total: (-total.known_cost * priced, -total.tokens, total.label))
