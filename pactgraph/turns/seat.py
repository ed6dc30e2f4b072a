"""A node's place in a compiled graph, and what every kind of node does at the start and end of its turn."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from langchain_core.runnables import RunnableConfig
from langgraph.types import Command, Send
from opentelemetry.trace import INVALID_SPAN, Span

from pactgraph._langgraph.durability import spare_other_graphs
from pactgraph.base.text import well_formed
from pactgraph.channel import Channel, History, Turn
from pactgraph.document import Document, as_documents, deal
from pactgraph.errors import InputError
from pactgraph.graph.routes import Route
from pactgraph.graph.state import Stop
from pactgraph.ledger import Reading
from pactgraph.message import PactMessage
from pactgraph.protocols.base import Answering, EdgeProtocol, labelled
from pactgraph.protocols.labels import defuse_value
from pactgraph.turns import prompt
from pactgraph.turns.client import Caller
from pactgraph.turns.scope import Scope, read_state, scope_of, send_index
from pactgraph.turns.streaming import report_turn

if TYPE_CHECKING:
    from pactgraph.turns.decisions import Gate

AnswerRule = Callable[[str, Channel, frozenset[str]], Answering]
"""From an agent's name, the channel and the names of those who hold documents: is it asked for the answer?"""

_PLAIN = EdgeProtocol()


@dataclass
class Table:
    """What the seats of one compiled graph have in common."""

    default: EdgeProtocol
    turns: int
    keys: tuple[str, ...]
    dealt_to: tuple[str, ...]
    """The nodes among which the input's documents are dealt."""
    holders: frozenset[str]
    """Those with documents of their own."""
    answer_rule: AnswerRule | None
    answer_ends_run: bool
    """Whether an agent's answer is sure to be the run's, so that it can go to the user as it is written."""
    protocols: dict[tuple[str, str], EdgeProtocol] = field(default_factory=dict)


@dataclass(frozen=True)
class Seat:
    name: str
    table: Table
    routes: tuple[Route, ...]
    history: History
    answering: Answering
    """What the edges imply: `must` if only END follows, `may` if it can."""
    is_function: bool


