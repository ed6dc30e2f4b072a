"""A compiled team: LangGraph's compiled graph, with a scope around each run."""

from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, contextmanager
from typing import TYPE_CHECKING, Any

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.constants import TAG_NOSTREAM
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command
from opentelemetry.trace import Span

from pactgraph._langgraph import events
from pactgraph._langgraph.durability import with_durability
from pactgraph.errors import InputError
from pactgraph.message import PactMessage
from pactgraph.tracing.spans import RunTrace
from pactgraph.turns.budget import Budget
from pactgraph.turns.scope import OPENING, SCOPE, TEAM, Opening, Scope, read_state

if TYPE_CHECKING:
    from pactgraph.graph.builder import PactGraph


class Team(CompiledStateGraph[Any, Any, Any, Any]):
    """What `PactGraph.compile` and the templates return. Use it as any compiled LangGraph graph."""

    @property
    def source(self) -> "PactGraph":
        """The graph as it was composed. `builder` is the wired copy that runs."""
        return self.builder.source  # type: ignore[attr-defined,no-any-return]

    @property
    def models(self) -> tuple[BaseChatModel, ...]:
        """The models that its agents use, nested teams included."""
        return self.builder.models  # type: ignore[attr-defined,no-any-return]

    @contextmanager
    def _scoped(self, config: RunnableConfig | None) -> Iterator[RunnableConfig]:
        config = config or {}
        given = config.get("configurable") or {}
        ambient = (var_child_runnable_config.get() or {}).get("configurable") or {}
        outer: Scope | None = given.get(SCOPE) or ambient.get(SCOPE)
        opening: Opening | None = given.get(OPENING)
        if outer and opening:
            trace = RunTrace(self.get_name(), outer=outer.trace, seat=opening.seat, turn=opening.turn)
        else:
            trace = RunTrace(self.get_name(), given.get("thread_id"), parent=_measured_in(config))
        purse = Budget(self.source.budget, outer.purse if outer else None)
        scope = Scope(
            purse,
            trace,
            outer is not None,
            opening.turns if opening else (),
            self.channels,
            in_chat=bool(outer and opening and (outer.in_chat or _asked_in_chat(config))),
        )
        for heard in (config, var_child_runnable_config.get() or {}):
            events.keep_private(heard, TEAM)
        try:
            yield {
                **config,
                "configurable": {**given, SCOPE: scope, OPENING: None},
                "metadata": {**(config.get("metadata") or {}), TEAM: f"{self.get_name()}-{id(scope):x}"},
                # Every model call inside a team is private. The answer reaches the stream by another way.
                "tags": [*(config.get("tags") or ()), TAG_NOSTREAM],
            }
        except BaseException as error:
            trace.end(error)
            raise
        trace.end()

    # Every way of running or updating a graph goes through these. Type checkers keep LangGraph's own overloads.
    if not TYPE_CHECKING:

        def stream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Iterator[Any]:
            _refuse_channel_write(input if isinstance(input, Command) else None)
            with self._scoped(config) as scoped:
                yield from super().stream(input, scoped, **with_durability(self, scoped, kwargs))

        async def astream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> AsyncIterator[Any]:
            _refuse_channel_write(input if isinstance(input, Command) else None)
            with self._scoped(config) as scoped:
                async with aclosing(super().astream(input, scoped, **with_durability(self, scoped, kwargs))) as chunks:
                    async for chunk in chunks:
                        yield chunk

        def bulk_update_state(self, config: RunnableConfig, supersteps: Any) -> RunnableConfig:
            _refuse_channel_write(*(update[0] for updates in supersteps for update in updates))
            return super().bulk_update_state(config, supersteps)

        async def abulk_update_state(self, config: RunnableConfig, supersteps: Any) -> RunnableConfig:
            _refuse_channel_write(*(update[0] for updates in supersteps for update in updates))
            return await super().abulk_update_state(config, supersteps)


def _asked_in_chat(config: RunnableConfig) -> bool:
    return bool(read_state(config, "channel")["channel"].asked.origin)


def _measured_in(config: RunnableConfig) -> Span | None:
    """The span that a `Measure` has around this run. A callback cannot make its spans current."""
    manager: Any = config.get("callbacks") or (var_child_runnable_config.get() or {}).get("callbacks")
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
