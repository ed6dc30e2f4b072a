"""An agent's private tool calls within one turn."""

import copy
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.runnables.config import merge_configs
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.channels import BinaryOperatorAggregate
from langgraph.errors import GraphBubbleUp, is_invalid_resume
from langgraph.types import Command

from pactgraph.base import effects
from pactgraph.base.effects import Effects
from pactgraph.base.text import well_formed
from pactgraph.document import Document
from pactgraph.errors import InputError
from pactgraph.ledger import Charge, Reading, seen_from_outside
from pactgraph.message import PactMessage
from pactgraph.task import TaskState, TaskUpdate, apply_updates
from pactgraph.turns.context import TurnContext
from pactgraph.turns.usage_callback import UsageCallback

ARTIFACT = "pactgraph.message"
WORK = "__pactgraph_work"
"""The key of the turn's `ToolWork` in its tools' config."""
IN_ORDER = "pactgraph_in_order"
"""In a tool's metadata: it builds on the task updates of earlier calls, so a reply's calls must run one by one."""
_NO_UPDATE = TaskUpdate()
_SECONDS_TO_START = 5
_TEAM_KEYS = frozenset({"question", "messages", "channel", "answer", "stop"})


class Toolbox:
    """An agent's tools, run by LangGraph's own ToolNode so that injected state, stores and runtimes work."""

    def __init__(self, owner: str, tools: Sequence[BaseTool]) -> None:
        from langgraph.prebuilt import ToolNode

        names = [tool.name for tool in tools]
        if repeated := sorted({name for name in names if names.count(name) > 1}):
            raise InputError(f"{owner} has two tools named {repeated[0]!r}. Give each its own name.")
        self.schemas = [convert_to_openai_tool(tool) for tool in tools]
        self.in_order = _in_order(tools)
        self.node = ToolNode(
            tools,
            handle_tool_errors=tool_error,
            wrap_tool_call=lambda *args: effects.run(_traced(*args)),
            awrap_tool_call=lambda *args: effects.arun(_traced(*args)),
        )