class Sitting:
    """One turn of one node."""

    def __init__(self, seat: Seat, value: Any, config: RunnableConfig) -> None:
        self.seat, self.value, self.config = seat, value, config
        self.scope: Scope = scope_of(config)
        self.state = read_state(config, *seat.table.keys)
        self.channel: Channel = self.state["channel"]
        self.branch = send_index(config)
        self.caller = Caller(seat.name, self.scope.purse, self.scope.trace, config)
        self.span: Span = INVALID_SPAN
        self.gate: Gate | None = None
        """Set where the graph has a selector."""
        check_readable(self.channel)
        spare_other_graphs(config)
        if self.scope.purse.budget:
            self.scope.purse.catch_up(self.channel._index.spent)

    @property
    def stop(self) -> Stop | None:
        """Why this turn must not be taken, if it must not."""
        stop: Stop | None = self.state.get("stop")
        if stop or self.channel.turns_taken < self.seat.table.turns:
            return stop
        # A closing function, such as one that saves the answer, costs nothing and cannot prolong the run.
        closing = self.seat.is_function and self.seat.answering == "must"
        return None if closing and all(turn.sender != self.seat.name for turn in self.channel.current) else "turn_limit"

    @property
    def turn_id(self) -> str:
        return Turn(number=self.channel.next_turn, sender=self.seat.name, branch=self.branch).id

    @property
    def gives_the_answer(self) -> bool:
        return self.seat.table.answer_ends_run and not (self.branch or self.scope.inner)

    @property
    def speaks_to_user(self) -> bool:
        return self.gives_the_answer and bool(self.channel.asked.origin)

    def dealt(self) -> dict[str, tuple[Document, ...]]:
        names = self.seat.table.dealt_to
        return deal(as_documents(self.state.get("documents")), names) if names else {}

    def answering(self) -> Answering:
        table = self.seat.table
        if self.channel.turns_taken + 1 >= table.turns:
            return "must"
        if table.answer_rule:
            return table.answer_rule(self.seat.name, self.channel, table.holders | frozenset(self.dealt()))
        return self.seat.answering

    def assignment(self) -> tuple[str, tuple[Document, ...]]:
        """The words and documents for this turn alone: those that `Send` brought, and those dealt from the input."""
        documents = self.dealt().get(self.seat.name, ())
        if not self.branch:
            return "", documents
        payload = self.value
        if isinstance(payload, PactMessage):
            payload = labelled(payload)
        elif isinstance(payload, Mapping):
            payload = {key: item for key, item in payload.items() if key != "channel" and item != self.state.get(key)}
            documents = as_documents(payload.pop("documents", None)) or documents
            payload = "\n".join(str(item) if key == "question" else f"{key}: {item}" for key, item in payload.items())
        return (f"Your task: {defuse_value(well_formed(str(payload)))}" if payload else ""), documents

    def show(self, message: PactMessage, own: bool = False) -> str:
        key = message.id, own
        if key not in self.scope.shown:
            protocol = self.seat.table.protocols.get((message.sender, message.protocol), _PLAIN)
            self.scope.shown[key] = prompt.render_message(message, protocol, own=own)
        return self.scope.shown[key]

    def turn(
        self, messages: Sequence[tuple[Route, PactMessage]], readings: Sequence[Reading], conclusion: str, **fields: Any
    ) -> Turn:
        """Sign the messages and give them their place in the order."""
        if self.gate:
            messages, decisions = self.gate.passed(messages)
            fields["decisions"] = (*fields.get("decisions", ()), *decisions)
            self.scope.trace.decided(self.span, decisions)
        fields["answer"] = None if messages and conclusion == messages[0][1].text else conclusion
        turn = Turn(number=self.channel.next_turn, sender=self.seat.name, branch=self.branch, **fields)
        signed = []
        for n, (route, message) in enumerate(messages):
            stamp = {
                "id": f"{turn.id}/{n}" if n else turn.id,
                "turn": turn.number,
                "sender": turn.sender,
                "to": route.readers,
                "protocol": route.protocol.name,
            }
            signed.append(message.model_copy(update=stamp))
        self.scope.trace.wrote(self.span, signed)
        self.scope.trace.read(turn.sender, readings)
        turn = turn.model_copy(update={"messages": tuple(signed)})
        report_turn(self.caller, turn)
        return turn

    def routes(self, goto: Any = (), only: Sequence[str] = ()) -> tuple[Route, ...]:
        """The seat's routes, widened to where a `Command` goes, and narrowed to `only` if the sender named readers."""
        table, routes = self.seat.table, self.seat.routes
        targets = [t.node if isinstance(t, Send) else t for t in (goto if isinstance(goto, list | tuple) else [goto])]
        known = {reader for route in routes for reader in route.readers}
        extra = tuple(n for n in dict.fromkeys([*targets, *only]) if n not in known and not n.startswith("__"))
        if extra:
            shared = [route for route in routes if route.protocol == table.default]
            others = [route for route in routes if route.protocol != table.default and route.readers]
            routes = (Route(table.default, (shared[0].readers if shared else ()) + extra), *others)
        if only:
            routes = tuple(
                Route(r.protocol, named) for r in routes if (named := tuple(n for n in r.readers if n in only))
            )
        return routes or self.seat.routes[:1]

    def forward(self, message: PactMessage, goto: Any = ()) -> list[tuple[Route, PactMessage]]:
        """A message that no model generated, once for each route."""
        return [(route, route.protocol.forward(message)) for route in self.routes(goto, message.to)]


def node_output(turn: Turn | None, stop: Stop | None = None, update: Any = None, goto: Any = ()) -> Any:
    values = {**(update or {}), **({"channel": turn.as_write()} if turn else {}), **({"stop": stop} if stop else {})}
    return Command(update=values, goto=goto) if goto else values


def check_readable(channel: Channel) -> None:
    if channel.unreadable:
        raise InputError(
            f"The channel was given something that is not a turn: {channel.unreadable[0]}. "
            "To send a message, return a PactMessage from a node."
        )
