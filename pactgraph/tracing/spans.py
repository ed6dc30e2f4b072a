"""The spans and metrics of one run, by OpenTelemetry's GenAI conventions. With nobody collecting, they cost nothing."""

import asyncio
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage
from langgraph.errors import GraphBubbleUp
from opentelemetry import context, metrics, trace
from opentelemetry.trace import INVALID_SPAN, Span, SpanKind, StatusCode

from pactgraph.base.text import describe, redacted
from pactgraph.decision import Decision
from pactgraph.ledger import Charge, Ledger, Reading, Usage
from pactgraph.message import PactMessage, qualify
from pactgraph.tracing import content, setup

_OPERATION = "gen_ai.operation.name"
_AGENT = "gen_ai.agent.name"
_NOT_FAILURES = (GraphBubbleUp, GeneratorExit, asyncio.CancelledError)
_NAMED_SOURCES = 32
"""How many of the largest documents and tools a span names. It keeps only 128 attributes."""
_TOKEN_BUCKETS = [4**power for power in range(14)]


@dataclass
class _EdgeUsage:
    """One message on one edge."""

    message: PactMessage
    sender: str
    read_at: int
    sent: int = 0
    read: int = 0
    whole: int = 0
    cost: float | None = 0.0


class RunTrace:
    """A workflow span, and the spans under it. A nested team's shares its edges with the outermost."""

    def __init__(
        self,
        name: str,
        thread: object = None,
        *,
        outer: "RunTrace | None" = None,
        seat: str = "",
        turn: str = "",
        parent: Span | None = None,
    ) -> None:
        tracers, meters = setup.providers()
        self._tracer = _tracer(tracers) if tracers else None
        self._instruments = _instruments(meters) if meters else None
        self._content = self._tracer is not None and setup.captures_content()
        self.path: tuple[str, ...] = (*outer.path, seat) if outer else ()
        self._turns: tuple[str, ...] = (*outer._turns, turn) if outer else ()
        self._root: RunTrace = outer._root if outer else self
        self._lock = threading.Lock()
        self._usage = Usage()
        self._written: dict[str, tuple[Span, int]] = {}
        self._edges: dict[tuple[str, str], _EdgeUsage] = {}
        attributes = {_OPERATION: "invoke_workflow", "gen_ai.workflow.name": name}
        attributes |= {"gen_ai.conversation.id": str(thread)} if thread else {}
        attributes |= {_AGENT: "/".join(self.path)} if outer else {}
        self.span = self._start(f"invoke_workflow {name}", parent, attributes)

    def end(self, error: BaseException | None = None) -> None:
        """Edge spans are made now, when each message's last reading is known."""
        with self._lock:
            edges, self._edges = self._edges, {}
        for (message_id, receiver), usage in edges.items():
            self._edge_span(message_id, receiver, usage)
        if self is self._root and self._usage.bill and self._usage.cost is not None:
            self.span.set_attribute("pactgraph.cost", self._usage.cost)
        self.finish(self.span, error)

    def start_turn(self, agent: str, parent: Span | None = None) -> Span:
        name = qualify(self.path, agent)
        return self._start(f"invoke_agent {name}", parent or self.span, {_OPERATION: "invoke_agent", _AGENT: name})

    def start_chat(
        self, agent: str, provider: str, model: str, messages: Sequence[BaseMessage], parent: Span | None = None
    ) -> Span:
        attributes = {_AGENT: qualify(self.path, agent), **_model_attributes(provider, model)}
        if self._content:
            attributes["gen_ai.input.messages"] = content.input_messages(messages)
        return self._start(f"chat {model}", parent, attributes, SpanKind.CLIENT)

    def replied(self, span: Span, provider: str, model: str, reply: AIMessage, usage: Usage) -> None:
        """Only chat spans have `gen_ai.usage.*`, as viewers add up a parent's and its children's."""
        if self._instruments:
            for kind, tokens in (("input", usage.input_tokens), ("output", usage.output_tokens)):
                self._instruments[0].record(tokens, {**_model_attributes(provider, model), "gen_ai.token.type": kind})
            if usage.cost:
                self._instruments[3].add(usage.cost, _model_attributes(provider, model))
        if self._tracer:
            with self._root._lock:
                self._root._usage += usage
        if not span.is_recording():
            return
        ended = content.reported_ending(reply)
        span.set_attributes(
            {
                "gen_ai.usage.input_tokens": usage.input_tokens,
                "gen_ai.usage.output_tokens": usage.output_tokens,
                "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
                "gen_ai.usage.cache_write.input_tokens": usage.cache_write_tokens,
                # Its name until the conventions' first release of their own. Many viewers know only this one.
                "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
                "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens,
                **({"gen_ai.response.finish_reasons": [ended]} if ended else {}),
                **({} if usage.cost is None else {"gen_ai.usage.cost": usage.cost}),
                **({"pactgraph.usage.estimated": True} if usage.estimated_calls else {}),
                **({"gen_ai.output.messages": content.output_messages(reply)} if self._content else {}),
            }
        )

    def start_tool(
        self, agent: str, tool: str, call_id: str | None, arguments: Any, parent: Span | None = None
    ) -> Span:
        attributes = {_OPERATION: "execute_tool", _AGENT: qualify(self.path, agent), "gen_ai.tool.name": tool}
        attributes |= {"gen_ai.tool.call.id": call_id} if call_id else {}
        if self._content:
            attributes["gen_ai.tool.call.arguments"] = content.as_json(arguments)
        return self._start(f"execute_tool {tool}", parent, attributes)

    def returned(self, span: Span, result: Any) -> None:
        if getattr(result, "status", None) == "error":
            span.set_attribute("error.type", "tool_error")
            span.set_status(StatusCode.ERROR)
        if self._content:
            text = result.text if isinstance(result, BaseMessage) else result
            span.set_attribute("gen_ai.tool.call.result", redacted(str(text)))

    def wrote(self, span: Span, messages: Iterable[PactMessage]) -> None:
        if span.is_recording():
            for message in messages:
                self._root._written[qualify(self._turns, message.id)] = span, time.time_ns()

    def decided(self, span: Span, decisions: Iterable[Decision]) -> None:
        """An event on the sender's span for each. A skipped edge has no span of its own."""
        for decision in decisions if span.is_recording() else ():
            told = decision.model_dump(include={"action", "reason", "call_saved", "cut", "empty"})
            edge = {"sender": qualify(self.path, decision.sender), "receiver": qualify(self.path, decision.receiver)}
            attributes = {f"pactgraph.selector.{name}": value for name, value in told.items()}
            attributes |= {f"pactgraph.edge.{name}": value for name, value in edge.items()}
            span.add_event("pactgraph.selector.decision", attributes)

    def spent(self, span: Span, charges: Sequence[Charge]) -> None:
        """Say on a turn's or a call's span what it cost, and where its tokens came from."""
        if not (charges and span.is_recording()):
            return
        ledger, attributes = Ledger.of(charges), Counter[str]()
        for source in ledger.sources:
            attributes[f"pactgraph.tokens.{source.kind}"] += source.tokens
        named = [source for source in ledger.sources if source.kind in ("documents", "tool")][:_NAMED_SOURCES]
        span.set_attributes(
            {**attributes, **{f"pactgraph.tokens.{each.kind}.{each.name}": each.tokens for each in named}}
        )
        if ledger.usage.calls and ledger.cost is not None:
            span.set_attribute("pactgraph.cost", ledger.cost)

    def read(self, agent: str, readings: Iterable[Reading], charges: Sequence[Charge]) -> None:
        """Count a completed turn's readings on their edges."""
        if not (self._tracer or self._instruments):
            return
        own = sum((charge.usage for charge in charges if charge.agent == agent), Usage())
        receiver, now = qualify(self.path, agent), time.time_ns()
        for reading in readings:
            message = reading.message
            with self._root._lock:
                key, sender = (qualify(self._turns, message.id), receiver), qualify(self.path, message.sender)
                usage = self._root._edges.setdefault(key, _EdgeUsage(message, sender, now))
                newly_sent = max(0, reading.size - usage.sent) if reading.new else 0
                usage.sent += newly_sent
                usage.read += reading.tokens
                usage.whole += reading.whole_tokens
                cost = own.spent.of_input(reading.tokens, own.input_tokens).total
                usage.cost = None if cost is None or usage.cost is None else usage.cost + cost
            if self._instruments:
                edge = _edge_attributes(sender, receiver, message)
                self._instruments[1].add(newly_sent, edge)
                self._instruments[2].add(reading.tokens, edge)

    def failed(self, span: Span, error: BaseException) -> None:
        span.set_attribute("error.type", type(error).__name__)
        # An error's text may quote a prompt.
        span.set_status(StatusCode.ERROR, describe(error) if self._content else type(error).__name__)

    def finish(self, span: Span, error: BaseException | None = None) -> None:
        if error is not None and not isinstance(error, _NOT_FAILURES):
            self.failed(span, error)
        span.end()

    @contextmanager
    def within(self, span: Span) -> Iterator[Span]:
        """Make `span` current, so that the application's own spans nest under it, and end it afterwards."""
        token = None if span is INVALID_SPAN else context.attach(trace.set_span_in_context(span))
        try:
            yield span
        except BaseException as error:
            self.finish(span, error)
            raise
        else:
            self.finish(span)
        finally:
            if token:
                context.detach(token)

    def _start(
        self,
        name: str,
        parent: Span | None,
        attributes: dict[str, Any],
        kind: SpanKind = SpanKind.INTERNAL,
        at: int | None = None,
    ) -> Span:
        if self._tracer is None:
            return INVALID_SPAN
        return self._tracer.start_span(
            name, trace.set_span_in_context(parent) if parent else None, kind, attributes, start_time=at
        )

    def _edge_span(self, message_id: str, receiver: str, usage: _EdgeUsage) -> None:
        message = usage.message
        # The receiver's span, under the sender's: that pair is an arrow in Jaeger's architecture graph.
        parent, written_at = self._written.get(message_id, (self.span, usage.read_at))
        attributes: dict[str, Any] = {
            _AGENT: receiver,
            **_edge_attributes(usage.sender, receiver, message),
            "pactgraph.edge.sent_tokens": usage.sent,
            "pactgraph.edge.read_tokens": usage.read,
            "pactgraph.edge.whole_tokens": usage.whole,
            **({} if usage.cost is None else {"pactgraph.edge.cost": usage.cost}),
            "pactgraph.message.id": message_id,
            "pactgraph.message.malformed": message.malformed,
            **({} if message.grounded is None else {"pactgraph.message.grounded": message.grounded}),
        }
        if self._content:
            fields = {"action": message.action, "state": message.state, "result": message.text}
            attributes |= {f"pactgraph.message.{name}": redacted(text) for name, text in fields.items() if text}
        # It lasts while the message was being written. Jaeger takes a child that outlives its parent for clock skew.
        begun_at = written_at if parent is self.span else getattr(parent, "start_time", written_at)
        self._start(f"{usage.sender} → {receiver}", parent, attributes, at=begun_at).end(written_at)


