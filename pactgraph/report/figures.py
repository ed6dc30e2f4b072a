"""A run's figures: its ledger, with money where there are prices. The page and `--json` both show these."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from pactgraph.base.text import counted
from pactgraph.ledger import Cost, Edge, Ledger, cost_in_words, ranked
from pactgraph.message import USER
from pactgraph.models.prices.price_list import PUBLISHED, PriceList
from pactgraph.run import Run

FORMAT = "pactgraph.report"
VERSION = 1

Pair = tuple[str, str]


class Bill:
    """Where the money went. An edge gets its share of the cost of the receiver's input."""

    def __init__(self, run: Run, prices: PriceList) -> None:
        self.prices, self.total = prices, Cost()
        self.edges: dict[Pair, Cost] = defaultdict(Cost)
        self.whole: dict[Pair, Cost] = defaultdict(Cost)
        self.agents: dict[str, Cost] = defaultdict(Cost)
        self.models: dict[str, Cost] = defaultdict(Cost)
        self.charges = [prices.repriced(charge, run.time) for turn in run.channel.turns for charge in turn.charges]
        for charge in (charge for charge in self.charges if charge.usage.calls):
            cost, whole = charge.usage.spent, charge.usage.input_tokens
            self.total += cost
            self.agents[charge.agent] += cost
            self.models[charge.model] += cost
            for read in charge.reads:
                self.edges[read.sender, charge.agent] += cost.of_input(read.tokens, whole)
                self.whole[read.sender, charge.agent] += cost.of_input(read.whole_tokens, whole)

    @property
    def unpriced(self) -> list[str]:
        return [model for model, cost in self.models.items() if cost.unpriced_tokens]

    def show(self, spent: Cost, part: float | None = None) -> str:
        """The whole of `spent`, or a `part` of it."""
        return cost_in_words(spent.priced if part is None else part, bool(spent.unpriced_tokens), self.prices.currency)


class RunFigures:
    def __init__(self, run: Run, label: str, prices: PriceList = PUBLISHED) -> None:
        turns, bill = run.channel.turns, Bill(run, prices)
        self.run, self.label, self.ledger = run, label, Ledger.of(bill.charges)
        self.bill = bill if prices.given or bill.total.priced else None
        """None if no price is known."""
        self.edges = ranked(self.ledger)
        self.costliest = self.edges[0] if self.edges and self.edges[0].read_tokens > 0 else None
        self.read_tokens = sum(edge.read_tokens for edge in self.edges)
        self.whole_tokens = sum(edge.whole_tokens for edge in self.edges)
        self.private_tokens = sum(agent.private_tokens for agent in self.ledger.agents)
        self.questions = [turn.messages[0].text for turn in turns if turn.sender == USER and turn.messages]
        self.turns = sum(turn.sender != USER for turn in turns)
        messages = run.channel.messages
        self.marked = {
            "ungrounded": sum(message.grounded is False for message in messages),
            "malformed": sum(message.malformed for message in messages),
            "cut_off": sum(message.cut_off for message in messages),
        }

    def summary(self) -> str:
        spent = f", {self.bill.show(self.bill.total)}" if self.bill else ", cost unknown"
        totals = f"{self.label}: {counted(self.ledger.usage.total_tokens, 'token')}{spent}."
        if (edge := self.costliest) is None:
            return f"{totals} No edge was read."
        return f"{totals} Costliest edge: {edge.sender} → {edge.receiver}, {counted(edge.read_tokens, 'token')} read."


def pair(edge: Edge) -> Pair:
    return edge.sender, edge.receiver


def to_json(runs: Sequence[RunFigures]) -> dict[str, Any]:
    described = [_described(figures, runs[0]) for figures in runs]
    currency = next((figures.bill.prices.currency for figures in runs if figures.bill), None)
    return {"format": FORMAT, "version": VERSION, "currency": currency, "runs": described}


def _described(figures: RunFigures, first: RunFigures) -> dict[str, Any]:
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
        "usage": ledger.usage.model_dump(exclude={"bill"}),
        "split": ledger.split,
        "private_tokens": figures.private_tokens,
        "read_tokens": figures.read_tokens,
        "whole_tokens": figures.whole_tokens,
        "cost": bill and bill.total.to_json(),
        "unpriced_models": bill and bill.unpriced,
        "costliest_edge": edges[0] if figures.costliest else None,
        "edges": edges,
        "agents": [
            {**agent.model_dump(exclude={"bill"}), "cost": bill and bill.agents[agent.name].to_json()}
            for agent in ledger.agents
        ],
        "sources": [source.model_dump() for source in ledger.sources],
        "models": {
            model: {**usage.model_dump(exclude={"bill"}), "cost": bill and bill.models[model].to_json()}
            for model, usage in ledger.models.items()
        },
        "difference": None if figures is first else _difference(figures, first),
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
