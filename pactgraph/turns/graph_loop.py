"""An agent whose loop is a LangChain agent graph. It is watched from outside, and its messages stay private."""

from collections import Counter
from collections.abc import Sequence
from contextlib import aclosing, closing
from functools import partial
from itertools import takewhile
from typing import Any
from uuid import UUID

from langchain_core.messages import AIMessage, BaseMessage, ToolCall, ToolMessage
from langchain_core.outputs import LLMResult
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs
from langgraph.errors import GraphInterrupt, ParentCommand
from langgraph.pregel import Pregel
from opentelemetry.trace import Span
from pydantic import BaseModel

from pactgraph._langgraph.agent_graph import CARRIED
from pactgraph._langgraph.runtime import unstreamed
from pactgraph.base.effects import Blocking, Effects
from pactgraph.base.text import estimate_tokens
from pactgraph.errors import PactError
from pactgraph.ledger import Usage
from pactgraph.models.finish import check_finished
from pactgraph.models.hosted import as_model_error
from pactgraph.models.overflow import as_overflow
from pactgraph.models.prices.table import HostedModel
from pactgraph.models.truncation import check_read_whole
from pactgraph.models.usage import priced, read_reply, read_usage
from pactgraph.protocols.reply import Reply
from pactgraph.turns.budget import BudgetSpent, Quote
from pactgraph.turns.client import Request
from pactgraph.turns.context import TurnContext
from pactgraph.turns.graph_tools import CALLS, GraphCalls, GraphTools, NoValidCall
from pactgraph.turns.loop import AgentLoop, direct_reply
from pactgraph.turns.meter import weight
from pactgraph.turns.prompt import with_text
from pactgraph.turns.streaming import AnswerFeed
from pactgraph.turns.tool_results import CallResult
from pactgraph.turns.tools import WORK
from pactgraph.turns.usage_callback import UsageCallback
from pactgraph.turns.window import Window

REQUEST = "__pactgraph_request"
"""The key of the turn's request in the graph's config, for middleware."""
_OF_ONE_CALL = ("messages", "jump_to", "structured_response", "remaining_steps")
_THREAD_COUNTS = ("thread_model_call_count", "thread_tool_call_count")
_HANDOFF = ToolCall(name="handoff", args={}, id=None)


class _OutOfRounds(Exception):
    pass


class GraphLoop(AgentLoop):
    def __init__(
        self,
        graph: Pregel[Any, Any, Any, Any],
        tools: GraphTools,
        takes_system: bool,
        context: TurnContext,
        window: Window,
    ) -> None:
        super().__init__(context, window)
        self._graph, self._takes_system = graph, takes_system
        self._calls, self._signatures = GraphCalls(self.tools, tools), tools.signatures
        self._counted: set[str | None] = set()
        """The ids of the model's replies that are on the meter."""
        earlier = (turn.counts for turn in reversed(context.channel.turns) if turn.sender == context.name)
        self._carried: dict[str, Any] = {k: v for k, v in next(earlier, {}).items() if k in graph.channels}
        """The graph's own state. A repair is the same turn, so counts and limits go on from where they were."""

    def _loop(self, request: Request, rounds: int, feed: AnswerFeed | None) -> Effects[Reply | None]:
        work = self.tools
        if not (number := work.steps):
            yield from self._restore()
        work.steps += 1
        self._calls.closing, work.refused = request.closing, False
        if finished := work.journal.restored[f"pass {number}"]:
            self._carried |= finished[-1]["carried"]
            self._keep(finished[-1]["messages"])
            return _last_reply(finished[-1]) if finished[-1]["replied"] else None
        state: dict[str, Any] = {"messages": []}
        try:
            replied = yield from work.journal.step(number, partial(self._pass, request, rounds, state))
        except GraphInterrupt:
            raise
        except Exception as error:
            self._keep(state["messages"])
            if as_overflow(error) and work.exchange and not request.closing:
                self._note(number, state, replied=False)
            yield from work.journal.save()
            raise
        self._keep(state["messages"])
        if state.get("structured_response") is None:
            self._note(number, state, replied=replied)
        yield from work.journal.save()
        return _last_reply(state) if replied else None

    def _restore(self) -> Effects[None]:
        """Put what was paid and written before a pause back on this turn's account."""
        yield from self.tools.open()
        self._calls.restore()
        for call in self.tools.journal.restored["model"]:
            usage, read = Usage.model_validate(call["usage"]), set(call["read"])
            readings = [reading for reading in self._read_in(None) if reading.message.id in read]
            private = call.get("private", {}).items()
            self._meter.add(call["model"], usage, readings, call["chars"], private=private, replayed=True)
            self._counted.add(call["id"])
            self.tools.charge_again(usage)

    def _note(self, number: int, state: dict[str, Any], *, replied: bool) -> None:
        """A later pass, such as a repair, may yet pause. This one is then not made again."""
        journal, messages = self.tools.journal, state["messages"]
        kept = [m for n, m in enumerate(messages, 1) if isinstance(m, ToolMessage | AIMessage) or n == len(messages)]
        bare = [m.model_copy(update={"artifact": None}) if isinstance(m, ToolMessage) else m for m in kept]
        carried = {key: value for key, value in self._carried.items() if journal.can_store(value)}
        journal.add(f"pass {number}", {"messages": bare, "carried": carried, "replied": replied})

    def _pass(self, request: Request, rounds: int, state: dict[str, Any], keys: dict[str, Any]) -> Effects[bool]:
        """Run the graph once, or on from where it paused, and fill in `state`. Whether it came to a reply."""
        graph, callback, given = self._graph, _GraphCallback(self._calls), self._input(request)
        asked: set[str | None] = set()
        ours = {REQUEST: request, WORK: self.tools, CALLS: self._calls}
        extra: RunnableConfig = {"callbacks": [callback], "configurable": {**keys, **ours}}

        def step(values: dict[str, Any]) -> None:
            # Between steps, where no middleware can take a limit for a failure and retry.
            if self.tools.refused:
                raise BudgetSpent
            if not state["messages"]:
                asked.update(m.id for m in values["messages"] if isinstance(m, AIMessage) and m.tool_calls)
                if not self.tools.journal.restored["paused"]:
                    self._calls.recover(values["messages"])
            else:
                self.tools.journal.moved_on = True
            state.update(values)
            last = values["messages"][-1]
            if isinstance(last, AIMessage):
                asked.update([last.id] if last.tool_calls else [])
            elif len(asked) >= rounds:
                raise _OutOfRounds
            else:
                texts = Request([request.messages[0], *values["messages"]]).texts()
                self.context.run.budget.check(Quote(sum(map(estimate_tokens, texts)), last=self.context.is_last))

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
        except (_OutOfRounds, NoValidCall):
            return False
        except ParentCommand as handoff:
            self._calls.record(f"handoff {self.tools.steps}", CallResult.of(_HANDOFF, handoff.args[0]))
            return False
        except Exception as error:
            # Only now, so that middleware which retries or falls back has seen the provider's own error.
            if callback.failed and callback.failed[1] is error:
                raise as_model_error(*callback.failed, state["messages"]) from error
            raise
        finally:
            self._carried |= {k: v for k, v in state.items() if k in graph.channels and k not in _OF_ONE_CALL}
            self._collect(callback, request, state["messages"])
        return True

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
        """Take the usage of one pass through the graph."""
        model, self._schemas = HostedModel("model"), callback.schemas or self._schemas
        for call, reply, used in callback.finished:
            model = call.hosted
            self._count(model.name, reply, call.request, used)
        for message in messages:
            if isinstance(message, AIMessage) and message.id not in self._counted and (usage := read_usage(message)):
                # A call of a process that was killed, or of a release that kept no journal.
                named = model._replace(name=message.response_metadata.get("model_name") or model.name)
                usage = priced(usage, message, named, self.context.run.prices)
                self._count(named.name, message, request, usage, replayed=True)
                self.tools.charge_again(usage)

    def _count(self, model: str, reply: AIMessage, request: Request, usage: Usage, *, replayed: bool = False) -> None:
        # Middleware may have trimmed or summarised the prompt, so only what is still in it was read.
        read, chars = self._read_in(request), request.chars()
        private = Counter[str]()
        for key, part in self._private_in(request, reply, rewritten=True):
            private[key] += weight(part)
        self._meter.add(model, usage, read, chars, private=private.items(), replayed=replayed)
        self._generated_tokens = usage.output_tokens
        self._counted.add(reply.id)
        call = {"id": reply.id, "model": model, "usage": usage.model_dump(), "chars": chars, "private": dict(private)}
        self.tools.journal.add("model", {**call, "read": [reading.message.id for reading in read]})

    def _keep(self, messages: Sequence[BaseMessage]) -> None:
        self._call_counts = {key: self._carried[key] for key in _THREAD_COUNTS if key in self._carried}
        for message in messages:
            if isinstance(message, ToolMessage):
                self.tools.keep(message.name or "tool", message)


