"""An agent's private tool calls within one turn."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.types import Command

from pactgraph import steps
from pactgraph.document import Document
from pactgraph.errors import InputError
from pactgraph.speaker import Caller
from pactgraph.steps import Steps
from pactgraph.task import TaskUpdate
from pactgraph.text import well_formed

_CALLER = "__pactgraph_caller"


class Toolbox:
    """An agent's tools, run by LangGraph's own ToolNode so that injected state, stores and runtimes work."""

    def __init__(self, owner: str, tools: Sequence[BaseTool]) -> None:
        from langgraph.prebuilt import ToolNode

        names = [tool.name for tool in tools]
        if repeated := sorted({name for name in names if names.count(name) > 1}):
            raise InputError(f"{owner} has two tools named {repeated[0]!r}. Give each its own name.")
        self.schemas = [convert_to_openai_tool(tool) for tool in tools]
        self.node = ToolNode(
            tools,
            handle_tool_errors=_tool_error,
            wrap_tool_call=lambda *args: steps.run(_traced(*args)),
            awrap_tool_call=lambda *args: steps.arun(_traced(*args)),
        )


@dataclass
class ToolWork:
    """What has happened in the loop. Only `update`, `state` and `goto` leave the turn."""

    exchange: list[BaseMessage] = field(default_factory=list)
    results: list[Document] = field(default_factory=list)
    update: TaskUpdate = field(default_factory=TaskUpdate)
    state: dict[str, Any] = field(default_factory=dict)
    goto: list[Any] = field(default_factory=list)

    def run(self, toolbox: Toolbox, asked: AIMessage, state: dict[str, Any], caller: Caller) -> Steps[None]:
        """Run the calls in `asked`. Every call gets a result, even one whose arguments could not be read."""
        self.exchange.append(asked)
        outputs: Any = []
        if asked.tool_calls:
            config: RunnableConfig = {
                **caller.config,
                "configurable": {**caller.config["configurable"], _CALLER: caller},
            }
            outputs = yield from steps.invoke(toolbox.node, {**state, **self.state, "messages": self.exchange}, config)
        returned: dict[str | None, ToolMessage] = {}
        for output in outputs if isinstance(outputs, list) else [outputs]:
            returned |= {m.tool_call_id: m for m in self._unpack(output) if isinstance(m, ToolMessage)}
        for call in asked.tool_calls:
            self._keep(call["name"], returned.get(call["id"]) or ToolMessage("Done.", tool_call_id=call["id"]))
        for bad in asked.invalid_tool_calls:
            error = "Error: the arguments are not a valid JSON object. Call the tool again."
            self.exchange.append(ToolMessage(error, tool_call_id=bad["id"] or "", status="error"))

    def _unpack(self, output: Any) -> Sequence[Any]:
        values = output
        if isinstance(output, Command):
            self.goto += output.goto if isinstance(output.goto, list | tuple) else [output.goto]
            values = output.update if isinstance(output.update, dict) else {}
        self.state |= {key: value for key, value in values.items() if key != "messages"}
        messages: Sequence[Any] = values.get("messages", ())
        return messages

    def _keep(self, name: str, message: ToolMessage) -> None:
        self.exchange.append(message)
        self.results.append(Document(title=name, text=well_formed(message.text)))
        if isinstance(message.artifact, TaskUpdate):
            self.update += message.artifact


def _traced(request: Any, execute: Callable[[Any], Any]) -> Steps[Any]:
    caller: Caller = request.runtime.config["configurable"][_CALLER]
    call, trace = request.tool_call, caller.trace
    with trace.within(trace.start_tool(caller.name, call["name"], call["id"], call["args"])) as span:
        result = yield steps.Blocking(lambda: execute(request), lambda: execute(request))
        trace.returned(span, result)
    return result


def _tool_error(error: Exception) -> str:
    return f"Error: {type(error).__name__}: {error}"
