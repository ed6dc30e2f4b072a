"""An OTLP/HTTP receiver on loopback that decodes what it gets."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from traced_teams import Span


def decoded(attributes):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in attributes}


class Collector:
    def __init__(self, *, takes_metrics=True):
        self.spans, self.metrics, self.zipkin, self.headers, self.raw = [], {}, [], [], b""
        collector = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                collector.headers.append(self.headers)
                collector.raw += body
                routes = {"/v1/traces": collector._traces, "/api/v2/spans": collector._zipkin}
                take = (routes | ({"/v1/metrics": collector._metrics} if takes_metrics else {})).get(self.path)
                if take:
                    take(body)
                self.send_response(200 if take else 404)
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *args):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exc):
        self._server.shutdown()
        self._server.server_close()

    def _zipkin(self, body):
        self.zipkin += json.loads(body)

    def _traces(self, body):
        for group in ExportTraceServiceRequest.FromString(body).resource_spans:
            service = decoded(group.resource.attributes)["service.name"]
            for span in (span for scope in group.scope_spans for span in scope.spans):
                ids = span.trace_id.hex(), span.span_id.hex(), span.parent_span_id.hex() or None
                self.spans.append(Span(*ids, span.name, service, decoded(span.attributes)))

    def _metrics(self, body):
        for group in ExportMetricsServiceRequest.FromString(body).resource_metrics:
            for metric in (metric for scope in group.scope_metrics for metric in scope.metrics):
                points = [(p, p.sum) for p in metric.histogram.data_points] + [
                    (p, p.as_int) for p in metric.sum.data_points
                ]
                self.metrics[metric.name] = [(decoded(point.attributes), total) for point, total in points]