def _last_reply(state: dict[str, Any]) -> Reply:
    if isinstance(structured := state.get("structured_response"), BaseModel):
        return Reply(structured.model_dump_json(by_alias=True), value=structured)
    messages = state["messages"]
    if isinstance(messages[-1], AIMessage):
        return read_reply(messages[-1])
    results = list(takewhile(lambda message: isinstance(message, ToolMessage), reversed(messages)))[::-1]
    if state.get("structured_response") is not None or any(result.status == "error" for result in results):
        return Reply(results[-1].text if results else "")
    return direct_reply(results) if results else Reply("")


class _GraphCallback(UsageCallback):
    """It also notes which model failed, and traces the tools that a graph runs without a `ToolNode`."""

    raise_error = True

    def __init__(self, calls: GraphCalls) -> None:
        context = calls.work.context
        super().__init__(context, context.name, context.span)
        self.calls = calls
        self.schemas: Sequence[dict[str, Any]] = ()
        self.failed: tuple[str, BaseException] | None = None
        self._from_providers: set[UUID] = set()
        self._tool_spans: dict[UUID, Span] = {}

    def on_chat_model_start(self, serialized: Any, messages: Any, *, run_id: UUID, **kwargs: Any) -> None:
        if self.is_direct(kwargs.get("metadata") or {}):
            try:
                super().on_chat_model_start(serialized, messages, run_id=run_id, **kwargs)
            except BudgetSpent:
                self.calls.work.refused = True
                raise
            self.schemas = self.started[run_id].request.tools
            # pactgraph's own models already raise the errors that callers should see.
            if serialized["id"][0] != "pactgraph":
                self._from_providers.add(run_id)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        """An error from here fails the model's call, so middleware can retry it or fall back."""
        if call := self.started.get(run_id):
            super().on_llm_end(response, run_id=run_id)
            reply: AIMessage = response.generations[0][0].message  # type: ignore[union-attr,assignment]
            check_finished(reply, call.hosted.provider, call.hosted.name)
            check_read_whole(call.request.messages, reply, call.hosted.provider, call.hosted.name)

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        if run_id in self._from_providers and run_id in self.started and not isinstance(error, PactError):
            self.failed = self.started[run_id].hosted.name, error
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
                self.calls.record(str(run_id), CallResult(output))
            self.trace.finish(span)

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        if span := self._tool_spans.pop(run_id, None):
            self.trace.finish(span, error)
