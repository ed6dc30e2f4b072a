"""A compiled team: LangGraph's compiled graph, with a context around each run."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import aclosing, contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableConfig
from langgraph.constants import TAG_NOSTREAM
from langgraph.graph import StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command
from opentelemetry.trace import Span

from pactgraph._langgraph import events
from pactgraph._langgraph.durability import with_durability
from pactgraph._langgraph.runtime import ambient_config, read_state
from pactgraph.agent import Agent
from pactgraph.archive.saving import SAVED_AS, active_archive, now
from pactgraph.channel import History
from pactgraph.errors import InputError
from pactgraph.graph.last_turn import LastTurn
from pactgraph.graph.so_far import attach_run, run_to_save
from pactgraph.message import PactMessage
from pactgraph.models.prices.parsing import Pricing
from pactgraph.models.prices.price_list import PUBLISHED, PriceList
from pactgraph.protocols.base import EdgeProtocol
from pactgraph.protocols.reply_format import ReplyFormat
from pactgraph.protocols.rules import TeamRules
from pactgraph.selector.selector import Selector
from pactgraph.tracing.spans import RunTrace
from pactgraph.turns.budget import Budget
from pactgraph.turns.client import ModelClient
from pactgraph.turns.context import OPENING, RUN, TEAM, Journal, Opening, RunContext, in_function_of
from pactgraph.turns.decisions import Selection
from pactgraph.turns.usage_callback import UsageCallback


class Arrangement(NamedTuple):
    """How a template made a graph, so that it can be made again with other settings."""

    template: str
    agents: Sequence[Any]
    settings: dict[str, Any]


class GraphDefinition(StateGraph[Any, Any, Any, Any]):
    """A team as it was composed. `PactGraph` has the verbs that fill it in."""

    model: BaseChatModel | None
    protocol: EdgeProtocol
    history: History
    turns: int
    budget: int | None
    max_cost: float | None
    prices: Pricing | None
    selector: Selector | None
    rules: TeamRules
    keep_going: bool
    _members: "dict[str, Agent | Team]"
    _reply_formats: dict[str, type[ReplyFormat]]
    """For the agents that a template asks for something other than their protocol's format."""
    _edge_protocols: dict[tuple[str, str], EdgeProtocol]
    _branch_protocols: dict[tuple[str, str], EdgeProtocol]
    _deals_documents: bool
    _routes_on_output = False
    """Whether routers take the node's output. LangGraph copies the whole state for one that takes the state."""
    _lean = False
    """Whether every agent holds all of the input's documents, and an answer must rest on the documents."""
    _revisits = False
    """Whether an agent that needs to read on gets another turn for it, so that a teammate may go first."""
    _arrangement: Arrangement | None = None


class WiredGraph(StateGraph[Any, Any, Any, Any]):
    """The plain LangGraph graph that runs in a definition's place."""

    source: GraphDefinition
    options: dict[str, Any]
    models: tuple[BaseChatModel, ...]
    selection: Selection | None
    clients: tuple[ModelClient, ...]
    """For its own agents and protocols."""
    teams: "tuple[Team, ...]"
    last_turn: LastTurn | None


