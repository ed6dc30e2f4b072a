"""An agent's private tool calls within one turn."""

import copy
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolCall, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.channels import BinaryOperatorAggregate
from langgraph.errors import ParentCommand

from pactgraph._langgraph.pauses import CALLS, TurnJournal, run_tasks
from pactgraph.agent import Agent
from pactgraph.base import effects
from pactgraph.base.effects import Effects
from pactgraph.base.text import well_formed
from pactgraph.document import Document
from pactgraph.errors import InputError
from pactgraph.ledger import Charge, Reading, Usage, seen_from_outside
from pactgraph.message import PactMessage
from pactgraph.task import TaskState, TaskUpdate, apply_updates
from pactgraph.turns import mending
from pactgraph.turns.async_tools import callable_from_sync, may_be_async_only
from pactgraph.turns.context import TurnContext
from pactgraph.turns.tool_results import CallResult, make_fit, media_of, text_of, tool_error
from pactgraph.turns.usage_callback import UsageCallback

ARTIFACT = "pactgraph.message"
WORK = "__pactgraph_work"
"""The key of the turn's `ToolWork` in its tools' config."""
IN_ORDER = "pactgraph_in_order"
"""In a tool's metadata: it builds on the task updates of earlier calls, so a reply's calls must run one by one."""
TEAM_KEYS = frozenset({"question", "messages", "channel", "answer", "stop"})
_CALL = "__pactgraph_call"
_NO_UPDATE = TaskUpdate()


class Toolbox:
    """An agent's tools, run by LangGraph's own ToolNode so that injected state, stores and runtimes work."""

    def __init__(self, agent: Agent, from_middleware: Sequence[BaseTool] = ()) -> None:
        from langgraph.prebuilt import ToolNode

        tools = [*agent.tools, *from_middleware]
        names = [tool.name for tool in tools]
        if repeated := sorted({name for name in names if names.count(name) > 1}):
            raise InputError(f"{agent.name} has two tools named {repeated[0]!r}. Give each its own name.")
        self.schemas = [*map(convert_to_openai_tool, tools), *agent.provider_tools]
        # Only the provider's own package knows what to make of a tool's extras.
        self.bound = [*tools, *agent.provider_tools] if any(tool.extras for tool in tools) else ()
        self.signatures = mending.signatures(self.schemas)
        self.in_order = in_order(tools)
        self.direct = {tool.name for tool in tools if tool.return_direct}
        self.limit = agent.max_tool_result

        def wrapper(request: Any, execute: Callable[[Any], Any]) -> Effects[Any]:
            configurable = request.runtime.config["configurable"]
            return traced(configurable[WORK], configurable[_CALL], request, execute)

        self.node = ToolNode(
            tools,
            handle_tool_errors=tool_error,
            wrap_tool_call=lambda *args: effects.run(wrapper(*args)),
            awrap_tool_call=lambda *args: effects.arun(wrapper(*args)),
        )


