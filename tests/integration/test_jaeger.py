"""Traces sent to a real Jaeger, and read back through its API."""

import shutil
import subprocess
import time

import httpx
import pytest
from services import free_port, wait_until_up
from traced_teams import SHAPES, Span, assert_trace_matches, team

from pactgraph import enable_tracing

JAEGER = shutil.which("jaeger-all-in-one")
pytestmark = pytest.mark.skipif(not JAEGER, reason="needs jaeger-all-in-one on PATH (conda-forge has it)")

LISTENERS = [
    "collector.zipkin.host-port",
    "query.http-server.host-port",
    "query.grpc-server.host-port",
    "admin.http.host-port",
    "collector.grpc-server.host-port",
    "collector.http-server.host-port",
    "http-server.host-port",
    "processor.jaeger-binary.server-host-port",
    "processor.jaeger-compact.server-host-port",
    "processor.zipkin-compact.server-host-port",
]


@pytest.fixture(scope="module")
def jaeger(tmp_path_factory):
    addresses = [f"127.0.0.1:{free_port()}" for _ in LISTENERS]
    collector, ui = (f"http://{address}" for address in addresses[:2])
    flags = [f"--{name}={address}" for name, address in zip(LISTENERS, addresses, strict=True)]
    log = tmp_path_factory.mktemp("jaeger") / "log"
    with log.open("w") as output:
        process = subprocess.Popen([JAEGER, *flags], stdout=output, stderr=output, env={"JAEGER_DISABLED": "true"})
    try:
        wait_until_up(f"{ui}/api/services", process, log)
        yield collector, ui
    finally:
        process.kill()
        process.wait()


def read_back(link):
    """The trace, once Jaeger's own queue has stopped adding to it."""
    spans = []
    for _ in range(100):
        time.sleep(0.2)
        [trace] = httpx.get(link.replace("/trace/", "/api/traces/")).json()["data"] or [{"spans": []}]
        if spans and len(trace["spans"]) == len(spans):
            break
        spans = trace["spans"]
    assert not any(span["warnings"] for span in spans)
    return [
        Span(
            span["traceID"],
            span["spanID"],
            next((reference["spanID"] for reference in span["references"]), None),
            span["operationName"],
            trace["processes"][span["processID"]]["serviceName"],
            {tag["key"]: tag["value"] for tag in span["tags"]},
        )
        for span in spans
    ]


@pytest.mark.parametrize("shape", SHAPES)
def test_jaeger_has_the_run_and_draws_the_team(jaeger, ask, shape):
    collector, ui = jaeger

    def traces():
        found = httpx.get(f"{ui}/api/traces", params={"service": "pactgraph", "limit": 100}).json()["data"]
        return len(found or [])

    before = traces()
    tracing = enable_tracing(f"{collector}/api/v2/spans", ui=ui)
    ledger = ask(team(shape))["channel"].ledger
    tracing.shutdown()
    assert_trace_matches(read_back(tracing.link), ledger)
    assert traces() == before + 1
    arrows = {(link["parent"], link["child"]) for link in httpx.get(f"{ui}/api/dependencies").json()["data"]}
    assert {(edge.sender, edge.receiver) for edge in ledger.edges if edge.sender != edge.receiver} <= arrows
