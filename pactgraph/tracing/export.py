"""Send spans and metrics to a collector, without ever letting it fail or hold up the program."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from opentelemetry.context import Context
from opentelemetry.sdk.resources import SERVICE_NAME, SERVICE_NAMESPACE, Resource
from opentelemetry.sdk.trace import ReadableSpan, Span
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

from pactgraph.base.text import redacted

AGENT = "gen_ai.agent.name"
PATIENCE = 1.5
"""Seconds that a flush or an exit waits for a collector that accepts nothing."""

_QUEUE = 65536
_EXPORTER_LOGS = (
    "opentelemetry.exporter.otlp.proto.http.trace_exporter",
    "opentelemetry.exporter.otlp.proto.http.metric_exporter",
    "opentelemetry.exporter.otlp.proto.grpc.exporter",
    "opentelemetry.exporter.zipkin.json",
)

_log = logging.getLogger("pactgraph")
_ours = threading.local()


def _not_ours(record: logging.LogRecord) -> bool:
    return not getattr(_ours, "exporting", False)


@contextmanager
def quiet_logs() -> Iterator[None]:
    """Exporters log every retry. Ours give one warning instead, and the application's own are left alone."""
    for name in _EXPORTER_LOGS:
        logging.getLogger(name).addFilter(_not_ours)
    _ours.exporting = True
    try:
        yield
    finally:
        _ours.exporting = False


class TeamExporter(SpanExporter):
    """Gives each agent a service of its own, which is what Jaeger draws its architecture graph from."""

    def __init__(self, inner: SpanExporter, address: str, *, agent_services: bool, by_service: bool) -> None:
        self.inner, self.address = inner, redacted(address.partition("?")[0])
        self.agent_services, self.by_service = agent_services, by_service
        self.accepted_at = 0.0
        self.failed = False
        self._resources: dict[str, Resource] = {}

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        batches: dict[object, list[ReadableSpan]] = {}
        for span in map(self._in_service, spans):
            # The Zipkin exporter names a whole batch after its first span's service.
            batches.setdefault(span.resource.attributes.get(SERVICE_NAME) if self.by_service else "", []).append(span)
        for batch in batches.values():
            try:
                with quiet_logs():
                    sent = self.inner.export(batch) is SpanExportResult.SUCCESS
            except Exception:
                sent = False
            if not sent:
                self.give_up()
                return SpanExportResult.FAILURE
            self.accepted_at = time.monotonic()
        return SpanExportResult.SUCCESS

    def give_up(self) -> None:
        if not self.failed:
            self.failed = True
            _log.warning(
                "Traces could not be sent to %s, and were dropped. Check that a collector listens there.", self.address
            )

    def shutdown(self) -> None:
        with quiet_logs():
            self.inner.shutdown()

    def _in_service(self, span: ReadableSpan) -> ReadableSpan:
        agent = (span.attributes or {}).get(AGENT)
        if not (self.agent_services and isinstance(agent, str) and _is_ours(span)):
            return span
        if agent not in self._resources:
            names = {SERVICE_NAME: agent, SERVICE_NAMESPACE: span.resource.attributes.get(SERVICE_NAME, "")}
            self._resources[agent] = span.resource.merge(Resource(names))
        return ReadableSpan(
            name=span.name,
            context=span.context,
            parent=span.parent,
            resource=self._resources[agent],
            attributes=span.attributes,
            events=span.events,
            links=span.links,
            kind=span.kind,
            status=span.status,
            start_time=span.start_time,
            end_time=span.end_time,
            instrumentation_scope=span.instrumentation_scope,
        )


class BoundedProcessor(BatchSpanProcessor):
    """The SDK's flush and shutdown wait for a hung collector. These wait only while it goes on accepting spans."""

    def __init__(self, exporter: TeamExporter, close_metrics: Callable[[], object]) -> None:
        super().__init__(exporter, max_queue_size=_QUEUE, schedule_delay_millis=1000)
        self.exporter = exporter
        self.last_trace_id = ""
        self._closing = threading.Event()
        # Started now, because Python may refuse to start a thread at exit.
        self._closers = [self._start(job, self._closing) for job in (super().shutdown, close_metrics)]

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        if _is_ours(span):
            self.last_trace_id = f"{span.get_span_context().trace_id:032x}"

    def on_end(self, span: ReadableSpan) -> None:
        if not self._closing.is_set():
            super().on_end(span)

    def force_flush(self, timeout_millis: int | None = None) -> bool:
        return self._wait([self._start(super().force_flush, None)])

    def shutdown(self) -> None:
        if not self._closing.is_set():
            self._closing.set()
            self._wait(self._closers)

    def _start(self, job: Callable[[], object], signal: threading.Event | None) -> threading.Thread:
        def run() -> None:
            if signal:
                signal.wait()
            job()

        thread = threading.Thread(target=run, name="pactgraph-tracing", daemon=True)
        thread.start()
        return thread

    def _wait(self, threads: list[threading.Thread]) -> bool:
        started = time.monotonic()
        for thread in threads:
            while (
                thread.is_alive()
                and (left := max(started, self.exporter.accepted_at) + PATIENCE - time.monotonic()) > 0
            ):
                thread.join(left)
        if threads[0].is_alive():
            self.exporter.give_up()
        return not self.exporter.failed


def _is_ours(span: ReadableSpan) -> bool:
    return span.instrumentation_scope is not None and span.instrumentation_scope.name == "pactgraph"