@lru_cache(maxsize=8)
def _tracer(provider: trace.TracerProvider) -> trace.Tracer:
    return provider.get_tracer("pactgraph")


@lru_cache(maxsize=8)
def _instruments(
    provider: metrics.MeterProvider,
) -> tuple[metrics.Histogram, metrics.Counter, metrics.Counter, metrics.Counter]:
    meter = provider.get_meter("pactgraph")
    return (
        meter.create_histogram(
            "gen_ai.client.token.usage",
            "{token}",
            "Tokens in a call",
            explicit_bucket_boundaries_advisory=_TOKEN_BUCKETS,
        ),
        meter.create_counter("pactgraph.edge.sent_tokens", "{token}", "Tokens on an edge, each message counted once"),
        meter.create_counter("pactgraph.edge.read_tokens", "{token}", "Tokens on an edge, counted at every reading"),
        meter.create_counter("pactgraph.cost", "{USD}", "What the calls cost whose price is known"),
    )


def _model_attributes(provider: str, model: str) -> dict[str, str]:
    return {_OPERATION: "chat", "gen_ai.provider.name": provider, "gen_ai.request.model": model}


def _edge_attributes(sender: str, receiver: str, message: PactMessage) -> dict[str, str]:
    return {
        "pactgraph.edge.sender": sender,
        "pactgraph.edge.receiver": receiver,
        "pactgraph.edge.protocol": message.protocol,
    }
