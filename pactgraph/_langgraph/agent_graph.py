"""Fit a copy of a LangChain agent's graph into a team. The user's own graph stays as it is."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.constants import START
from langgraph.pregel import Pregel
from langgraph.pregel._write import ChannelWrite, ChannelWriteTupleEntry

from pactgraph.base import effects
from pactgraph.base.effects import Effects, EffectsRunnable

CARRIED = "__pactgraph_carried"
"""In the graph's input: state to start from, including the private keys that its input schema leaves out."""


ToolWrapper = Callable[[Any, Callable[[Any], Any]], Effects[Any]]
"""Takes LangGraph's `ToolCallRequest` and the function that executes one."""
ModelWrapper = Callable[[Runnable[Any, Any], Any, RunnableConfig], Effects[Any]]
"""Takes the node that calls the model, and that node's input and config."""


def is_agent_graph(candidate: Any) -> bool:
    """Whether this is a graph that takes chat messages and works in them, as `create_agent`'s does."""
    if not isinstance(candidate, Pregel) or "messages" not in candidate.channels or "channel" in candidate.channels:
        return False
    made_by = ((candidate.config or {}).get("metadata") or {}).get("ls_integration")
    keys = set(candidate.stream_channels_list) - {"messages", "remaining_steps", "structured_response"}
    return made_by == "langchain_create_agent" or not keys


def graph_tools(graph: Pregel[Any, Any, Any, Any]) -> list[BaseTool]:
    return list(getattr(graph.nodes["tools"].bound, "tools_by_name", {}).values()) if "tools" in graph.nodes else []


def fitted(graph: Pregel[Any, Any, Any, Any], wrap: ToolWrapper, generate: ModelWrapper) -> Pregel[Any, Any, Any, Any]:
    """With our wrappers around its tools and its model, and the checkpointer of whichever turn runs it."""
    from langgraph.prebuilt import ToolNode

    nodes = {
        name: node.copy({"bound": _watched(node.bound, wrap)}) if isinstance(node.bound, ToolNode) else node
        for name, node in graph.nodes.items()
    }
    if "model" in nodes and graph_tools(graph):
        model = EffectsRunnable("model", partial(generate, nodes["model"].bound))
        nodes["model"] = nodes["model"].copy({"bound": model})
    if START in nodes:
        # A tuple, as LangGraph joins it to its own.
        carry = ChannelWrite((ChannelWriteTupleEntry(mapper=lambda given: list(given.get(CARRIED, {}).items())),))
        nodes[START] = nodes[START].copy({"writers": [carry, *nodes[START].writers]})
    return graph.copy({"nodes": nodes, "checkpointer": None})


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
