"""Choose where spans and metrics go: to the application's providers, or to a collector that pactgraph sets up."""

import atexit
import logging
import os
import threading
from importlib import import_module
from importlib.metadata import entry_points
from typing import Any, Literal
from urllib.parse import urlsplit

from opentelemetry import metrics, trace

from pactgraph.base.secrets import masked_url
from pactgraph.base.text import describe, redacted
from pactgraph.errors import InputError

Format = Literal["otlp", "zipkin"]

_OTLP = "OTEL_EXPORTER_OTLP_"
_ZIPKIN = "OTEL_EXPORTER_ZIPKIN_ENDPOINT"
_ZIPKIN_PATH = "/api/v2/spans"
_FORMATS = {"zipkin_json": "zipkin", "otlp_proto_http": "otlp", "otlp_proto_grpc": "otlp"}
_CONTENT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"

_lock = threading.RLock()
_active: "Tracing | None" = None
_tried_environment = False


class Tracing:
    """An export that is switched on. It ends by itself when the program exits."""

    def __init__(
        self, url: str | None, format: Format | None, *, content: bool | None, agent_services: bool, ui: str | None
    ) -> None:
        from opentelemetry.sdk.resources import SERVICE_NAME, Resource
        from opentelemetry.sdk.trace import TracerProvider

        from pactgraph.tracing.export import BoundedProcessor, TeamExporter

        exporters = _exporters(url, format)
        collectors = [address for name, (address, _) in exporters.items() if name in ("otlp", "zipkin")]
        resource = Resource.create()
        if str(resource.attributes[SERVICE_NAME]).startswith("unknown_service"):
            resource = resource.merge(Resource({SERVICE_NAME: "pactgraph"}))
        self.content = content
        self.from_environment = False
        self.meters = _meter_provider(url if "otlp" in exporters else None, "otlp" in exporters, resource)
        self._ui = ui or os.environ.get("PACTGRAPH_JAEGER_UI") or (_jaeger_at(collectors[0]) if collectors else "")
        self._processors = [
            BoundedProcessor(
                TeamExporter(exporter, address, agent_services=agent_services, by_service=name == "zipkin"),
                self.meters.shutdown if self.meters and not n else lambda: None,
            )
            for n, (name, (address, exporter)) in enumerate(exporters.items())
        ]
        # The application's provider keeps its spans and ours in one trace. The global one is never set from here.
        theirs = trace.get_tracer_provider()
        self.provider = (
            theirs if isinstance(theirs, TracerProvider) else TracerProvider(resource=resource, shutdown_on_exit=False)
        )
        for processor in self._processors:
            self.provider.add_span_processor(processor)
        atexit.register(self.shutdown)

    @property
    def link(self) -> str | None:
        """The latest run's page in Jaeger, unless its spans could not be sent."""
        first = self._processors[0]
        sent = self._ui and first.last_trace_id and not first.exporter.failed
        return f"{self._ui.rstrip('/')}/trace/{first.last_trace_id}" if sent else None

    def flush(self) -> bool:
        """Send the spans that are waiting, and say whether the collector has taken every one so far."""
        flushed = [processor.force_flush() for processor in self._processors]
        return all(flushed)

    def shutdown(self) -> None:
        """Send what is waiting, and switch the export off."""
        global _active
        with _lock:
            _active = None if _active is self else _active
        atexit.unregister(self.shutdown)
        for processor in self._processors:
            processor.shutdown()


def enable_tracing(
    url: str | None = None,
    *,
    format: Format | None = None,
    content: bool | None = None,
    agent_services: bool = True,
    ui: str | None = None,
) -> Tracing:
    """Send the spans and metrics of every run from now on to an OpenTelemetry collector, such as Jaeger.

    Args:
        url: The collector. By default where the `OTEL_*` variables say, or else localhost.
        format: "otlp" or "zipkin". By default OTLP, unless the URL is Zipkin's.
        content: Whether prompts and messages go in the spans. By default they do only if
            $OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT asks for it.
        agent_services: Give each agent a service of its own, so that Jaeger draws the team.
        ui: Jaeger's address, for links. By default $PACTGRAPH_JAEGER_UI, or port 16686 of the collector's host.

    Returns:
        The export, which replaces any earlier one. After a run, its `link` is that run's page in Jaeger.

    Example:
        >>> tracing = enable_tracing("http://localhost:4318")
        >>> print(tracing.link)  # no team has run yet
        None
        >>> tracing.shutdown()
    """
    global _active
    with _lock:
        previous, _active = _active, Tracing(url, format, content=content, agent_services=agent_services, ui=ui)
        if previous:
            previous.shutdown()
        return _active


def active() -> Tracing | None:
    """pactgraph's own export. The standard variables start it, unless the application has a provider to read them."""
    global _tried_environment
    if _active is None and not _tried_environment and _asked_by_environment() and not _application_traces():
        with _lock:
            if not _tried_environment:
                try:
                    enable_tracing().from_environment = True
                except Exception as error:
                    logging.getLogger("pactgraph").warning("Tracing is off. %s", describe(error))
                _tried_environment = True
    return None if _active and _active.from_environment and _application_traces() else _active


def providers() -> tuple[trace.TracerProvider | None, metrics.MeterProvider | None]:
    """Where to record, or None for what nobody collects."""
    own = active()
    tracers = own.provider if own else trace.get_tracer_provider() if _application_traces() else None
    theirs = metrics.get_meter_provider()
    return tracers, (own.meters if own else None) if type(theirs).__name__ == "_ProxyMeterProvider" else theirs


