"""A compiled team: LangGraph's compiled graph, with a scope around each run."""

from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, contextmanager
from typing import TYPE_CHECKING, Any

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.graph.state import CompiledStateGraph

from pactgraph.budget import Purse
from pactgraph.scope import OPENING, SCOPE, Scope

if TYPE_CHECKING:
    from pactgraph.graph import PactGraph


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
        given = (config or {}).get("configurable") or {}
        ambient = (var_child_runnable_config.get() or {}).get("configurable") or {}
        outer: Scope | None = given.get(SCOPE) or ambient.get(SCOPE)
        scope = Scope(Purse(self.source.budget, outer.purse if outer else None), opening=given.get(OPENING, ()))
        yield {**(config or {}), "configurable": {**given, SCOPE: scope, OPENING: ()}}

    # Every way of running a graph goes through these two. Type checkers keep LangGraph's own overloads.
    if not TYPE_CHECKING:

        def stream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Iterator[Any]:
            with self._scoped(config) as scoped:
                yield from super().stream(input, scoped, **kwargs)

        async def astream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> AsyncIterator[Any]:
            with self._scoped(config) as scoped:
                async with aclosing(super().astream(input, scoped, **kwargs)) as chunks:
                    async for chunk in chunks:
                        yield chunk
