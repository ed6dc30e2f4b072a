"""Tokens and money for each edge, agent and source, added up from what each turn was charged."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Literal

from pydantic import Field

from pactgraph.base.amounts import money
from pactgraph.base.notebook import notebook_html
from pactgraph.base.record import Record
from pactgraph.base.text import printable
from pactgraph.message import PactMessage, qualify

Split = Literal["tokenizer", "length"]
SourceKind = Literal["edge", "documents", "tool", "instructions", "question", "output", "unattributed"]

_SOURCES_SHOWN = 8
INSTRUCTIONS, QUESTION, TASK_STATE = "instructions", "question", "instructions:task state"
DOCUMENT, SCHEMA, RESULT = "documents:", "schema:", "tool:"
"""The keys of `Charge.sources`. A document's title or a tool's name follows the last three."""


class Cost(Record):
    """Money. Tokens on a model with no price are counted apart, so that they never pass for free."""

    input: float = 0.0
    """Input that was neither read from the cache nor written to it."""
    cached: float = 0.0
    cache_write: float = 0.0
    output: float = 0.0
    unpriced_tokens: int = 0

    @property
    def priced(self) -> float:
        return self.input + self.cached + self.cache_write + self.output

    @property
    def total(self) -> float | None:
        return None if self.unpriced_tokens else self.priced

    def __add__(self, other: "Cost") -> "Cost":
        return total_cost((self, other))

    def of_input(self, tokens: int, input_tokens: int) -> "Cost":
        """What some of the input cost. Servers do not say which tokens were cached, so all get the same mix."""
        part = tokens / input_tokens if input_tokens else 0.0
        return Cost(
            input=self.input * part,
            cached=self.cached * part,
            cache_write=self.cache_write * part,
            unpriced_tokens=tokens if self.unpriced_tokens else 0,
        )

    def show(self, currency: str = "$") -> str:
        return cost_in_words(self.priced, bool(self.unpriced_tokens), currency)

    def to_json(self) -> dict[str, Any]:
        return {**self.model_dump(), "total": self.total}


def total_cost(costs: Collection[Cost]) -> Cost:
    return Cost(**{name: sum(map(attrgetter(name), costs)) for name in Cost.model_fields})


def cost_in_words(known: float, unpriced: bool, currency: str = "$") -> str:
    if not unpriced:
        return money(known, currency)
    return f"{money(known, currency)} + unknown" if known else "unknown"


class Usage(Record):
    """Model usage. Cached tokens are part of `input_tokens`, and reasoning is part of `output_tokens`."""

    calls: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0
    estimated_calls: int = 0
    """Calls for which the model reported no usage, so that their tokens are estimates."""
    bill: Cost | None = Field(default=None, exclude_if=lambda bill: bill is None)
    """What the calls cost when they were made. None if no price was known."""

    @property
    def spent(self) -> Cost:
        return self.bill or Cost(unpriced_tokens=self.total_tokens)

    @property
    def cost(self) -> float | None:
        """In dollars, unless the prices were given in something else. None if a model's price is unknown."""
        return self.spent.total

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(**_totals((self, other)))


_COUNTS = tuple(name for name in Usage.model_fields if name != "bill")


class Read(Record):
    """What one sender's messages cost a receiver in one turn."""

    sender: str
    protocol: str = ""
    tokens: int = 0
    whole_tokens: int = 0
    first: dict[str, int] = Field(default_factory=dict)
    """The size of each message read for the first time, by id. Listing the others would grow quadratically."""


class Charge(Record):
    """What an agent spent on one model in one turn. Its reads and private tokens add up to its input."""

    agent: str
    model: str = ""
    usage: Usage = Usage()
    private_tokens: int = 0
    reads: tuple[Read, ...] = ()
    split: Split = "length"
    sources: dict[str, int] = Field(default_factory=dict)
    """Its private tokens, by where they came from. Whatever these leave of them is unattributed.

    A tool that was called has a key for its results, even if no prompt held them.
    """
    replayed: bool = False
    """Whether it was paid for before a pause or a crash, and so by an earlier `invoke` than the one that wrote it."""

    def inputs(self) -> Iterator[tuple[SourceKind, str, int, bool]]:
        """Each part of its input: the kind of source, its name, its tokens, and whether it is a tool's schema."""
        for read in self.reads:
            yield "edge", f"{read.sender} -> {self.agent}", read.tokens, False
        for key, tokens in self.sources.items():
            kind, _, name = key.partition(":")
            if key.startswith((SCHEMA, RESULT)):
                yield "tool", name, tokens, key.startswith(SCHEMA)
            elif key.startswith(DOCUMENT):
                yield "documents", name, tokens, False
            else:
                yield (
                    ("question", "", tokens, False)
                    if kind == QUESTION
                    else ("instructions", name or self.agent, tokens, False)
                )
        if rest := self.private_tokens - sum(self.sources.values()):
            yield "unattributed", "", rest, False


