"""What the proxy says of each request, in its log and its traces: sizes and counts, never keys or content."""

import json
import logging
import time
from collections.abc import Mapping
from typing import Any

from opentelemetry.trace import SpanKind, StatusCode, get_current_span
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from pactgraph.base.amounts import money
from pactgraph.base.text import printable
from pactgraph.compaction.cache import CachePrices
from pactgraph.compaction.cost import RequestSize, change
from pactgraph.ledger import Usage
from pactgraph.models.prices.price_list import billed
from pactgraph.models.prices.rates import cost_at
from pactgraph.models.usage import read_usage, terms_of
from pactgraph.proxy.exchange import Exchange
from pactgraph.tracing import setup

log = logging.getLogger("pactgraph.proxy")

_SPAN_USAGE = {
    **{name: name for name in ("input_tokens", "output_tokens", "cost")},
    "cached_tokens": "cache_read.input_tokens",
    "cache_write_tokens": "cache_write.input_tokens",
}


class RequestJournal:
    def __init__(self, mode: str, *, measure_only: bool, as_json: bool, prices: CachePrices | None = None) -> None:
        self.prices, self.usage = prices or CachePrices(), Usage()
        self.mode, self.measure_only, self.as_json = mode, measure_only, as_json
        self.requests, self.before, self.after = 0, RequestSize(), RequestSize()

    def write(self, exchange: Exchange, headers: Mapping[str, str]) -> None:
        figures = self._figures(exchange) | self._usage(exchange)
        path = printable(exchange.path[:100]).replace("\n", "\\n")
        seconds = round((time.time_ns() - exchange.started) / 1e9, 3)
        parts = [f"{exchange.method} {path} {exchange.status or '-'} {seconds:.2f}s"]
        if rewritten := exchange.rewritten:
            would = "would be " * self.measure_only
            parts.append(f"{rewritten.folded} of {rewritten.turns} turns {would}rewritten")
            parts.append(_compared(rewritten.before, rewritten.after))
            if exchange.status == 200 and not exchange.only_counts:
                self.requests += 1
                self.before += rewritten.before
                self.after += rewritten.after
        if "input_tokens" in figures:
            cached = f"{figures['cached_tokens']:,} cached" if "cached_tokens" in figures else "cache not reported"
            parts.append(f"upstream counted {figures['input_tokens']:,} input tokens, {cached}")
            parts.append(f"cost {money(figures['cost'], '$') if 'cost' in figures else 'unknown'}")
        parts += [f"history sent unchanged: {exchange.unchanged}"] if exchange.unchanged else []
        parts += [exchange.failure] if exchange.failure else []
        log.log(logging.WARNING if exchange.failure or exchange.unchanged else logging.INFO, " | ".join(parts))
        if self.as_json:
            request = {"method": exchange.method, "path": path, "status": exchange.status, "seconds": seconds}
            print(json.dumps({"version": 1, **request, **figures}), flush=True)
        if exchange.model is not None and not exchange.only_counts:
            _trace(exchange, exchange.model.name, figures, headers)

    def totals(self) -> str:
        heading = "Had the histories been rewritten, over" if self.measure_only else "Over"
        counted = f" | upstream counted {self.usage.total_tokens:,} tokens, cost {self.usage.spent.show()}"
        compared = _compared(self.before, self.after)
        return f"{heading} {self.requests:,} requests: {compared}{counted if self.usage.calls else ''}"

    def _figures(self, exchange: Exchange) -> dict[str, Any]:
        figures: dict[str, Any] = {}
        if rewritten := exchange.rewritten:
            figures |= {"mode": self.mode, "measure_only": self.measure_only}
            figures |= {"turns": rewritten.turns, "rewritten_turns": rewritten.folded}
            for when, cost in (("_before", rewritten.before), ("", rewritten.after)):
                figures |= {f"sent{when}": cost.sent, f"billed{when}": round(cost.billed)}
        return figures | {key: why for key in ("unchanged", "failure") if (why := getattr(exchange, key))}

    def _usage(self, exchange: Exchange) -> dict[str, Any]:
        """Add the upstream's own count to the totals, at the model's prices, and return its figures."""
        if not (exchange.model and (reply := exchange.reported()) and (usage := read_usage(reply))):
            return {}
        if prices := self.prices.price_list.prices_for(exchange.model, terms_of(usage, reply)):
            usage = billed(usage, cost_at(self.prices.applied_to(prices), usage))
        self.usage += usage
        figures: dict[str, Any] = {"input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens}
        figures |= (
            {"cached_tokens": usage.cached_tokens} if "input_token_details" in (reply.usage_metadata or ()) else {}
        )
        figures |= {"cache_write_tokens": usage.cache_write_tokens} if usage.cache_write_tokens else {}
        return figures | ({} if usage.cost is None else {"cost": usage.cost})


def _compared(before: RequestSize, after: RequestSize) -> str:
    return (
        f"sent {before.sent:,} -> {after.sent:,} chars ({change(before.sent, after.sent)}), "
        f"billed {before.billed:,.0f} -> {after.billed:,.0f} ({change(before.billed, after.billed)})"
    )


def _trace(exchange: Exchange, model: str, figures: Mapping[str, Any], headers: Mapping[str, str]) -> None:
    tracers, _ = setup.providers()
    if not tracers:
        return
    caller = TraceContextTextMapPropagator().extract(headers)
    attributes = {f"pactgraph.proxy.{name}": value for name, value in figures.items()}
    attributes |= {"gen_ai.operation.name": "chat", "gen_ai.request.model": model}
    attributes |= {"http.response.status_code": exchange.status} if exchange.status else {}
    # A caller that traces has the usage on its own chat span, and viewers would add the two.
    if "input_tokens" in figures and not get_current_span(caller).get_span_context().is_valid:
        attributes |= {f"gen_ai.usage.{name}": figures[key] for key, name in _SPAN_USAGE.items() if key in figures}
    span = tracers.get_tracer("pactgraph").start_span(
        f"chat {model}".strip(), caller, SpanKind.CLIENT, attributes, start_time=exchange.started
    )
    if exchange.failure or exchange.status >= 400:
        span.set_status(StatusCode.ERROR, exchange.failure or str(exchange.status))
    span.end()