class Team(CompiledStateGraph[Any, Any, Any, Any]):
    """What `PactGraph.compile` and the templates return. Use it as any compiled LangGraph graph.

    Example:
        >>> from pactgraph import Agent, ScriptedModel, pipeline
        >>> team = pipeline([Agent("a"), Agent("b")], model=ScriptedModel("Final Answer: 391"), protocol="conclusion")
        >>> out = team.invoke({"question": "What is 17 * 23?"})
        >>> out["answer"], out["stop"]
        ('391', 'answered')
    """

    builder: WiredGraph

    @property
    def source(self) -> GraphDefinition:
        """The graph as it was composed. `builder` is the wired copy that runs."""
        return self.builder.source

    @property
    def models(self) -> tuple[BaseChatModel, ...]:
        """The models that its agents use, nested teams included."""
        return self.builder.models

    @contextmanager
    def _scoped(self, config: RunnableConfig | None, later: list[Callable[[], None]]) -> Iterator[RunnableConfig]:
        """`later` is given what blocks: the saving of the run."""
        config = config or {}
        given = config.get("configurable") or {}
        ambient = ambient_config().get("configurable") or {}
        outer: RunContext | None = given.get(RUN) or ambient.get(RUN)
        opening: Opening | None = given.get(OPENING)
        source, last = self.source, self.builder.last_turn
        budget = Budget(
            source.budget,
            source.max_cost,
            outer.budget if outer else None,
            answers_for_parent=bool(opening and opening.last),
        )
        prices = (outer.prices if outer else PUBLISHED).with_own(source.prices)
        if budget.caps:
            self._check_prices(prices)
        if outer and opening:
            trace = RunTrace(self.get_name(), outer=outer.trace, seat=opening.node, turn=opening.turn)
        else:
            trace = RunTrace(self.get_name(), given.get("thread_id"), parent=_measured_in(config))
        run = RunContext(
            budget,
            trace,
            outer is not None,
            opening.turns if opening else (),
            self.channels,
            in_chat=bool(outer and opening and (outer.in_chat or _asked_in_chat(config))),
            outer_width=opening.width if opening else 1,
            prices=prices,
            last_turn=last.quote if last and budget.answers_under else None,
            journal=opening.journal if opening else Journal(),
        )
        counted = outer and (outer is not in_function_of.get() or _metered(config))
        archive, began, failure = None if counted else active_archive(), now(), None
        try:
            for heard in (config, ambient_config()):
                events.keep_private(heard, TEAM)
            yield {
                **config,
                "configurable": {**given, RUN: run, OPENING: None},
                "metadata": {**(config.get("metadata") or {}), TEAM: f"{self.get_name()}-{id(run):x}"},
                # Every model call inside a team is private. The answer reaches the stream by another way.
                "tags": [*(config.get("tags") or ()), TAG_NOSTREAM],
            }
        except BaseException as error:
            attach_run(error, self.get_name(), run.journal)
            failure = error
            raise
        finally:
            trace.end(failure)
            if archive:
                configs = (ambient_config(), self.config or {}, config)
                archive = archive.for_run(tag for each in configs for tag in _tags_in(each))
                name = given.get(SAVED_AS) or self.get_name()
                later.append(partial(archive.save, partial(run_to_save, name, run.journal, failure), began))

    def _check_prices(self, prices: PriceList) -> None:
        """Refuse a cap that could not be kept, before anything is spent."""
        for client in self.builder.clients:
            client.money_quote(0, prices)
        for team in self.builder.teams:
            team._check_prices(prices.with_own(team.source.prices))

    # Every way of running or updating a graph goes through these. Type checkers keep LangGraph's own overloads.
    if not TYPE_CHECKING:

        def stream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Iterator[Any]:
            _refuse_channel_write(input if isinstance(input, Command) else None)
            later = []
            try:
                with self._scoped(config, later) as scoped:
                    yield from super().stream(input, scoped, **with_durability(self, scoped, kwargs))
            finally:
                for work in later:
                    work()

        async def astream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> AsyncIterator[Any]:
            _refuse_channel_write(input if isinstance(input, Command) else None)
            later = []
            try:
                with self._scoped(config, later) as scoped:
                    stream = super().astream(input, scoped, **with_durability(self, scoped, kwargs))
                    async with aclosing(stream) as chunks:
                        async for chunk in chunks:
                            yield chunk
            finally:
                for work in later:
                    # A loop that is closing starts no more threads.
                    with suppress(RuntimeError):
                        await asyncio.shield(asyncio.get_running_loop().run_in_executor(None, work))

        def bulk_update_state(self, config: RunnableConfig, supersteps: Any) -> RunnableConfig:
            _refuse_channel_write(*(update[0] for updates in supersteps for update in updates))
            return super().bulk_update_state(config, supersteps)

        async def abulk_update_state(self, config: RunnableConfig, supersteps: Any) -> RunnableConfig:
            _refuse_channel_write(*(update[0] for updates in supersteps for update in updates))
            return await super().abulk_update_state(config, supersteps)


def _tags_in(config: RunnableConfig) -> list[str]:
    """Inside another graph, the tags of the outermost run are on the callback manager."""
    return [*getattr(config.get("callbacks"), "inheritable_tags", ()), *(config.get("tags") or ())]


def _asked_in_chat(config: RunnableConfig) -> bool:
    return bool(read_state(config, "channel")["channel"].asked.origin)


def _metered(config: RunnableConfig) -> bool:
    """Whether an agent's ledger counts every call from here on, as it does within a tool."""
    managers = (config.get("callbacks"), ambient_config().get("callbacks"))
    return any(isinstance(each, UsageCallback) for manager in managers for each in getattr(manager, "handlers", ()))


def _measured_in(config: RunnableConfig) -> Span | None:
    """The span that a `Measure` has around this run. A callback cannot make its spans current."""
    manager: Any = config.get("callbacks") or ambient_config().get("callbacks")
    measures = (handler for handler in getattr(manager, "handlers", ()) if hasattr(handler, "_span_of"))
    return next((measure._span_of(manager.parent_run_id) for measure in measures), None)


def _refuse_channel_write(*updates: Any) -> None:
    """Only a node can give a message its place in the order. Stored without one, it would break the thread."""
    for update in updates:
        values = update.update if isinstance(update, Command) else update
        written = values.get("channel", {"number": 0}) if isinstance(values, dict) else {"number": 0}
        if isinstance(values, PactMessage) or not (isinstance(written, dict) and "number" in written):
            raise InputError(
                "The channel cannot be written from outside. To let a person speak in a run, add a function node "
                "that returns interrupt(...), and resume with Command(resume=TEXT)."
            )