@dataclass(eq=False)
class ToolWork:
    """What one turn's tools have done so far. The calls and their results never leave the turn."""

    context: TurnContext
    messages_read: int
    """How many messages the prompt holds. The replies of agents that are called as tools are numbered after them."""
    exchange: list[BaseMessage] = field(default_factory=list)
    results: list[Document] = field(default_factory=list)
    media: list[Any] = field(default_factory=list)
    """The results' images and files, as content blocks."""
    readings: list[Reading] = field(default_factory=list)
    """The replies of agents that were called as tools. Each is an edge on the ledger."""
    spent: dict[str, list[Charge]] = field(default_factory=partial(defaultdict, list))
    """What each call spent on models, by its key."""
    called: set[str] = field(default_factory=set)
    """The keys of the calls that were made now, and not before a pause."""
    update: TaskUpdate | None = None
    state: dict[str, Any] = field(default_factory=dict)
    to_reduce: list[tuple[str, Any]] = field(default_factory=list)
    """Writes to keys with a reducer. Each counts, whereas in `state` the last one wins."""
    goto: list[Any] = field(default_factory=list)
    lock: threading.Lock = field(default_factory=threading.Lock)
    steps: int = 0
    """How many inner graphs the turn has begun. A resumed turn counts them again, and so finds the one that paused."""
    refused: bool = False
    """Whether the cap refused a call in the agent's graph. Middleware may have taken that for a failure."""
    out_of_budget: bool = False
    """Whether the cap cut off a reply there."""
    journal: TurnJournal = field(init=False)
    """Set by `open`, which a turn without tools or middleware never calls."""

    def open(self) -> Effects[None]:
        """Find what the turn had finished before a pause, if it is being resumed."""
        if hasattr(self, "journal"):
            return
        self.journal = TurnJournal(self.context.config)
        yield from self.journal.open()
        for key, charges in self.journal.restored["spent"]:
            self.spent[key] += (Charge.model_validate({**each, "replayed": True}) for each in charges)
        self.charge_again(sum((charge.usage for charges in self.spent.values() for charge in charges), Usage()))

    def charge_again(self, usage: Usage) -> None:
        """Take from the budget what was paid before a pause. A calling tool does that for the teams around it."""
        self.context.run.budget.spend(usage, own_only=WORK in self.context.config["configurable"])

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
        if isinstance(self.context.run.channels.get(key), BinaryOperatorAggregate) and key not in TEAM_KEYS:
            self.to_reduce.append((key, value))
        else:
            self.state[key] = value

    def run(self, toolbox: Toolbox, prompt: Sequence[BaseMessage], asked: AIMessage) -> Effects[list[ToolMessage]]:
        """Run the calls in `asked`. Every call gets a result, even one whose arguments could not be read."""
        earlier, calls = [*prompt, *self.exchange], asked.tool_calls
        self.exchange.append(asked)
        one_by_one = any(call["name"] in toolbox.in_order for call in calls)
        results: list[CallResult] = []
        for together in [[call] for call in calls] if one_by_one or not calls else [calls]:
            results += yield from self._run_together(toolbox, earlier, asked, together)
        self.exchange += mending.results_of_unreadable(asked)
        for other in (other for result in results for other in result.others):
            self.exchange.append(other)
            self.media += media_of(other)
        return [result.message for result in results]

    def _run_together(
        self, toolbox: Toolbox, earlier: list[BaseMessage], asked: AIMessage, calls: Sequence[ToolCall]
    ) -> Effects[list[CallResult]]:
        journal, state, number = self.journal, self.seen_state(), self.steps
        self.steps += 1
        keys = [f"call {number}.{n}" for n in range(len(calls))]
        done = {key: CallResult(**stored) for key in keys for stored in journal.restored[key]}

        def run_one(n: int, config: RunnableConfig) -> Effects[None]:
            if keys[n] in done:
                return
            given = {**state, "messages": [*earlier, asked.model_copy(update={"tool_calls": [calls[n]]})]}
            config = {**config, "configurable": {**config["configurable"], WORK: self, _CALL: keys[n]}}
            try:
                with journal.asking(n):
                    output = yield from effects.invoke(toolbox.node, given, config)
            except ParentCommand as handoff:
                output = handoff.args[0]
            done[keys[n]] = result = CallResult.of(calls[n], output)
            self.fit(result.message, toolbox.limit, len(asked.tool_calls))
            journal.add(keys[n], result.stored(journal.can_store))
            yield from journal.save()

        if len(done) < len(calls):
            yield from journal.step(CALLS + number, partial(run_tasks, len(calls), run_one, self.context.config))
        for key, call in zip(keys, calls, strict=True):
            self.keep(call["name"], done[key].message)
            self.apply(key, done[key])
        return [done[key] for key in keys]

    def fit(self, result: ToolMessage, limit: int | None, calls: int) -> None:
        """Prepare one of a reply's `calls` results for the model."""
        budget = self.context.run.budget
        make_fit(result, self.context.name, limit, budget.room() // calls if budget.limits else None)

    def keep(self, name: str, message: ToolMessage) -> None:
        self.exchange.append(message)
        self.results.append(Document(title=name, text=well_formed(text_of(message))))
        self.media += media_of(message)

    def apply(self, key: str, result: CallResult) -> None:
        """Take a call's routing, state and task update. An agent that was called as a tool is also an edge."""
        self.goto += result.goto
        for name, value in result.writes:
            self.write(name, value)
        artifact = result.message.artifact
        self.add_update(artifact)
        if isinstance(artifact, dict) and artifact.get("format") == ARTIFACT:
            call = f"{self.context.turn_id}/{self.messages_read + len(self.readings)}"
            message = PactMessage.model_validate({**artifact["message"], "id": call})
            self.add_update(message.update or _NO_UPDATE)
            self.readings.append(Reading(message, result.message.text, new=True))
            # Its own account takes the place of what was overheard.
            earlier = {"replayed": True} if key not in self.called else {}
            own = (Charge.model_validate({**each, **earlier}) for each in artifact["charges"])
            self.spent[key] = [seen_from_outside(charge, (), call) for charge in own]
            self.context.run.trace.wrote(self.context.span, [message])

    def add_update(self, artifact: Any) -> None:
        """If the artifact is a task update. A checkpoint holds one as a dict."""
        stored = isinstance(artifact, dict) and artifact.keys() == TaskUpdate.model_fields.keys()
        if stored or isinstance(artifact, TaskUpdate):
            self.update = (self.update or _NO_UPDATE) + TaskUpdate.model_validate(artifact)


def in_order(tools: Iterable[BaseTool]) -> set[str]:
    return {tool.name for tool in tools if (tool.metadata or {}).get(IN_ORDER)}


def traced(work: ToolWork, key: str, request: Any, execute: Callable[[Any], Any]) -> Effects[Any]:
    """Execute LangGraph's `ToolCallRequest` in a span, and count what it spends, even if it fails or pauses."""
    context, call, trace = work.context, request.tool_call, work.context.run.trace

    def from_sync() -> Any:
        tool = request.tool
        return execute(request.override(tool=callable_from_sync(tool)) if may_be_async_only(tool) else request)

    work.called.add(key)
    context.emit(type="tool_call", tool=call["name"], arguments=call["args"])
    with trace.within(trace.start_tool(context.name, call["name"], call["id"], call["args"], context.span)) as span:
        usage = UsageCallback(context, call["name"], span)
        try:
            with usage.listening():
                result = yield effects.Blocking(from_sync, lambda: execute(request))
        finally:
            if charges := usage.charges():
                work.spent[key] += charges
                work.journal.add("spent", (key, [charge.model_dump(mode="json") for charge in charges]))
        if isinstance(result, ToolMessage) and result.status == "error":
            make_fit(result, context.name, None, None)  # The trace gets no secret either.
        trace.returned(span, result)
    return result
