"""Tokens per edge and per agent, added up from what each turn was charged."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Literal

from pydantic import Field

from pactgraph.base.notebook import notebook_html
from pactgraph.base.record import Record
from pactgraph.base.text import printable
from pactgraph.message import PactMessage, qualify

Split = Literal["tokenizer", "length"]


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

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(**{name: getattr(self, name) + getattr(other, name) for name in _COUNTS})


_COUNTS = tuple(Usage.model_fields)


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


class AgentUsage(Usage):
    """One agent's usage. `private_tokens` and `read_tokens` add up to its `input_tokens`."""

    name: str
    private_tokens: int
    read_tokens: int


class Ledger(Record):
    """Where the tokens went: in total, and for each edge, agent and model.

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

    @classmethod
    def of(cls, charges: Iterable[Charge]) -> "Ledger":
        by_agent: dict[str, list[Charge]] = defaultdict(list)
        by_edge: dict[tuple[str, str], list[Read]] = defaultdict(list)
        by_model: dict[str, list[Usage]] = defaultdict(list)
        splits: set[Split] = set()
        for charge in charges:
            by_agent[charge.agent].append(charge)
            for read in charge.reads:
                by_edge[read.sender, charge.agent].append(read)
            if charge.usage.calls:
                by_model[charge.model].append(charge.usage)
                splits.add(charge.split)
        models = {name: Usage(**_totals(usages)) for name, usages in by_model.items()}
        return cls(
            usage=Usage(**_totals(models.values())),
            edges=tuple(_edge(*pair, reads) for pair, reads in by_edge.items()),
            agents=tuple(_agent(name, own) for name, own in by_agent.items()),
            models=models,
            split="tokenizer" if splits == {"tokenizer"} else "length",
        )

    def summary(self) -> str:
        """The totals, and how they were obtained, in a line."""
        usage = self.usage
        estimate = f" The model reported no usage for {usage.estimated_calls}: those are estimates."
        return (
            f"{usage.total_tokens:,} tokens in {usage.calls} call{'s' * (usage.calls != 1)}: "
            f"{usage.input_tokens:,} input ({usage.cached_tokens:,} cached), {usage.output_tokens:,} output. "
            f"Input split by {self.split}.{estimate if usage.estimated_calls else ''}"
        )

    def __str__(self) -> str:
        rows = [("edge", "messages", "sent", "read")]
        for edge in self.edges:
            figures = f"{edge.messages:,}", f"{edge.sent_tokens:,}", f"{edge.read_tokens:,}"
            rows.append((f"{edge.sender} -> {edge.receiver}", *figures))
        rows.append(("private input", "", "", f"{sum(agent.private_tokens for agent in self.agents):,}"))
        width = max(len(row[0]) for row in rows)
        lines = [f"{name:<{width}}  {count:>8}  {sent:>9}  {read:>9}" for name, count, sent, read in rows]
        return "\n".join([*lines, self.summary()])

    def _repr_html_(self) -> str:
        return notebook_html("notebook:ledger_html", self)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(printable(str(self)))


def _edge(sender: str, receiver: str, reads: list[Read]) -> Edge:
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
    )


def _agent(name: str, charges: list[Charge]) -> AgentUsage:
    return AgentUsage(
        name=name,
        private_tokens=sum(charge.private_tokens for charge in charges),
        read_tokens=sum(read.tokens for charge in charges for read in charge.reads),
        **_totals([charge.usage for charge in charges]),
    )


def _totals(usages: Collection[Usage]) -> dict[str, Any]:
    return {name: sum(map(attrgetter(name), usages)) for name in _COUNTS}
