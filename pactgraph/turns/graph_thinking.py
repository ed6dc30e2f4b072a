"""An agent whose loop is a LangChain agent graph. It is watched from outside, and its messages stay private."""

from contextlib import aclosing, closing
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, LLMResult
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs
from langgraph.errors import ParentCommand
from langgraph.pregel import Pregel
from opentelemetry.trace import Span
from pydantic import BaseModel

from pactgraph._langgraph.durability import UNCHECKPOINTED
from pactgraph.base.effects import Blocking, Effects
from pactgraph.base.text import estimate_tokens
from pactgraph.errors import PactError
from pactgraph.ledger import Usage
from pactgraph.models.hosted import as_model_error
from pactgraph.models.usage import estimate_usage, read_reply, read_usage
from pactgraph.protocols.reply import Reply
from pactgraph.turns import streaming
from pactgraph.turns.agent_graph import CARRIED
from pactgraph.turns.client import Request
from pactgraph.turns.meter import Meter
from pactgraph.turns.scope import TEAM
from pactgraph.turns.seat import Sitting
from pactgraph.turns.tab import in_a_tool
from pactgraph.turns.thinking import Thinking
from pactgraph.turns.tool_loop import WORK

REQUEST = "__pactgraph_request"
"""The key of the turn's request in the graph's config, for middleware."""
_OF_ONE_CALL = ("messages", "jump_to", "structured_response", "remaining_steps")
_THREAD_COUNTS = ("thread_model_call_count", "thread_tool_call_count")


class _OutOfRounds(Exception):
    pass


def is_agent_graph(candidate: Any) -> bool:
    """Whether this is a graph that takes chat messages and works in them, as `create_agent`'s does."""
    if not isinstance(candidate, Pregel) or "messages" not in candidate.channels or "channel" in candidate.channels:
        return False
    made_by = ((candidate.config or {}).get("metadata") or {}).get("ls_integration")
    keys = set(candidate.stream_channels_list) - {"messages", "remaining_steps", "structured_response"}
    return made_by == "langchain_create_agent" or not keys


class GraphThinking(Thinking):
    def __init__(self, graph: Pregel[Any, Any, Any, Any], takes_system: bool, sitting: Sitting, meter: Meter) -> None:
        super().__init__(sitting, meter)
        self.graph, self.takes_system = graph, takes_system
        earlier = (turn.counts for turn in reversed(sitting.channel.turns) if turn.sender == sitting.seat.name)
        self.carried: dict[str, Any] = {k: v for k, v in next(earlier, {}).items() if k in graph.channels}
        """The graph's own state. A repair is the same turn, so counts and limits go on from where they were."""

    def think(self, request: Request, rounds: int) -> Effects[Reply | None]:
        sitting, watcher = self.sitting, _Watcher(self)
        state: dict[str, Any] = {}
        asked: set[str | None] = set()
        system, first, *rest = request.messages
        # A graph with a system prompt of its own gets ours as the user's words: many providers take only one.
        messages = [first if self.takes_system else HumanMessage(f"{system.text}\n\n{first.text}"), *rest]
        given = {key: value for key, value in self.work.seen_state().items() if key in self.graph.channels}
        given[CARRIED] = {key: value for key, value in self.carried.items() if key not in given}
        given["messages"] = [message.model_copy() for message in messages]
        extra: RunnableConfig = {"callbacks": [watcher], "configurable": {REQUEST: request, WORK: self.work}}
        extra["configurable"].update(UNCHECKPOINTED if self.graph.checkpointer is False else {})

        def step(values: dict[str, Any]) -> None:
            # Between steps, where no middleware can take a limit for a failure and retry.
            state.update(values)
            last = values["messages"][-1]
            if isinstance(last, AIMessage):
                asked.update([last.id] if last.tool_calls else [])
            elif len(asked) >= rounds:
                raise _OutOfRounds
            else:
                sitting.scope.purse.check(sum(map(estimate_tokens, Request([system, *values["messages"]]).texts())))

        def follow() -> None:
            with closing(self.graph.stream(given, config, stream_mode="values")) as stream:  # type: ignore[type-var]
                for values in stream:
                    step(values)

        async def afollow() -> None:
            async with aclosing(self.graph.astream(given, config, stream_mode="values")) as stream:  # type: ignore[type-var]
                async for values in stream:
                    step(values)

        try:
            with streaming.unstreamed(merge_configs(sitting.config, extra)) as config:
                yield Blocking(follow, afollow)
        except _OutOfRounds:
            return None
        except ParentCommand as handoff:
            self.work.unpack(handoff.args[0])
            return None
        except Exception as error:
            # Only now, so that middleware which retries or falls back has seen the provider's own error.
            if watcher.failed and watcher.failed[1] is error:
                raise as_model_error(*watcher.failed) from error
            raise
        finally:
            self.carried |= {k: v for k, v in state.items() if k in self.graph.channels and k not in _OF_ONE_CALL}
            self.counts = {key: self.carried[key] for key in _THREAD_COUNTS if key in self.carried}
            for message in state.get("messages", ()):
                if isinstance(message, ToolMessage):
                    self.work.keep(message.name or "tool", message)
                elif isinstance(message, AIMessage) and message.id not in watcher.seen and read_usage(message):
                    # A call from before a pause for approval, which this run of the node did not see.
                    watcher.count(message.response_metadata.get("model_name") or watcher.model, request, message)
        return _last_reply(state)

    def conclude(self, request: Request) -> Effects[Reply]:
        # Through the graph again, so that its middleware sees this request too.
        return (yield from self.think(request, 2)) or Reply("")


