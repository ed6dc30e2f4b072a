"""A run's figures: its ledger, with money where there are prices. The page and `--json` both show these."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from pactgraph.channel import Turn
from pactgraph.ledger import Edge, Ledger
from pactgraph.message import USER
from pactgraph.report.prices import Cost, PriceList
from pactgraph.run import Run

FORMAT = "pactgraph.report"
VERSION = 1

Pair = tuple[str, str]


@dataclass
class Bill:
    """Where the money went. The edges and the private input add up to the cost of the input."""

    prices: PriceList
    total: Cost = field(default_factory=Cost)
    private: Cost = field(default_factory=Cost)
    edges: dict[Pair, Cost] = field(default_factory=lambda: defaultdict(Cost))
    whole: dict[Pair, Cost] = field(default_factory=lambda: defaultdict(Cost))
    agents: dict[str, Cost] = field(default_factory=lambda: defaultdict(Cost))
    models: dict[str, Cost] = field(default_factory=lambda: defaultdict(Cost))

    @classmethod
    def of(cls, turns: Sequence[Turn], prices: PriceList) -> "Bill":
        bill = cls(prices)
        for charge in (charge for turn in turns for charge in turn.charges if charge.usage.calls):
            cost = prices.cost(charge.model, charge.usage)
            bill.total += cost
            bill.agents[charge.agent] += cost
            bill.models[charge.model] += cost
            bill.private += prices.share(charge.model, charge.usage, charge.private_tokens)
            for read in charge.reads:
                bill.edges[read.sender, charge.agent] += prices.share(charge.model, charge.usage, read.tokens)
                bill.whole[read.sender, charge.agent] += prices.share(charge.model, charge.usage, read.whole_tokens)
        return bill

    @property
    def unpriced(self) -> list[str]:
        return [model for model in self.models if self.prices.prices_for(model) is None]


@dataclass
class RunFigures:
    label: str
    run: Run
    bill: Bill | None = None

    @property
    def ledger(self) -> Ledger:
        return self.run.channel.ledger

    @cached_property
    def edges(self) -> list[Edge]:
        return ranked(self.ledger)

    @property
    def costliest(self) -> Edge | None:
        return self.edges[0] if self.edges and self.edges[0].read_tokens > 0 else None

    @property
    def read_tokens(self) -> int:
        return sum(edge.read_tokens for edge in self.edges)

    @property
    def whole_tokens(self) -> int:
        return sum(edge.whole_tokens for edge in self.edges)

    @property
    def private_tokens(self) -> int:
        return sum(agent.private_tokens for agent in self.ledger.agents)

    @cached_property
    def questions(self) -> list[str]:
        return [turn.messages[0].text for turn in self.run.channel.turns if turn.sender == USER and turn.messages]

    @cached_property
    def turns(self) -> int:
        return sum(turn.sender != USER for turn in self.run.channel.turns)

    @cached_property
    def marked(self) -> dict[str, int]:
        messages = self.run.channel.messages
        return {
            "ungrounded": sum(message.grounded is False for message in messages),
            "malformed": sum(message.malformed for message in messages),
            "cut_off": sum(message.cut_off for message in messages),
        }


def figures_of(run: Run, label: str, prices: PriceList | None = None) -> RunFigures:
    return RunFigures(label, run, Bill.of(run.channel.turns, prices) if prices else None)


def ranked(ledger: Ledger) -> list[Edge]:
    """The edges, costliest first."""
    return sorted(ledger.edges, key=lambda edge: (-edge.read_tokens, -edge.sent_tokens))


def pair(edge: Edge) -> Pair:
    return edge.sender, edge.receiver


def to_json(runs: Sequence[RunFigures]) -> dict[str, Any]:
    described = [_described(figures) for figures in runs]
    for figures, entry in zip(runs[1:], described[1:], strict=True):
        entry["difference"] = _difference(figures, runs[0])
    currency = runs[0].bill.prices.currency if runs[0].bill else None
    return {"format": FORMAT, "version": VERSION, "currency": currency, "runs": described}


def _described(figures: RunFigures) -> dict[str, Any]:
    run, ledger, bill = figures.run, figures.ledger, figures.bill
    edges = [
        {
            **edge.model_dump(),
            "cost": bill and bill.edges[pair(edge)].to_json(),
            "whole_cost": bill and bill.whole[pair(edge)].to_json(),
        }
        for edge in figures.edges
    ]
    return {
        "label": figures.label,
        "team": run.team,
        "question": figures.questions[-1] if figures.questions else "",
        "answer": run.answer,
        "stop": run.stop,
        "error": run.error,
        "turns": figures.turns,
        "marked": figures.marked,
        "usage": ledger.usage.model_dump(),
        "split": ledger.split,
        "private_tokens": figures.private_tokens,
        "read_tokens": figures.read_tokens,
        "whole_tokens": figures.whole_tokens,
        "cost": bill and bill.total.to_json(),
        "unpriced_models": bill and bill.unpriced,
        "costliest_edge": edges[0] if figures.costliest else None,
        "edges": edges,
        "agents": [{**a.model_dump(), "cost": bill and bill.agents[a.name].to_json()} for a in ledger.agents],
        "models": {
            model: {**usage.model_dump(), "cost": bill and bill.models[model].to_json()}
            for model, usage in ledger.models.items()
        },
        "difference": None,
    }


def _difference(figures: RunFigures, first: RunFigures) -> dict[str, Any]:
    usage, base = figures.ledger.usage, first.ledger.usage
    cost, base_cost = (each.bill.total.total if each.bill else None for each in (figures, first))
    return {
        **{name: getattr(usage, name) - getattr(base, name) for name in ("input_tokens", "output_tokens")},
        "total_tokens": usage.total_tokens - base.total_tokens,
        "read_tokens": figures.read_tokens - first.read_tokens,
        "cost": None if cost is None or base_cost is None else cost - base_cost,
    }
