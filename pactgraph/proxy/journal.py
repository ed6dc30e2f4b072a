"""What the proxy says of each request, in its log and its traces: sizes and counts, never keys or content."""

import json
import logging
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages.ai import UsageMetadata
from opentelemetry.trace import SpanKind, StatusCode, get_current_span
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from pactgraph.base.json_text import BoundedDecoder
from pactgraph.base.text import printable
from pactgraph.compaction.cost import RequestSize, change
from pactgraph.compaction.rewrite import Rewritten
from pactgraph.models.server.wire import MALFORMED, read_usage
from pactgraph.tracing import setup

log = logging.getLogger("pactgraph.proxy")

_TAIL_BYTES = 16384
_USAGE = '"usage"'
_CACHE_COUNT = re.compile(r'cache\w*": \d')


@dataclass
class Exchange:
    """One request and its reply."""

    method: str
    path: str
    started: int = field(default_factory=time.time_ns)
    status: int = 0
    model: str | None = None
    """Set for a chat completion."""
    rewritten: Rewritten | None = None
    unchanged: str = ""
    """Why the history went upstream as it came."""
    failure: str = ""
    tail: bytes = b""

    def saw(self, chunk: bytes) -> None:
        if self.model is not None:
            self.tail = (self.tail + chunk[-_TAIL_BYTES:])[-_TAIL_BYTES:]

    def usage(self) -> UsageMetadata | None:
        """The upstream's own count. It comes at the end of a reply, streamed or not, and the last one holds."""
        for piece in reversed(self.tail.decode("utf-8", "replace").split(_USAGE)[1:]):
            try:
                given, _ = BoundedDecoder().raw_decode(piece.lstrip(": \t\r\n"))
                if usage := read_usage(given):
                    # vLLM says nothing of its cache unless told to, and a count of 0 would blame the rewrite.
                    if not _CACHE_COUNT.search(json.dumps(given)):
                        usage.pop("input_token_details", None)
                    return usage
            except MALFORMED:
                continue
        return None


class RequestJournal:
    def __init__(self, mode: str, *, measure_only: bool, as_json: bool) -> None:
        self.mode, self.measure_only, self.as_json = mode, measure_only, as_json
        self.requests, self.before, self.after = 0, RequestSize(), RequestSize()

    def write(self, exchange: Exchange, headers: Mapping[str, str]) -> None:
        figures = self._figures(exchange)
        path = printable(exchange.path[:100]).replace("\n", "\\n")
        seconds = round((time.time_ns() - exchange.started) / 1e9, 3)
        parts = [f"{exchange.method} {path} {exchange.status or '-'} {seconds:.2f}s"]
        if rewritten := exchange.rewritten:
            would = "would be " * self.measure_only
            parts.append(f"{rewritten.folded} of {rewritten.turns} turns {would}rewritten")
            parts.append(_compared(rewritten.before, rewritten.after))
            if exchange.status == 200:
                self.requests += 1
                self.before += rewritten.before
                self.after += rewritten.after
        if "input_tokens" in figures:
            cached = f"{figures['cached_tokens']:,} cached" if "cached_tokens" in figures else "cache not reported"
            parts.append(f"upstream counted {figures['input_tokens']:,} input tokens, {cached}")
        parts += [f"history sent unchanged: {exchange.unchanged}"] if exchange.unchanged else []
        parts += [exchange.failure] if exchange.failure else []
        log.log(logging.WARNING if exchange.failure or exchange.unchanged else logging.INFO, " | ".join(parts))
        if self.as_json:
            request = {"method": exchange.method, "path": path, "status": exchange.status, "seconds": seconds}
            print(json.dumps({"version": 1, **request, **figures}), flush=True)
        if exchange.model is not None:
            _trace(exchange, figures, headers)

    def totals(self) -> str:
        heading = "Had the histories been rewritten, over" if self.measure_only else "Over"
        return f"{heading} {self.requests:,} requests: {_compared(self.before, self.after)}"

    def _figures(self, exchange: Exchange) -> dict[str, Any]:
        figures: dict[str, Any] = {}
        if rewritten := exchange.rewritten:
            figures |= {"mode": self.mode, "measure_only": self.measure_only}
            figures |= {"turns": rewritten.turns, "rewritten_turns": rewritten.folded}
            for when, cost in (("_before", rewritten.before), ("", rewritten.after)):
                figures |= {f"sent{when}": cost.sent, f"billed{when}": round(cost.billed())}
        if usage := exchange.usage():
            figures |= {"input_tokens": usage["input_tokens"], "output_tokens": usage["output_tokens"]}
            if "input_token_details" in usage:
                figures["cached_tokens"] = usage["input_token_details"]["cache_read"]
        return figures | {key: why for key in ("unchanged", "failure") if (why := getattr(exchange, key))}


def _compared(before: RequestSize, after: RequestSize) -> str:
    return (
        f"sent {before.sent:,} -> {after.sent:,} chars ({change(before.sent, after.sent)}), "
        f"billed {before.billed():,.0f} -> {after.billed():,.0f} ({change(before.billed(), after.billed())})"
    )


def _trace(exchange: Exchange, figures: Mapping[str, Any], headers: Mapping[str, str]) -> None:
    tracers, _ = setup.providers()
    if not tracers:
        return
    caller = TraceContextTextMapPropagator().extract(headers)
    attributes = {f"pactgraph.proxy.{name}": value for name, value in figures.items()}
    attributes |= {"gen_ai.operation.name": "chat", "gen_ai.request.model": exchange.model}
    attributes |= {"http.response.status_code": exchange.status} if exchange.status else {}
    # A caller that traces has the usage on its own chat span, and viewers would add the two.
    if "input_tokens" in figures and not get_current_span(caller).get_span_context().is_valid:
        attributes["gen_ai.usage.input_tokens"] = figures["input_tokens"]
        attributes["gen_ai.usage.output_tokens"] = figures["output_tokens"]
        if "cached_tokens" in figures:
            attributes["gen_ai.usage.cache_read.input_tokens"] = figures["cached_tokens"]
    span = tracers.get_tracer("pactgraph").start_span(
        f"chat {exchange.model}".strip(), caller, SpanKind.CLIENT, attributes, start_time=exchange.started
    )
    if exchange.failure or exchange.status >= 400:
        span.set_status(StatusCode.ERROR, exchange.failure or str(exchange.status))
    span.end()
