"""What a turn may look at: its graph, its node, its run, and the state as the turn began."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphBubbleUp
from langgraph.types import Send
from opentelemetry.trace import INVALID_SPAN, Span

from pactgraph._langgraph import runtime
from pactgraph.base.text import describe, well_formed
from pactgraph.channel import Channel, History, Stop, Turn
from pactgraph.document import Document, Documents, as_documents, deal
from pactgraph.errors import InputError
from pactgraph.ledger import Charge
from pactgraph.message import PactMessage
from pactgraph.models.prices.price_list import PriceList
from pactgraph.protocols.base import Answering, EdgeProtocol, Route, labelled
from pactgraph.protocols.labels import defuse_value
from pactgraph.protocols.reply_format import Messages
from pactgraph.protocols.rules import TeamRules
from pactgraph.task import TaskUpdate
from pactgraph.tracing.spans import RunTrace
from pactgraph.turns import prompt
from pactgraph.turns.budget import Budget, Quote
from pactgraph.turns.client import Caller
from pactgraph.turns.streaming import AnswerStream

RUN = "__pactgraph_run"
"""In a config's `configurable`: the `RunContext`."""
OPENING = "__pactgraph_opening"
"""There too: a nested team's `Opening`."""
TEAM = "pactgraph_run"
"""In LangChain's metadata: which run of which team a call belongs to."""

in_function_of: "ContextVar[RunContext | None]" = ContextVar("in_function_of", default=None)
"""Within a function node: its run, whose ledger has nothing that the function calls."""

_PLAIN = EdgeProtocol()
_BROKEN_OFF = "The run ended before this turn did."


@dataclass(frozen=True)
class GraphSpec:
    """What the nodes of one compiled graph have in common."""

    default: EdgeProtocol
    protocols: Mapping[tuple[str, str], EdgeProtocol]
    """By sender and name, for rendering messages."""
    turns: int
    nodes: tuple[str, ...]
    keys: tuple[str, ...]
    dealt_to: tuple[str, ...]
    """The nodes among which the input's documents are shared out."""
    holders: frozenset[str]
    """Those with documents of their own."""
    rules: TeamRules
    answer_ends_run: bool
    chosen_from: Mapping[str, tuple[Document, ...]]
    """The agents that have a reading budget, each with its own documents."""
    lean: bool
    revisits: bool


@dataclass(frozen=True)
class NodeSpec:
    """A node's place in its graph."""

    name: str
    graph: GraphSpec
    routes: tuple[Route, ...]
    history: History
    answering: Answering
    """What the edges imply: `must` if only END follows, `may` if it can."""
    is_function: bool
    optional: bool
    """Whether the team goes on without it if it fails."""
    closing: bool = False
    """Whether this is the turn that a run is given for its answer, after the cap on its cost has stopped it."""


@dataclass(frozen=True)
class Opening:
    """How a graph starts a team that is nested in it."""

    node: str
    turn: str
    """The id of the outer turn."""
    turns: tuple[Turn, ...]
    """What the team is shown, ending with its question."""
    width: int
    last: bool
    """Whether the outer turn is its run's last, under a cap on the cost."""
    journal: "Journal" = field(default_factory=lambda: Journal())
    """What the team then does. After a pause, its channel has earlier turns too."""


@dataclass(frozen=True)
class Unfinished:
    """What a turn had spent and changed when an error broke it off."""

    error: str = ""
    charges: tuple[Charge, ...] = ()
    update: TaskUpdate | None = None


@dataclass
class Journal:
    """What a run has done that LangGraph would not give back after an error."""

    channel: Channel | None = None
    """As the latest step found it."""
    written: list[Turn] = field(default_factory=list)
    unfinished: dict[tuple[int, str, int], Unfinished] = field(default_factory=dict)
    """By the turn's place. An attempt that then succeeds, under a retry policy, takes over the charges."""
    asked: bool = False
    """Whether the run began with a question, and did not go on with an earlier one."""
    ending: dict[str, Any] = field(default_factory=dict)
    """Its `answer` and its `stop`, once it has them."""

    def places(self) -> set[tuple[int, str, int]]:
        """Those of the turns that this run has taken or begun."""
        return {*(turn.place for turn in self.written), *self.unfinished}