def captures_content() -> bool:
    if _active and _active.content is not None:
        return _active.content
    return os.environ.get(_CONTENT, "").lower() in ("true", "span_only", "span_and_event")


def _application_traces() -> bool:
    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


def _listed(variable: str) -> list[str]:
    """The exporters that a variable names. It may hold several, as in `console,otlp`."""
    names = (name.strip() for name in os.environ.get(variable, "").lower().split(","))
    return [_FORMATS.get(name, name) for name in names if name]


def _asked_by_environment() -> bool:
    named = set(_listed("OTEL_TRACES_EXPORTER"))
    if named == {"none"} or os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return False
    return bool(named) or any(map(os.environ.get, (f"{_OTLP}ENDPOINT", f"{_OTLP}TRACES_ENDPOINT", _ZIPKIN)))


def _exporters(url: str | None, format: str | None) -> dict[str, tuple[str, Any]]:
    """By name, with collectors first: where each sends spans, and the exporter."""
    default = _default_format(url)
    if format and _FORMATS.get(format, format) not in ("otlp", "zipkin"):
        raise InputError(
            f"Unknown trace format {format!r}. Choose otlp or zipkin, or set up a tracer provider yourself."
        )
    listed = [] if url or format else [name for name in _listed("OTEL_TRACES_EXPORTER") if name != "none"]
    names = listed or [_FORMATS.get(format, format) if format else default]
    made: dict[str, tuple[str, Any]] = {
        name: _zipkin(url) if name == "zipkin" else _otlp("TRACES", url) for name in ("otlp", "zipkin") if name in names
    }
    for name in names:
        if name not in made and (found := entry_points(group="opentelemetry_traces_exporter", name=name)):
            made[name] = name, found[name].load()()
    if unknown := [name for name in names if name not in made]:
        problem = f"Unknown trace format {unknown[0]!r} in $OTEL_TRACES_EXPORTER."
        if not made:
            raise InputError(f"{problem} Choose otlp, zipkin or console, or install that exporter.")
        logging.getLogger("pactgraph").warning("%s Spans go only to %s.", problem, " and ".join(made))
    return made


def _default_format(url: str | None) -> Format:
    if url is None:
        is_zipkin = _ZIPKIN in os.environ and not {f"{_OTLP}ENDPOINT", f"{_OTLP}TRACES_ENDPOINT"} & os.environ.keys()
        return "zipkin" if is_zipkin else "otlp"
    try:
        parts = urlsplit(url)
        is_zipkin = parts.port == 9411 or parts.path.rstrip("/").endswith(_ZIPKIN_PATH)
    except ValueError:
        parts = urlsplit("")
    if parts.scheme not in ("http", "https") or not parts.hostname:
        shown = redacted(masked_url(url))
        raise InputError(f"{shown!r} is not a collector's URL. Write one like http://localhost:4318.")
    return "zipkin" if is_zipkin else "otlp"


def _jaeger_at(collector: str) -> str:
    host = urlsplit(collector if "//" in collector else f"//{collector}").hostname or "localhost"
    return f"http://{f'[{host}]' if ':' in host else host}:16686"


def _zipkin(url: str | None) -> tuple[str, Any]:
    from opentelemetry.exporter.zipkin.json import ZipkinExporter

    address = (url or os.environ.get(_ZIPKIN) or "http://localhost:9411").rstrip("/")
    address += "" if urlsplit(address).path else _ZIPKIN_PATH
    # Its default cuts values at 128 characters.
    return address, ZipkinExporter(endpoint=address, max_tag_value_length=2**20)


def _otlp(signal: Literal["TRACES", "METRICS"], url: str | None) -> tuple[str, Any]:
    """Headers, certificates, timeouts and any address not given here are read from `OTEL_*` by the exporter."""

    def setting(name: str) -> str:
        return os.environ.get(f"{_OTLP}{signal}_{name}") or os.environ.get(_OTLP + name, "")

    grpc = setting("PROTOCOL") == "grpc"
    module, name = ("trace", "OTLPSpanExporter") if signal == "TRACES" else ("metric", "OTLPMetricExporter")
    try:
        exporter = getattr(
            import_module(f"opentelemetry.exporter.otlp.proto.{'grpc' if grpc else 'http'}.{module}_exporter"), name
        )
    except ImportError:
        raise InputError("OTLP over gRPC needs: pip install opentelemetry-exporter-otlp-proto-grpc") from None
    if url and not grpc:
        url = f"{url.rstrip('/').removesuffix('/v1/traces')}/v1/{signal.lower()}"
    return url or setting("ENDPOINT") or f"http://localhost:{4317 if grpc else 4318}", exporter(endpoint=url)


def _meter_provider(url: str | None, beside_traces: bool, resource: Any) -> Any:
    """Metrics go by OTLP: beside the traces, or to an address of their own."""
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader

    from pactgraph.tracing.export import quiet_logs

    own_address = f"{_OTLP}METRICS_ENDPOINT" in os.environ
    only_traces = not url and f"{_OTLP}TRACES_ENDPOINT" in os.environ and f"{_OTLP}ENDPOINT" not in os.environ
    if "otlp" not in (_listed("OTEL_METRICS_EXPORTER") or ["otlp"]):
        return None
    if not own_address and (only_traces or not beside_traces):
        return None
    _, exporter = _otlp("METRICS", None if own_address else url)
    # Jaeger takes traces and refuses metrics, which is no cause for a warning.
    exporter.export = quiet_logs()(exporter.export)
    return MeterProvider([PeriodicExportingMetricReader(exporter)], resource=resource, shutdown_on_exit=False)
