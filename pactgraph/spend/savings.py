"""What would save most, worked out from the runs themselves. Each figure is an upper bound, and they overlap."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from pactgraph.base.record import Record
from pactgraph.base.text import counted
from pactgraph.channel import Turn
from pactgraph.ledger import DOCUMENT, INSTRUCTIONS, RESULT, SCHEMA, Charge, Cost
from pactgraph.models.prices.price_list import PriceList
from pactgraph.models.prices.rates import MILLION
from pactgraph.models.prices.table import HostedModel, Terms
from pactgraph.reading.passages import usual_budget

_SMALLEST_CACHED = 1024
"""The shortest prefix that the large providers cache."""
_CACHE_LIFE = timedelta(minutes=5)
_LONG_RESULT = 2000
"""In tokens for each call, which is about 8,000 characters."""
_NAMED = 3


class Saving(Record):
    """One change, and the most that it would have saved on these runs."""

    kind: Literal["documents", "unused_tool", "cache", "long_results", "protocol"]
    team: str
    finding: str
    setting: str
    tokens: int
    cost: float | None
    """None if a price is unknown."""


@dataclass(slots=True)
class _Amount:
    tokens: float = 0
    cost: float | None = 0.0
    calls: int = 0
    names: Counter[str] = field(default_factory=Counter)

    def add(self, tokens: float, rate: float | None, calls: int) -> None:
        self.tokens += tokens
        self.cost = None if rate is None or self.cost is None else self.cost + tokens * rate
        self.calls += calls


class _Prompts(NamedTuple):
    """One agent's calls in one turn. `fixed` and `documents` are tokens for each call."""

    time: datetime
    calls: int
    fixed: int
    documents: int
    which_documents: int
    cached: int
    rate: float | None