@dataclass(frozen=True)
class RunContext:
    """What the turns of one `invoke` or `stream` share. Nothing in it is needed to resume a run."""

    budget: Budget
    trace: RunTrace
    inner: bool
    """Whether it runs inside another team, and so has no user to answer."""
    opening: tuple[Turn, ...]
    channels: Mapping[str, Any]
    """The graph's, for their reducers."""
    in_chat: bool
    """Whether it is nested in a team that was asked in a chat, so that its answer may reach a person."""
    outer_width: int
    """How many turns the teams around it take at once."""
    prices: PriceList
    last_turn: "Callable[[TurnContext], Quote] | None"
    """What the prompt for the answer could cost by now, if the run has a cap on its cost."""
    journal: Journal = field(default_factory=Journal)
    answer: AnswerStream = field(default_factory=AnswerStream)
    shown: dict[tuple[str, bool], str] = field(default_factory=dict)
    """A cache of messages as rendered for prompts."""
    files: dict[Path, Documents] = field(default_factory=dict)
    """The paths among the input's documents, which are read once."""
    exchanges: prompt.Exchanges = field(default_factory=dict)
    libraries: list[Any] = field(default_factory=list)
    """Those of the input's documents, which are kept while the run lasts."""
    opened_by_template: set[str] = field(default_factory=set)
    """See `Caller`. It is kept for one run, so that no run's result depends on another's."""


def run_context(config: RunnableConfig) -> RunContext:
    run: RunContext = config["configurable"][RUN]
    return run