def _last_reply(state: dict[str, Any]) -> Reply:
    if isinstance(structured := state.get("structured_response"), BaseModel):
        return Reply(structured.model_dump_json(by_alias=True), value=structured)
    last: BaseMessage = state["messages"][-1]
    return (
        read_reply(last) if isinstance(last, AIMessage) else Reply(last.text if isinstance(last, ToolMessage) else "")
    )


class _Watcher(BaseCallbackHandler):
    """Meters and traces the graph's calls."""

    run_inline = True
    raise_error = True

    def __init__(self, thinking: GraphThinking) -> None:
        self.thinking = thinking
        self.name, self.trace = thinking.sitting.seat.name, thinking.sitting.scope.trace
        self.model = "model"
        self.failed: tuple[str, BaseException] | None = None
        self.hosted: set[UUID] = set()
        self.seen: set[str | None] = set()
        self.spans: dict[UUID, Span] = {}
        self.calls: dict[UUID, tuple[str, str, Request]] = {}

    def on_chat_model_start(
        self, serialized: Any, messages: list[list[BaseMessage]], *, run_id: UUID, metadata: Any = None, **kwargs: Any
    ) -> None:
        metadata, sitting = metadata or {}, self.thinking.sitting
        if not self._is_ours(metadata):
            return
        request = Request(messages[0], (kwargs.get("invocation_params") or {}).get("tools") or ())
        provider, model = metadata.get("ls_provider") or "", metadata.get("ls_model_name") or "model"
        self.calls[run_id] = provider, model, request
        self.thinking.tools = request.tools
        if (kwargs.get("invocation_params") or {}).get("_type") != "scripted":
            self.hosted.add(run_id)
        self.spans[run_id] = self.trace.start_chat(self.name, provider, model, request.messages, sitting.span)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        generation = response.generations[0][0]
        if run_id not in self.calls or not isinstance(generation, ChatGeneration):
            return
        (provider, model, request), message = self.calls.pop(run_id), generation.message
        assert isinstance(message, AIMessage)
        usage = self.count(model, request, message)
        self.model, self.thinking.generated = model, usage.output_tokens
        self.trace.replied(self.spans[run_id], provider, model, message, usage)
        self._end(run_id)

    def count(self, model: str, request: Request, message: AIMessage) -> Usage:
        texts, meter = request.texts(), self.thinking.meter
        usage = read_usage(message) or estimate_usage(texts, message, estimate_tokens)
        # Middleware may have trimmed or summarised the prompt, so only what is still in it was read.
        meter.add(model, usage, [r for r in meter.readings if any(r.text in text for text in texts)], request.chars())
        self.thinking.sitting.scope.purse.settle(0, usage.total_tokens)
        self.seen.add(message.id)
        return usage

    def on_tool_start(self, serialized: Any, input_str: str, *, run_id: UUID, **kwargs: Any) -> None:
        if self._is_ours(kwargs.get("metadata") or {}):
            tool, arguments = serialized["name"], kwargs.get("inputs") or input_str
            streaming.report_tool_call(self.thinking.sitting.caller, tool, arguments)
            self.spans[run_id] = self.trace.start_tool(
                self.name, tool, kwargs.get("tool_call_id"), arguments, self.thinking.sitting.span
            )

    def on_tool_end(self, output: Any, *, run_id: UUID, **kwargs: Any) -> None:
        if run_id in self.spans:
            self.trace.returned(self.spans[run_id], output)
            if isinstance(output, ToolMessage):
                self.thinking.work.account_for(output)
        self._end(run_id)

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        if run_id in self.hosted and run_id in self.calls and not isinstance(error, PactError):
            self.failed = self.calls[run_id][1], error
        self._end(run_id, error)

    on_tool_error = on_llm_error

    def _is_ours(self, metadata: dict[str, Any]) -> bool:
        """A tool that a `ToolNode` runs has its own tab, and a pactgraph team its own account."""
        sitting = self.thinking.sitting
        return not in_a_tool(sitting) and metadata.get(TEAM) == sitting.config["metadata"].get(TEAM)

    def _end(self, run_id: UUID, error: BaseException | None = None) -> None:
        if span := self.spans.pop(run_id, None):
            self.trace.finish(span, error)
