"""A team stores each step before it starts the next. With LangGraph's default, a crash repeats finished turns.

Graphs that run inside a node inherit the mode, and in this mode LangGraph fails on one that has no checkpointer.
"""

from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph._internal._config import ensure_config
from langgraph.pregel import Pregel

_MODE = "__pregel_durability"
_BY_DEFAULT = "__pactgraph_sync_by_default"

UNCHECKPOINTED = {_MODE: "async"}
"""For the `configurable` of a graph that has no checkpointer."""


def with_durability(
    team: Pregel[Any, Any, Any, Any], config: RunnableConfig, options: dict[str, Any]
) -> dict[str, Any]:
    """The options for a run of `team`, whose own `config` this may add to."""
    given = ensure_config(team.config, config)["configurable"]
    if options.get("durability") or "checkpoint_during" in options:
        config["configurable"][_BY_DEFAULT] = False
    elif not team._resolve_checkpointer({"configurable": given}):
        config["configurable"].update(UNCHECKPOINTED if _MODE in given else {})
    elif given.get(_BY_DEFAULT) or _MODE not in given:
        config["configurable"][_BY_DEFAULT] = True
        return {**options, "durability": "sync"}
    return options


def spare_other_graphs(config: RunnableConfig) -> None:
    """Keep the default from the graphs that a node calls, unless they are teams. In place: LangChain shares it."""
    if config["configurable"].get(_BY_DEFAULT):
        config["configurable"].update(UNCHECKPOINTED)