@dataclass(frozen=True, eq=False)
class TurnContext:
    """One turn of one node."""

    node: NodeSpec
    run: RunContext
    config: RunnableConfig
    given: Any
    """The node's input: the state, or what a `Send` brought."""
    state: Mapping[str, Any]
    channel: Channel
    branch: int
    """Which of this step's `Send`s started the node, from 1; or 0 if an edge did."""
    span: Span = INVALID_SPAN

    @classmethod
    def of(cls, node: NodeSpec, given: Any, config: RunnableConfig) -> "TurnContext":
        run, state = run_context(config), runtime.read_state(config, *node.graph.keys)
        check_readable(state["channel"])
        runtime.reset_durability(config)
        run.journal.channel = state["channel"]
        context = cls(node, run, config, given, state, state["channel"], runtime.send_index(config))
        if run.budget.own:
            run.budget.catch_up(context.channel._index.spent, context.channel._index.paid)
        if run.last_turn:
            run.budget.keep_back(run.last_turn(context))
        return context

    @property
    def name(self) -> str:
        return self.node.name

    @property
    def graph(self) -> GraphSpec:
        return self.node.graph

    @property
    def caller(self) -> Caller:
        run = self.run
        shared = run.opened_by_template, run.prices
        return Caller(self.name, run.budget, run.trace, self.config, self.width, *shared, last=self.is_last)

    @property
    def is_last(self) -> bool:
        """Whether this turn may use what a cap on the cost has kept back for the answer."""
        if not self.run.budget.answers_under:
            return False
        return self.node.closing or (self.answering == "must" and self.graph.answer_ends_run and not self.branch)

    @cached_property
    def width(self) -> int:
        """How many turns draw on the budget at once, this one among them."""
        if not self.run.budget.limits:
            return 1
        return self.run.outer_width * max(1, runtime.tasks_in_step(self.config, self.graph.nodes))

    @property
    def place(self) -> tuple[int, str, int]:
        return self.channel.next_turn, self.name, self.branch

    @property
    def turn_id(self) -> str:
        return Turn(number=self.channel.next_turn, sender=self.name, branch=self.branch).id

    @property
    def stop(self) -> Stop | None:
        """Why this turn must not be taken, if it must not."""
        stop: Stop | None = self.state.get("stop")
        channel, stop_when = self.channel, self.graph.rules.stop_when
        if self.node.closing:
            return None
        if stop:
            return stop
        if stop_when and channel.turns_taken and stop_when(channel):
            stop = "answered"
        elif channel.turns_taken >= self.graph.turns:
            stop = "turn_limit"
        # A closing function, such as one that saves the answer, costs nothing and cannot prolong the run.
        closing = self.node.is_function and self.node.answering == "must" and self.name not in channel.speakers
        return None if closing else stop

    @cached_property
    def answering(self) -> Answering:
        """Whether this turn is asked for the answer."""
        if self.node.closing or self.channel.turns_taken + 1 >= self.graph.turns:
            return "must"
        if not (rule := self.graph.rules.may_answer):
            return self.node.answering
        answering = rule(self.name, self.channel, self.graph.holders | frozenset(self.dealt))
        if answering not in ("no", "may", "must"):
            raise InputError(f'may_answer must return "no", "may" or "must", not {answering!r:.60}.')
        return answering

    @property
    def gives_the_answer(self) -> bool:
        """Whether an answer in this turn is the one that the user gets."""
        return (self.graph.answer_ends_run or self.node.closing) and not (self.branch or self.run.inner)

    @cached_property
    def dealt(self) -> dict[str, tuple[Document, ...]]:
        """Each agent's share of the input's documents."""
        documents = self.state.get("documents") if self.graph.dealt_to else None
        if documents and self.graph.lean:
            return dict.fromkeys(self.graph.dealt_to, as_documents(documents, self.run.files))
        return deal(as_documents(documents, self.run.files), self.graph.dealt_to) if documents else {}

    @property
    def has_documents(self) -> bool:
        """Whether anyone in the team does."""
        return bool(self.graph.holders or self.dealt or self.assignment[1])

    @cached_property
    def assignment(self) -> tuple[str, tuple[Document, ...]]:
        """The words and documents for this turn alone: those that `Send` brought, and its share of the input's."""
        documents, payload = self.dealt.get(self.name, ()), self.given
        if not self.branch:
            return "", documents
        if isinstance(payload, PactMessage):
            payload = labelled(payload)
        elif isinstance(payload, Mapping):
            payload = {key: item for key, item in payload.items() if key != "channel" and item != self.state.get(key)}
            documents = as_documents(payload.pop("documents", None)) or documents
            payload = "\n".join(str(item) if key == "question" else f"{key}: {item}" for key, item in payload.items())
        return (f"Your task: {defuse_value(well_formed(str(payload)))}" if payload else ""), documents

    def show(self, message: PactMessage, own: bool = False) -> str:
        """A message as it reads in a prompt."""
        key, shown = (message.id, own), self.run.shown
        if key not in shown:
            protocol = self.graph.protocols.get((message.sender, message.protocol), _PLAIN)
            shown[key] = prompt.render_message(message, protocol, own=own)
        return shown[key]

    def routes(self, goto: Any = (), only: Sequence[str] = ()) -> tuple[Route, ...]:
        """The node's routes, widened to where a `Command` goes, and narrowed to `only` if the sender named readers."""
        default, routes = self.graph.default, self.node.routes
        targets = [t.node if isinstance(t, Send) else t for t in (goto if isinstance(goto, list | tuple) else [goto])]
        known = {reader for route in routes for reader in route.readers}
        extra = tuple(n for n in dict.fromkeys([*targets, *only]) if n not in known and not n.startswith("__"))
        if extra:
            shared = [route for route in routes if route.protocol == default]
            others = [route for route in routes if route.protocol != default and route.readers]
            routes = (Route(default, (shared[0].readers if shared else ()) + extra), *others)
        if only:
            routes = tuple(
                Route(r.protocol, named) for r in routes if (named := tuple(n for n in r.readers if n in only))
            )
        return routes or self.node.routes[:1]

    def forward(self, message: PactMessage, goto: Any = ()) -> Messages:
        """A message that no model generated, once for each route."""
        return [(route, route.protocol.forward(message)) for route in self.routes(goto, message.to)]

    def abandon(self, error: BaseException, charges: Sequence[Charge], update: TaskUpdate | None) -> None:
        """Keep what this turn had spent and changed when `error` broke it off."""
        unfinished = self.run.journal.unfinished
        cause = (
            describe(error) if isinstance(error, Exception) and not isinstance(error, GraphBubbleUp) else _BROKEN_OFF
        )
        earlier = unfinished.get(self.place, Unfinished()).charges
        unfinished[self.place] = Unfinished(cause, (*earlier, *charges), update or None)

    def emit(self, **event: Any) -> None:
        """Tell whoever follows the `custom` stream."""
        runtime.emit(self.config, {**event, "agent": self.name})


def check_readable(channel: Channel) -> None:
    if channel.unreadable:
        raise InputError(
            f"The channel was given something that is not a turn: {channel.unreadable[0]}. "
            "To send a message, return a PactMessage from a node."
        )