def cost_of(charges: Iterable[Charge]) -> float | None:
    """None if a price is unknown."""
    usages = [charge.usage for charge in charges if charge.usage.total_tokens]
    known = [usage.bill.priced for usage in usages if usage.bill and not usage.bill.unpriced_tokens]
    return sum(known, 0.0) if len(known) == len(usages) else None


@dataclass(slots=True)
class Reading:
    """What one message cost in one turn's prompt. The ledger keeps it by sender, and a trace by message."""

    message: PactMessage
    text: str
    new: bool
    size: int = 0
    tokens: int = 0
    whole_tokens: int = 0


def reads_of(readings: Sequence[Reading]) -> tuple[Read, ...]:
    by_sender: dict[str, list[Reading]] = {}
    for reading in readings:
        by_sender.setdefault(reading.message.sender, []).append(reading)
    return tuple(
        Read(
            sender=sender,
            protocol=group[-1].message.protocol,
            tokens=sum(reading.tokens for reading in group),
            whole_tokens=sum(reading.whole_tokens for reading in group),
            first={reading.message.id: reading.size for reading in group if reading.new},
        )
        for sender, group in by_sender.items()
    )


def seen_from_outside(charge: Charge, path: tuple[str, ...], turn: str) -> Charge:
    """An inner team's charge, with its names under `path`, and its message ids made unique by the outer `turn`."""

    def outside(read: Read) -> Read:
        first = {qualify((turn,), message_id): size for message_id, size in read.first.items()}
        return read.model_copy(update={"sender": qualify(path, read.sender), "first": first})

    return charge.model_copy(update={"agent": qualify(path, charge.agent), "reads": tuple(map(outside, charge.reads))})


class Edge(Record):
    """A pair of agents where one reads the other."""

    sender: str
    receiver: str
    protocol: str
    messages: int
    sent_tokens: int
    """Each message counted once."""
    read_tokens: int
    """Each message counted every time that it was in the receiver's prompt."""
    whole_tokens: int
    """What `read_tokens` would have been had every message been the sender's whole generation."""
    cost: float | None = None
    """That of `read_tokens`, as input to the receiver's model. None if its price is unknown."""


class TokenSource(Record):
    """Where some tokens came from. The sources of a ledger add up to its tokens, and to its cost."""

    kind: SourceKind
    name: str
    """The edge, the document's title, the tool, or the agent whose instructions or output it is."""
    tokens: int
    schema_tokens: int = 0
    """For a tool, the part of `tokens` that describes it. The rest is its calls and their results."""
    cost: float | None = None

    @property
    def label(self) -> str:
        return f"{self.kind}: {self.name}" if self.name else self.kind


@dataclass(slots=True)
class SourceTally:
    """A `TokenSource` as it is added up."""

    tokens: int = 0
    schema_tokens: int = 0
    cost: float = 0.0
    """Of the tokens that have a price."""
    unpriced_tokens: int = 0


def tally_sources(tallies: dict[tuple[SourceKind, str], SourceTally], charge: Charge, cost: Cost) -> None:
    """Add a charge that cost so much. `tallies` makes the entries that it lacks."""
    usage, unpriced = charge.usage, bool(cost.unpriced_tokens)
    rate = (cost.priced - cost.output) / usage.input_tokens if usage.input_tokens else 0.0
    for kind, name, tokens, is_schema in charge.inputs():
        if tokens:
            tally = tallies[kind, name]
            tally.tokens += tokens
            tally.schema_tokens += tokens * is_schema
            tally.cost += tokens * rate
            tally.unpriced_tokens += tokens * unpriced
    if usage.output_tokens:
        tally = tallies["output", charge.agent]
        tally.tokens += usage.output_tokens
        tally.cost += cost.output
        tally.unpriced_tokens += usage.output_tokens * unpriced


class AgentUsage(Usage):
    """One agent's usage. `private_tokens` and `read_tokens` add up to its `input_tokens`."""

    name: str
    private_tokens: int
    read_tokens: int


