"""An agent whose loop is a LangChain agent graph. It is watched from outside, and its messages stay private."""

from collections.abc import Sequence
from contextlib import aclosing, closing
from typing import Any
from uuid import UUID

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs
from langgraph.errors import ParentCommand
from langgraph.pregel import Pregel
from opentelemetry.trace import Span
from pydantic import BaseModel

from pactgraph._langgraph.agent_graph import CARRIED
from pactgraph._langgraph.runtime import UNCHECKPOINTED, unstreamed
from pactgraph.base.effects import Blocking, Effects
from pactgraph.base.text import estimate_tokens
from pactgraph.errors import PactError
from pactgraph.ledger import Usage
from pactgraph.models.hosted import as_model_error
from pactgraph.models.usage import read_reply, read_usage
from pactgraph.protocols.reply import Reply
from pactgraph.turns.client import Request
from pactgraph.turns.context import TurnContext
from pactgraph.turns.loop import AgentLoop
from pactgraph.turns.prompt import with_text
from pactgraph.turns.streaming import AnswerFeed
from pactgraph.turns.tools import WORK, ToolWork
from pactgraph.turns.usage_callback import UsageCallback
from pactgraph.turns.window import Window

REQUEST = "__pactgraph_request"
"""The key of the turn's request in the graph's config, for middleware."""
_OF_ONE_CALL = ("messages", "jump_to", "structured_response", "remaining_steps")
_THREAD_COUNTS = ("thread_model_call_count", "thread_tool_call_count")


class _OutOfRounds(Exception):
    pass


class GraphLoop(AgentLoop):
    def __init__(
        self, graph: Pregel[Any, Any, Any, Any], takes_system: bool, context: TurnContext, window: Window
    ) -> None:
        super().__init__(context, window)
        self._graph, self._takes_system = graph, takes_system
        earlier = (turn.counts for turn in reversed(context.channel.turns) if turn.sender == context.name)
        self._carried: dict[str, Any] = {k: v for k, v in next(earlier, {}).items() if k in graph.channels}
        """The graph's own state. A repair is the same turn, so counts and limits go on from where they were."""

    def _loop(self, request: Request, rounds: int, feed: AnswerFeed | None) -> Effects[Reply | None]:
        graph, callback, given = self._graph, _GraphCallback(self.tools), self._input(request)
        state: dict[str, Any] = {}
        asked: set[str | None] = set()
        extra: RunnableConfig = {"callbacks": [callback], "configurable": {REQUEST: request, WORK: self.tools}}
        extra["configurable"].update(UNCHECKPOINTED if graph.checkpointer is False else {})

        def step(values: dict[str, Any]) -> None:
            # Between steps, where no middleware can take a limit for a failure and retry.
            state.update(values)
            last = values["messages"][-1]
            if isinstance(last, AIMessage):
                asked.update([last.id] if last.tool_calls else [])
            elif len(asked) >= rounds:
                raise _OutOfRounds
            else:
                texts = Request([request.messages[0], *values["messages"]]).texts()
                self.context.run.budget.check(sum(map(estimate_tokens, texts)))

        def follow() -> None:
            with closing(graph.stream(given, config, stream_mode="values")) as stream:  # type: ignore[type-var]
                for values in stream:
                    step(values)

        async def afollow() -> None:
            async with aclosing(graph.astream(given, config, stream_mode="values")) as stream:  # type: ignore[type-var]
                async for values in stream:
                    step(values)

        try:
            with unstreamed(merge_configs(self.context.config, extra)) as config:
                yield Blocking(follow, afollow)
        except _OutOfRounds:
            return None
        except ParentCommand as handoff:
            self.tools.unpack(handoff.args[0])
            return None
        except Exception as error:
            # Only now, so that middleware which retries or falls back has seen the provider's own error.
            if callback.failed and callback.failed[1] is error:
                raise as_model_error(*callback.failed) from error
            raise
        finally:
            self._carried |= {k: v for k, v in state.items() if k in graph.channels and k not in _OF_ONE_CALL}
            self._call_counts = {key: self._carried[key] for key in _THREAD_COUNTS if key in self._carried}
            self._collect(callback, request, state.get("messages", ()))
        return _last_reply(state)

    def _conclude(self, request: Request) -> Effects[Reply]:
        # Through the graph again, so that its middleware sees this request too.
        return (yield from self._loop(request, 2, None)) or Reply("")

    def _input(self, request: Request) -> dict[str, Any]:
        system, first, *rest = request.messages
        # A graph with a system prompt of its own gets ours as the user's words: many providers take only one.
        messages = [first if self._takes_system else with_text(first, f"{system.text}\n\n{first.text}"), *rest]
        given = {key: value for key, value in self.tools.seen_state().items() if key in self._graph.channels}
        carried = {key: value for key, value in self._carried.items() if key not in given}
        return {**given, CARRIED: carried, "messages": [message.model_copy() for message in messages]}

    def _collect(self, callback: "_GraphCallback", request: Request, messages: Sequence[BaseMessage]) -> None:
        """Take the usage and the tool results of one pass through the graph."""
        model, heard = "model", {message.id for _, message, _ in callback.finished}
        self._schemas = callback.schemas or self._schemas
        for call, _, used in callback.finished:
            model, self._generated_tokens = call.model, used.output_tokens
            self._count(model, call.request, used)
        for message in messages:
            if isinstance(message, ToolMessage):
                self.tools.keep(message.name or "tool", message)
            elif isinstance(message, AIMessage) and message.id not in heard and (usage := read_usage(message)):
                # A call from before a pause for approval, which this run of the node did not see.
                self._count(message.response_metadata.get("model_name") or model, request, usage)
                self.context.run.budget.settle(0, usage.total_tokens)

    def _count(self, model: str, request: Request, usage: Usage) -> None:
        # Middleware may have trimmed or summarised the prompt, so only what is still in it was read.
        self._meter.add(model, usage, self._read_in(request), request.chars())