@dataclass(eq=False)
class ToolWork:
    """What one turn's tools have done so far. The calls and their results never leave the turn."""

    context: TurnContext
    messages_read: int
    """How many messages the prompt holds. The replies of agents that are called as tools are numbered after them."""
    exchange: list[BaseMessage] = field(default_factory=list)
    results: list[Document] = field(default_factory=list)
    readings: list[Reading] = field(default_factory=list)
    """The replies of agents that were called as tools. Each is an edge on the ledger."""
    charges: list[Charge] = field(default_factory=list)
    """What the tools spent on models."""
    update: TaskUpdate | None = None
    state: dict[str, Any] = field(default_factory=dict)
    to_reduce: list[tuple[str, Any]] = field(default_factory=list)
    """Writes to keys with a reducer. Each counts, whereas in `state` the last one wins."""
    goto: list[Any] = field(default_factory=list)
    lock: threading.Lock = field(default_factory=threading.Lock)
    running: dict[tuple[int, str | None], bool] = field(default_factory=dict)
    """In a LangChain agent's graph: for each call that has started, by its reply and id, whether it still runs."""
    called: bool = False

    def seen_state(self) -> dict[str, Any]:
        """The team's state, with what this turn's tools have written so far."""
        state = {**self.context.state, **self.state}
        for key, value in self.to_reduce:
            channel = self.context.run.channels[key]
            channel = channel.from_checkpoint(copy.copy(state[key])) if key in state else channel.copy()
            channel.update([value])
            state[key] = channel.get()
        return state

    def seen_task(self) -> TaskState:
        """The task state, with the updates of this turn's tools so far."""
        context = self.context
        return apply_updates(context.channel.task, [(context.turn_id, context.name, self.update or _NO_UPDATE)])

    def callers(self) -> "list[ToolWork]":
        """The turns in whose tool calls this one runs, outermost first, and then itself."""
        outer: ToolWork | None = self.context.config["configurable"].get(WORK)
        return [*(outer.callers() if outer else ()), self]

    def write(self, key: str, value: Any) -> None:
        if isinstance(self.context.run.channels.get(key), BinaryOperatorAggregate) and key not in _TEAM_KEYS:
            self.to_reduce.append((key, value))
        else:
            self.state[key] = value

    def run(self, toolbox: Toolbox, asked: AIMessage) -> Effects[None]:
        """Run the calls in `asked`. Every call gets a result, even one whose arguments could not be read."""
        self.exchange.append(asked)
        self.called = True
        if len(asked.tool_calls) > 1 and any(call["name"] in toolbox.in_order for call in asked.tool_calls):
            earlier = self.exchange[:-1]
            for call in asked.tool_calls:
                yield from self._call(toolbox, earlier, asked.model_copy(update={"tool_calls": [call]}))
        elif asked.tool_calls:
            yield from self._call(toolbox, self.exchange[:-1], asked)
        for bad in asked.invalid_tool_calls:
            error = "Error: the arguments are not a valid JSON object. Call the tool again."
            self.exchange.append(ToolMessage(error, tool_call_id=bad["id"] or "", status="error"))

    def _call(self, toolbox: Toolbox, earlier: list[BaseMessage], asked: AIMessage) -> Effects[None]:
        config = merge_configs(self.context.config, {"configurable": {WORK: self}})
        outputs = yield from effects.invoke(toolbox.node, {**self.seen_state(), "messages": [*earlier, asked]}, config)
        returned: dict[str | None, ToolMessage] = {}
        for output in outputs if isinstance(outputs, list) else [outputs]:
            returned |= {m.tool_call_id: m for m in self.unpack(output) if isinstance(m, ToolMessage)}
        for call in asked.tool_calls:
            result = returned.get(call["id"]) or ToolMessage("Done.", tool_call_id=call["id"])
            self.keep(call["name"], result)
            self.account_for(result)

    def unpack(self, output: Any) -> Sequence[Any]:
        """Take the routing and state from a tool's output, and return its messages."""
        values = output
        if isinstance(output, Command):
            self.goto += output.goto if isinstance(output.goto, list | tuple) else [output.goto]
            values = output.update if isinstance(output.update, dict) else {}
        for key, value in values.items():
            if key != "messages":
                self.write(key, value)
        messages: Sequence[Any] = values.get("messages", ())
        return messages

    def keep(self, name: str, message: ToolMessage) -> None:
        if not self.called:
            self.recover([message])
        self.exchange.append(message)
        self.results.append(Document(title=name, text=well_formed(message.text)))

    def account_for(self, result: ToolMessage) -> None:
        """Take a task update from the result's artifact. An agent that was called as a tool is also an edge."""
        artifact = result.artifact
        if isinstance(artifact, TaskUpdate):
            self._add(artifact)
        elif _has_own_account(result):
            call = f"{self.context.turn_id}/{self.messages_read + len(self.readings)}"
            message = PactMessage.model_validate({**artifact["message"], "id": call})
            self._add(message.update or _NO_UPDATE)
            self.readings.append(Reading(message, result.text, new=True))
            self.charges += (
                seen_from_outside(Charge.model_validate(charge), (), call) for charge in artifact["charges"]
            )
            self.context.run.trace.wrote(self.context.span, [message])

    def recover(self, messages: Sequence[BaseMessage]) -> None:
        """Take back the task updates of calls from before a pause. A checkpoint holds each as a dict."""
        for artifact in (message.artifact for message in messages if isinstance(message, ToolMessage)):
            stored = isinstance(artifact, dict) and artifact.keys() == TaskUpdate.model_fields.keys()
            if stored or isinstance(artifact, TaskUpdate):
                self._add(TaskUpdate.model_validate(artifact))

    def _add(self, update: TaskUpdate) -> None:
        self.update = (self.update or _NO_UPDATE) + update


