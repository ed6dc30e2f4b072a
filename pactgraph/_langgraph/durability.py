"""A team stores each step before it starts the next. With LangGraph's default, a crash repeats finished turns.

Graphs that run inside a node inherit the mode, and in this mode LangGraph fails on one that has no checkpointer.
"""

from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph._internal._config import ensure_config
from langgraph.pregel import Pregel

from pactgraph._langgraph.runtime import DURABILITY, SYNC_BY_DEFAULT, UNCHECKPOINTED


def with_durability(
    team: Pregel[Any, Any, Any, Any], config: RunnableConfig, options: dict[str, Any]
) -> dict[str, Any]:
    """The options for a run of `team`, whose own `config` this may add to."""
    given = ensure_config(team.config, config)["configurable"]
    if options.get("durability") or "checkpoint_during" in options:
        config["configurable"][SYNC_BY_DEFAULT] = False
    elif not team._resolve_checkpointer({"configurable": given}):
        config["configurable"].update(UNCHECKPOINTED if DURABILITY in given else {})
    elif given.get(SYNC_BY_DEFAULT) or DURABILITY not in given:
        config["configurable"][SYNC_BY_DEFAULT] = True
        return {**options, "durability": "sync"}
    return options