def _last_reply(state: dict[str, Any]) -> Reply:
    if isinstance(structured := state.get("structured_response"), BaseModel):
        return Reply(structured.model_dump_json(by_alias=True), value=structured)
    last: BaseMessage = state["messages"][-1]
    return (
        read_reply(last) if isinstance(last, AIMessage) else Reply(last.text if isinstance(last, ToolMessage) else "")
    )


class _GraphCallback(UsageCallback):
    """It also notes which model failed, and traces the tools that a graph runs without a `ToolNode`."""

    raise_error = True

    def __init__(self, work: ToolWork) -> None:
        super().__init__(work.context, work.context.name, work.context.span)
        self.work = work
        self.schemas: Sequence[dict[str, Any]] = ()
        self.failed: tuple[str, BaseException] | None = None
        self._from_providers: set[UUID] = set()
        self._tool_spans: dict[UUID, Span] = {}

    def on_chat_model_start(self, serialized: Any, messages: Any, *, run_id: UUID, **kwargs: Any) -> None:
        if self.is_direct(kwargs.get("metadata") or {}):
            super().on_chat_model_start(serialized, messages, run_id=run_id, **kwargs)
            self.schemas = self.started[run_id].request.tools
            # pactgraph's own models already raise the errors that callers should see.
            if serialized["id"][0] != "pactgraph":
                self._from_providers.add(run_id)

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        if run_id in self._from_providers and run_id in self.started and not isinstance(error, PactError):
            self.failed = self.started[run_id].model, error
        super().on_llm_error(error, run_id=run_id)

    def on_tool_start(self, serialized: Any, input_str: str, *, run_id: UUID, **kwargs: Any) -> None:
        if self.is_direct(kwargs.get("metadata") or {}):
            tool, arguments, call_id = serialized["name"], kwargs.get("inputs") or input_str, kwargs.get("tool_call_id")
            self.context.emit(type="tool_call", tool=tool, arguments=arguments)
            self._tool_spans[run_id] = self.trace.start_tool(self.name, tool, call_id, arguments, self.span)

    def on_tool_end(self, output: Any, *, run_id: UUID, **kwargs: Any) -> None:
        if span := self._tool_spans.pop(run_id, None):
            self.trace.returned(span, output)
            if isinstance(output, ToolMessage):
                self.work.account_for(output)
            self.trace.finish(span)

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        if span := self._tool_spans.pop(run_id, None):
            self.trace.finish(span, error)