def _in_order(tools: Iterable[BaseTool]) -> set[str]:
    return {tool.name for tool in tools if (tool.metadata or {}).get(IN_ORDER)}


def _has_own_account(result: Any) -> bool:
    artifact = getattr(result, "artifact", None)
    return isinstance(artifact, dict) and artifact.get("format") == ARTIFACT


def _traced(request: Any, execute: Callable[[Any], Any]) -> Effects[Any]:
    work: ToolWork = request.runtime.config["configurable"][WORK]
    context, call, result = work.context, request.tool_call, None
    trace = context.run.trace
    context.emit(type="tool_call", tool=call["name"], arguments=call["args"])
    with trace.within(trace.start_tool(context.name, call["name"], call["id"], call["args"], context.span)) as span:
        usage = UsageCallback(context, call["name"], span)
        try:
            with usage.listening():
                result = yield effects.Blocking(lambda: execute(request), lambda: execute(request))
        finally:
            if not _has_own_account(result):
                work.charges.extend(usage.charges())
        trace.returned(span, result)
    return result


def call_in_graph(request: Any, execute: Callable[[Any], Any]) -> Effects[Any]:
    """A tool call in a LangChain agent's graph, with all that a plain agent's has: state, a span, and survival."""
    work: ToolWork = request.runtime.config["configurable"][WORK]
    messages = request.state.get("messages", ()) if isinstance(request.state, dict) else ()
    with work.lock:
        if not work.called:
            work.called = True
            work.recover(messages)
    key = len(messages), request.tool_call["id"]
    work.running[key] = True
    try:
        deadline = time.monotonic() + _SECONDS_TO_START
        for earlier in _calls_before(request, messages):
            # One that finished before a pause does not start again.
            while work.running.get((len(messages), earlier), time.monotonic() < deadline):
                yield from effects.sleep(0.002)
        return (yield from _call_in_graph(work, request, execute))
    finally:
        work.running[key] = False


def _calls_before(request: Any, messages: Sequence[BaseMessage]) -> list[str | None]:
    """The calls of this reply to wait for. The graph starts them all at once."""
    at = next((n for n in reversed(range(len(messages))) if isinstance(messages[n], AIMessage)), len(messages))
    calls, ordered = [c for m in messages[at:] for c in getattr(m, "tool_calls", ())], _in_order(request.runtime.tools)
    ids = [call["id"] for call in calls]
    if request.tool_call["id"] not in ids or not any(call["name"] in ordered for call in calls):
        return []
    answered = {message.tool_call_id for message in messages[at:] if isinstance(message, ToolMessage)}
    return [earlier for earlier in ids[: ids.index(request.tool_call["id"])] if earlier not in answered]


def _call_in_graph(work: ToolWork, request: Any, execute: Callable[[Any], Any]) -> Effects[Any]:
    if isinstance(request.state, dict):
        state = {**work.seen_state(), **request.state}
        request = replace(request, state=state, runtime=replace(request.runtime, state=state))
    try:
        result = yield from _traced(request, execute)
    except Exception as error:
        if isinstance(error, GraphBubbleUp) or is_invalid_resume(error):
            raise
        call = request.tool_call
        return ToolMessage(tool_error(error), tool_call_id=call["id"], name=call["name"], status="error")
    with work.lock:
        for output in result if isinstance(result, list) else [result]:
            # A command to the parent leaves the graph, and is unpacked there.
            is_update = isinstance(output, Command) and isinstance(output.update, dict) and not output.graph
            update = output.update if is_update else {"messages": [output]}
            for key in (update.keys() & work.context.graph.keys) - _TEAM_KEYS:
                work.write(key, update[key])
            for message in update.get("messages", ()):
                if isinstance(message, ToolMessage):
                    work.account_for(message)
    return result


def tool_error(error: Exception) -> str:
    return f"Error: {type(error).__name__}: {error}"