class Savings:
    def __init__(self, prices: PriceList) -> None:
        self._prices = prices
        self._documents: dict[tuple[str, bool], _Amount] = defaultdict(_Amount)
        """By team, and whether it is pactgraph's own."""
        self._schemas: dict[tuple[str, str, str], _Amount] = defaultdict(_Amount)
        self._results: dict[tuple[str, str, str, bool], _Amount] = defaultdict(_Amount)
        """Both by team, agent and tool."""
        self._called: set[tuple[str, str, str]] = set()
        self._whole_outputs: dict[str, _Amount] = defaultdict(_Amount)
        self._prompts: dict[tuple[str, str, str], list[_Prompts]] = defaultdict(list)
        """By team, agent and model."""

    def add(self, team: str, time: datetime, turn: Turn, charge: Charge, cost: Cost) -> None:
        usage = charge.usage
        if not (usage.input_tokens and usage.calls):
            return
        rate = None if cost.unpriced_tokens else (cost.priced - cost.output) / usage.input_tokens
        documents, fixed = {}, charge.sources.get(INSTRUCTIONS, 0)
        for key, tokens in charge.sources.items():
            name = key.partition(":")[2]
            if key.startswith(DOCUMENT):
                documents[name] = tokens
            elif key.startswith(SCHEMA):
                self._schemas[team, charge.agent, name].add(tokens, rate, usage.calls)
                fixed += tokens
            elif key.startswith(RESULT):
                self._called.add((team, charge.agent, name))
                # A tool that calls a model is on the ledger under its own name, with no result to shorten.
                if (beyond := tokens - _LONG_RESULT * usage.calls) > 0 and name != charge.agent.rpartition("/")[2]:
                    self._results[team, charge.agent, name, turn.history is not None].add(beyond, rate, usage.calls)
        for read in (read for read in charge.reads if read.protocol == "full"):
            self._whole_outputs[team].add(read.tokens, rate, usage.calls)
        if (turn.coverage and turn.coverage.held) or charge.agent.endswith("/readers"):
            documents = {}
        held = sum(documents.values()) // usage.calls
        if (unneeded := held - usual_budget(held)) > 0:
            amount = self._documents[team, turn.history is not None]
            amount.add(unneeded * usage.calls, rate, usage.calls)
            amount.names.update(documents)
        if (fixed := fixed // usage.calls) + held >= _SMALLEST_CACHED:
            prompts = _Prompts(time, usage.calls, fixed, held, hash(tuple(documents)), usage.cached_tokens, rate)
            self._prompts[team, charge.agent, charge.model].append(prompts)

    def ranked(self) -> list[Saving]:
        found = [*self._of_documents(), *self._of_tools(), *self._of_the_cache(), *self._of_protocols()]
        return sorted(found, key=lambda saving: (-(saving.cost or 0), -saving.tokens))

    def _of_documents(self) -> Iterator[Saving]:
        for (team, ours), amount in self._documents.items():
            names = ", ".join(name for name, _ in amount.names.most_common(_NAMED))
            more = f" and {len(amount.names) - _NAMED:,} more" if len(amount.names) > _NAMED else ""
            finding = f"Documents were read whole in {counted(amount.calls, 'call')}: {names}{more}."
            setting = (
                'Give the agents reading_budget="auto" (--reading-budget auto), or run the preset lean.'
                if ours
                else "Have the retriever return fewer or shorter passages (k=)."
            )
            yield _saving("documents", team, finding, setting, amount)

    def _of_tools(self) -> Iterator[Saving]:
        for (team, agent, tool), amount in self._schemas.items():
            if (team, agent, tool) not in self._called:
                finding = f"{agent} never used the tool {tool}, whose schema was in {counted(amount.calls, 'call')}."
                yield _saving("unused_tool", team, finding, f"Remove {tool} from {agent}'s tools=.", amount)
        for (team, agent, tool, ours), amount in self._results.items():
            finding = (
                f"The results of {tool} took over {_LONG_RESULT:,} tokens in each of {counted(amount.calls, 'call')}."
            )
            setting = f"Give {agent} max_tool_result={4 * _LONG_RESULT}, or have the tool return less."
            yield _saving("long_results", team, finding, setting if ours else f"Have {tool} return less.", amount)

    def _of_the_cache(self) -> Iterator[Saving]:
        for (team, agent, model), prompts in self._prompts.items():
            prices = self._prices.prices_for(HostedModel(model), Terms())
            if prices and (prices.cached is None or prices.cached >= prices.input):
                continue
            hit_rate = (prices.cached or 0) / MILLION if prices else 0
            missed, repeated, earlier = _Amount(), 0, None
            for each in sorted(prompts, key=lambda each: each.time):
                expected = (each.fixed + each.documents) * (each.calls - 1) + _shared(earlier, each)
                repeated, earlier = repeated + expected, each
                if expected > each.cached:
                    rate = None if each.rate is None else max(0, each.rate - hit_rate)
                    missed.add(expected - each.cached, rate, each.calls)
            if 2 * missed.tokens > repeated:
                finding = (
                    f"{agent}'s prompts to {model} started as an earlier one did, within five minutes, but "
                    f"{missed.tokens / repeated:.0%} of that start missed the cache."
                )
                setting = (
                    "Keep whatever changes, such as the time, out of instructions=. Give OpenAI a prompt_cache_key in "
                    "--extra-body. Start vLLM with --enable-prefix-caching and --enable-prompt-tokens-details."
                )
                yield _saving("cache", team, finding, setting, missed)

    def _of_protocols(self) -> Iterator[Saving]:
        for team, amount in self._whole_outputs.items():
            finding = "Agents read each other's whole output, reasoning included."
            yield _saving("protocol", team, finding, 'Use protocol="pact" (--protocol pact).', amount)


def _shared(earlier: _Prompts | None, later: _Prompts) -> int:
    """The tokens that a turn's first call could have read from the cache that an earlier turn wrote."""
    if earlier is None or later.time - earlier.time > _CACHE_LIFE:
        return 0
    same = min(earlier.documents, later.documents) if earlier.which_documents == later.which_documents else 0
    return shared if (shared := min(earlier.fixed, later.fixed) + same) >= _SMALLEST_CACHED else 0


def _saving(kind: str, team: str, finding: str, setting: str, amount: _Amount) -> Saving:
    named = {"kind": kind, "team": team, "finding": finding, "setting": setting}
    return Saving.model_validate({**named, "tokens": round(amount.tokens), "cost": amount.cost})
