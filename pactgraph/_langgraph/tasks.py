"""Run work in parallel inside a node, so that what is finished outlives a crash."""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Annotated, Any, TypedDict

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.graph import START, StateGraph
from langgraph.pregel import Pregel
from langgraph.types import Send

from pactgraph.base import effects
from pactgraph.base.effects import Effects, EffectsRunnable

_SCRATCHPAD, _STREAM, _TASK = "__pregel_scratchpad", "__pregel_stream", "__pactgraph_task"
_AFTER_THE_TOOLS = 1_000_000
"""A node's inner graphs are stored under their numbers, and those of its tool calls count from 0."""


def stored_tasks(
    number: int, count: int, task: Callable[[int], Effects[Any]], node: RunnableConfig, at_once: int
) -> Effects[list[Any]]:
    """What `task` returns for each index, as plain JSON. When the node runs again, a finished index is not repeated.

    `number` tells this batch from the node's others.
    """
    configurable = {key: value for key, value in node["configurable"].items() if key != _STREAM}
    scratchpad = replace(configurable[_SCRATCHPAD], subgraph_counter=lambda: _AFTER_THE_TOOLS + number)
    # No stream or callback hears of the inner graph.
    config: RunnableConfig = {
        "configurable": {**configurable, _SCRATCHPAD: scratchpad, _TASK: task},
        "max_concurrency": at_once,
    }
    token = var_child_runnable_config.set(config)
    try:
        done = yield from effects.invoke(_fan_out(), {"count": count}, config)
    finally:
        var_child_runnable_config.reset(token)
    return [result for _, result in sorted(done["results"], key=operator.itemgetter(0))]


class _Batch(TypedDict):
    count: int
    results: Annotated[list[Any], operator.add]


def _run(index: int, config: RunnableConfig) -> Effects[Any]:
    return {"results": [[index, (yield from config["configurable"][_TASK](index))]]}


@cache
def _fan_out() -> Pregel[Any, Any, Any, Any]:
    graph = StateGraph(_Batch).add_node("task", EffectsRunnable("task", _run))
    sends = effects.inline("tasks", lambda state, _: [Send("task", n) for n in range(state["count"])])
    return graph.add_conditional_edges(START, sends, ["task"]).compile(name="tasks")