class Ledger(Record):
    """Where the tokens and the money went: in total, and for each edge, agent, model and source.

    Example:
        >>> from pactgraph import Agent, ScriptedModel, pipeline
        >>> team = pipeline([Agent("a"), Agent("b")], model=ScriptedModel("Final Answer: 391"), protocol="conclusion")
        >>> ledger = team.invoke({"question": "What is 17 * 23?"})["channel"].ledger
        >>> ledger.usage.calls, [(edge.sender, edge.receiver) for edge in ledger.edges]
        (2, [('a', 'b')])
    """

    usage: Usage = Usage()
    edges: tuple[Edge, ...] = ()
    agents: tuple[AgentUsage, ...] = ()
    models: dict[str, Usage] = Field(default_factory=dict)
    split: Split = "length"
    """How each call's input was divided: `tokenizer` only if every call was divided that way."""
    sources: tuple[TokenSource, ...] = ()
    """The most expensive first, or else the largest."""

    @property
    def cost(self) -> float | None:
        """What it all cost. None if a model's price is unknown."""
        return self.usage.cost

    @classmethod
    def of(cls, charges: Iterable[Charge]) -> "Ledger":
        by_agent: dict[str, list[Charge]] = defaultdict(list)
        by_edge: dict[tuple[str, str], list[Read]] = defaultdict(list)
        by_model: dict[str, list[Usage]] = defaultdict(list)
        splits: set[Split] = set()
        tallies: dict[tuple[SourceKind, str], SourceTally] = defaultdict(SourceTally)
        for charge in charges:
            by_agent[charge.agent].append(charge)
            tally_sources(tallies, charge, charge.usage.spent)
            for read in charge.reads:
                by_edge[read.sender, charge.agent].append(read)
            if charge.usage.calls:
                by_model[charge.model].append(charge.usage)
                splits.add(charge.split)
        models = {name: Usage(**_totals(usages)) for name, usages in by_model.items()}
        ranked = sorted(tallies.items(), key=lambda pair: (-pair[1].cost, -pair[1].tokens))
        return cls(
            usage=Usage(**_totals(models.values())),
            edges=tuple(
                _edge(*pair, reads, tallies.get(("edge", " -> ".join(pair)))) for pair, reads in by_edge.items()
            ),
            agents=tuple(_agent(name, own) for name, own in by_agent.items()),
            models=models,
            split="tokenizer" if splits == {"tokenizer"} else "length",
            sources=tuple(
                TokenSource(
                    kind=kind, name=name, tokens=each.tokens, schema_tokens=each.schema_tokens, cost=_known(each)
                )
                for (kind, name), each in ranked
            ),
        )

    def summary(self) -> str:
        """The totals, and how they were obtained, in a line."""
        usage = self.usage
        estimate = f" The model reported no usage for {usage.estimated_calls}: those are estimates."
        return (
            f"{usage.total_tokens:,} tokens in {usage.calls} call{'s' * (usage.calls != 1)}: "
            f"{usage.input_tokens:,} input ({usage.cached_tokens:,} cached), {usage.output_tokens:,} output. "
            f"Cost: {usage.spent.show()}. Input split by {self.split}.{estimate if usage.estimated_calls else ''}"
        )

    def __str__(self) -> str:
        rows = [("edge", "messages", "sent", "read")]
        for edge in self.edges:
            figures = f"{edge.messages:,}", f"{edge.sent_tokens:,}", f"{edge.read_tokens:,}"
            rows.append((f"{edge.sender} -> {edge.receiver}", *figures))
        rows.append(("private input", "", "", f"{sum(agent.private_tokens for agent in self.agents):,}"))
        private = [source for source in self.sources if source.kind not in ("edge", "output")][:_SOURCES_SHOWN]
        rows += [(f"  {source.label}", "", "", f"{source.tokens:,}") for source in private]
        width = max(len(row[0]) for row in rows)
        lines = [f"{name:<{width}}  {count:>8}  {sent:>9}  {read:>9}" for name, count, sent, read in rows]
        return "\n".join([*lines, self.summary()])

    def _repr_html_(self) -> str:
        return notebook_html("notebook:ledger_html", self)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(printable(str(self)))


def ranked(ledger: Ledger) -> list[Edge]:
    """The edges, costliest first: by money, or by tokens if the price of one is unknown."""
    known = all(edge.cost is not None for edge in ledger.edges)
    return sorted(ledger.edges, key=lambda edge: (-(edge.cost or 0) * known, -edge.read_tokens, -edge.sent_tokens))


def _known(tally: SourceTally) -> float | None:
    return None if tally.unpriced_tokens else tally.cost


def _edge(sender: str, receiver: str, reads: list[Read], tally: SourceTally | None) -> Edge:
    sent: dict[str, int] = {}
    for read in reads:
        sent |= {message_id: max(size, sent.get(message_id, 0)) for message_id, size in read.first.items()}
    return Edge(
        sender=sender,
        receiver=receiver,
        protocol=", ".join(dict.fromkeys(read.protocol for read in reads if read.protocol)),
        messages=len(sent),
        sent_tokens=sum(sent.values()),
        read_tokens=sum(read.tokens for read in reads),
        whole_tokens=sum(read.whole_tokens for read in reads),
        cost=_known(tally) if tally else 0.0,
    )


def _agent(name: str, charges: list[Charge]) -> AgentUsage:
    return AgentUsage(
        name=name,
        private_tokens=sum(charge.private_tokens for charge in charges),
        read_tokens=sum(read.tokens for charge in charges for read in charge.reads),
        **_totals([charge.usage for charge in charges]),
    )


def _totals(usages: Collection[Usage]) -> dict[str, Any]:
    totals: dict[str, Any] = {name: sum(map(attrgetter(name), usages)) for name in _COUNTS}
    if any(usage.bill for usage in usages):
        totals["bill"] = total_cost([usage.spent for usage in usages])
    return totals
