"""The tool calls in a LangChain agent's graph, with all that a plain agent's have: state, spans, and survival."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.errors import GraphBubbleUp, is_invalid_resume
from langgraph.types import Command

from pactgraph.base import effects
from pactgraph.base.effects import Effects
from pactgraph.turns import mending
from pactgraph.turns.tool_results import CallResult, extended, tool_error
from pactgraph.turns.tools import TEAM_KEYS, ToolWork, in_order, traced

CALLS = "__pactgraph_calls"
"""The key of the turn's `GraphCalls` in the graph's config."""
_SECONDS_TO_START = 5


class NoValidCall(Exception):
    """The model keeps writing calls that cannot be read. It must go on without its tools."""


@dataclass(eq=False)
class GraphTools:
    """What is known of a graph's tools before any turn."""

    tools: Sequence[BaseTool]
    limit: int | None

    @cached_property
    def signatures(self) -> mending.Signatures:
        return mending.signatures([convert_to_openai_tool(tool) for tool in self.tools])


@dataclass(eq=False)
class GraphCalls:
    """One turn's calls."""

    work: ToolWork
    tools: GraphTools
    closing: bool = False
    running: dict[str, bool] = field(default_factory=dict)
    """For each call that has started, by its key, whether it still runs."""
    applied: set[str] = field(default_factory=set)

    def restore(self) -> None:
        """Take back what the calls from before a pause wrote. The graph itself remembers their results."""
        for key, stored in self.work.journal.restored["effects"]:
            self.running[key] = False
            self.applied.add(key)
            self.work.apply(key, CallResult(**stored))

    def recover(self, messages: Sequence[BaseMessage]) -> None:
        """Release d98d84a kept no journal, so its task updates are only in the graph's messages."""
        for message in messages:
            if isinstance(message, ToolMessage):
                self.record(f"recovered {message.id}", CallResult(message))

    def record(self, key: str, result: CallResult) -> None:
        work = self.work
        with work.lock:
            if key not in self.applied:
                self.applied.add(key)
                work.apply(key, result)
                work.journal.add("effects", (key, result.stored(work.journal.can_store)))

    def call(self, request: Any, execute: Callable[[Any], Any]) -> Effects[Any]:
        messages = request.state.get("messages", ()) if isinstance(request.state, dict) else ()
        asked = next((message for message in reversed(messages) if isinstance(message, AIMessage)), AIMessage(""))
        reply = f"call {self.work.steps}.{asked.id}.{len(messages)}"
        key = f"{reply}.{request.tool_call['id']}"
        self.running[key] = True
        try:
            deadline = time.monotonic() + _SECONDS_TO_START
            for earlier in _calls_before(request, messages):
                while self.running.get(f"{reply}.{earlier}", time.monotonic() < deadline):
                    yield from effects.sleep(0.002)
            position = next((n for n, call in enumerate(asked.tool_calls) if call["id"] == request.tool_call["id"]), 0)
            with self.work.journal.asking(position):
                return (yield from self._call(key, request, execute, len(asked.tool_calls) or 1))
        finally:
            self.running[key] = False

    def _call(self, key: str, request: Any, execute: Callable[[Any], Any], calls: int) -> Effects[Any]:
        work, call = self.work, request.tool_call
        if isinstance(request.state, dict):
            state = {**work.seen_state(), **request.state}
            request = replace(request, state=state, runtime=replace(request.runtime, state=state))
        try:
            output = yield from traced(work, key, request, execute)
        except Exception as error:
            if isinstance(error, GraphBubbleUp) or is_invalid_resume(error):
                raise
            output = ToolMessage(tool_error(error), tool_call_id=call["id"], name=call["name"], status="error")
        # A command to the parent leaves the graph, and is unpacked there.
        inside = [item for item in _listed(output) if not (isinstance(item, Command) and item.graph)]
        result = CallResult.of(call, inside)
        work.fit(result.message, self.tools.limit, calls)
        writes = [write for write in result.writes if write[0] in work.context.graph.keys and write[0] not in TEAM_KEYS]
        self.record(key, CallResult(result.message, writes=writes))
        yield from work.journal.save()
        return output

    def generate(self, model_node: Runnable[Any, Any], state: Any, config: RunnableConfig) -> Effects[Any]:
        """The model node's output, with its calls mended. The graph would take an unreadable one for the answer."""
        if self.closing or not isinstance(state, dict):
            return (yield from effects.invoke(model_node, state, config))
        *earlier, last = state["messages"]
        for _ in range(mending.TRIES):
            try:
                output = yield from effects.invoke(model_node, state, config)
            except Exception as error:
                if isinstance(error, GraphBubbleUp) or not mending.is_refused_call(error):
                    raise
            else:
                if self._mend(output):
                    return output
            state = {**state, "messages": [*earlier, extended(last, mending.CALL_AGAIN)]}
        raise NoValidCall

    def _mend(self, output: Any) -> bool:
        """In place. Whether the graph can go on with it."""
        for item in _listed(output):
            update = item.update if isinstance(item, Command) else item
            messages = update.get("messages") if isinstance(update, dict) else None
            if isinstance(messages, list) and messages and isinstance(messages[-1], AIMessage):
                reply = messages[-1] = mending.mended(messages[-1], self.tools.signatures)
                messages += mending.results_of_unreadable(reply)
                return bool(reply.tool_calls or not (reply.invalid_tool_calls or mending.was_dropped(reply)))
        return True


def call_in_graph(request: Any, execute: Callable[[Any], Any]) -> Effects[Any]:
    calls: GraphCalls = request.runtime.config["configurable"][CALLS]
    return calls.call(request, execute)


def generate_in_graph(model_node: Runnable[Any, Any], state: Any, config: RunnableConfig) -> Effects[Any]:
    calls: GraphCalls = config["configurable"][CALLS]
    return calls.generate(model_node, state, config)


def _listed(output: Any) -> list[Any]:
    return output if isinstance(output, list) else [output]


def _calls_before(request: Any, messages: Sequence[BaseMessage]) -> list[str | None]:
    """The calls of this reply to wait for. The graph starts them all at once."""
    at = next((n for n in reversed(range(len(messages))) if isinstance(messages[n], AIMessage)), len(messages))
    calls, ordered = [c for m in messages[at:] for c in getattr(m, "tool_calls", ())], in_order(request.runtime.tools)
    ids = [call["id"] for call in calls]
    if request.tool_call["id"] not in ids or not any(call["name"] in ordered for call in calls):
        return []
    answered = {message.tool_call_id for message in messages[at:] if isinstance(message, ToolMessage)}
    return [earlier for earlier in ids[: ids.index(request.tool_call["id"])] if earlier not in answered]
