"""Fit a copy of a LangChain agent's graph into a team. The user's own graph stays as it is."""

import copy
from collections.abc import Callable
from typing import Any

from langgraph.constants import START
from langgraph.pregel import Pregel
from langgraph.pregel._write import ChannelWrite, ChannelWriteTupleEntry

from pactgraph.base import effects
from pactgraph.base.effects import Effects

CARRIED = "__pactgraph_carried"
"""In the graph's input: state to start from, including the private keys that its input schema leaves out."""


ToolWrapper = Callable[[Any, Callable[[Any], Any]], Effects[Any]]
"""Takes LangGraph's `ToolCallRequest` and the function that executes one."""


def is_agent_graph(candidate: Any) -> bool:
    """Whether this is a graph that takes chat messages and works in them, as `create_agent`'s does."""
    if not isinstance(candidate, Pregel) or "messages" not in candidate.channels or "channel" in candidate.channels:
        return False
    made_by = ((candidate.config or {}).get("metadata") or {}).get("ls_integration")
    keys = set(candidate.stream_channels_list) - {"messages", "remaining_steps", "structured_response"}
    return made_by == "langchain_create_agent" or not keys


def tool_names(graph: Pregel[Any, Any, Any, Any]) -> list[str]:
    return list(getattr(graph.nodes["tools"].bound, "tools_by_name", ())) if "tools" in graph.nodes else []


def fitted(graph: Pregel[Any, Any, Any, Any], wrap: ToolWrapper) -> Pregel[Any, Any, Any, Any]:
    """Its messages stay out of checkpoints, unless it pauses for approval: it must resume the very call approved."""
    from langgraph.prebuilt import ToolNode

    nodes = {
        name: node.copy({"bound": _watched(node.bound, wrap)}) if isinstance(node.bound, ToolNode) else node
        for name, node in graph.nodes.items()
    }
    if START in nodes:
        # A tuple, as LangGraph joins it to its own.
        carry = ChannelWrite((ChannelWriteTupleEntry(mapper=lambda given: list(given.get(CARRIED, {}).items())),))
        nodes[START] = nodes[START].copy({"writers": [carry, *nodes[START].writers]})
    pauses = any("HumanInTheLoop" in node for node in graph.nodes)
    return graph.copy({"nodes": nodes, "checkpointer": None if pauses else False})


def _watched(tools: Any, wrap: ToolWrapper) -> Any:
    """The same tools, with our wrapper around the user's: their middleware sees an exception before the agent does."""
    sync, asynchronous, tools = tools._wrap_tool_call, tools._awrap_tool_call, copy.copy(tools)
    tools.func, tools.afunc = tools._func, tools._afunc
    tools._wrap_tool_call = _around(wrap, sync, effects.run)
    # With only a sync wrapper, LangGraph uses that one in async runs too.
    if asynchronous or not sync:
        tools._awrap_tool_call = _around(wrap, asynchronous, effects.arun)
    return tools


def _around(wrap: ToolWrapper, theirs: Callable[..., Any] | None, drive: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(request: Any, execute: Callable[[Any], Any]) -> Any:
        return drive(wrap(request, (lambda asked: theirs(asked, execute)) if theirs else execute))

    return wrapper
