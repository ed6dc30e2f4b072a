import asyncio
import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from collector import Collector
from folders import SUPPORT
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt
from members import every_kind, member
from scripts import agents, calls, pact
from stub_server import StubServer
from traced_teams import SHAPES, assert_trace_matches, team

from pactgraph import Agent, InputError, ScriptedModel, enable_tracing, pipeline
from pactgraph.cli import main
from pactgraph.tracing import export
from pactgraph.tracing.content import output_messages

QUESTION = {"question": "QUESTION-TEXT"}
TEXTS = [b"QUESTION-TEXT", b"MESSAGE-TEXT", b"ANSWER-TEXT", b"THOUGHT-TEXT", b"TOOL-TEXT", b"ARGUMENT-TEXT"]


@pytest.fixture
def collector(monkeypatch):
    # On a busy machine a healthy collector can be slow, and these tests are not about time.
    monkeypatch.setattr(export, "PATIENCE", 30)
    with Collector() as collector:
        yield collector


@pytest.fixture
def tracing(collector):
    tracing = enable_tracing(collector.url)
    yield tracing
    tracing.shutdown()


@pytest.mark.parametrize("shape", SHAPES)
def test_one_run_is_one_trace_that_matches_the_ledger(ask, collector, tracing, shape):
    ledger = ask(team(shape), QUESTION)["channel"].ledger
    assert tracing.flush()
    assert_trace_matches(collector.spans, ledger)
    assert tracing.link == f"http://127.0.0.1:16686/trace/{collector.spans[0].trace}"
    assert not any(text in collector.raw for text in TEXTS)


def test_the_spans_follow_the_conventions(ask, collector, tracing):
    ask(team("pipeline"), QUESTION)
    tracing.flush()
    named = {(span.service, span.name): span for span in collector.spans}
    turn, tool = named["clerk", "invoke_agent clerk"], named["clerk", "execute_tool look_up"]
    assert turn.parent == named["pactgraph", "invoke_workflow pipeline"].id
    assert (tool.parent, tool.tags["gen_ai.tool.name"]) == (turn.id, "look_up")
    assert named["clerk", "chat scripted"].tags["gen_ai.provider.name"]
    assert named["clerk", "planner → clerk"].tags["pactgraph.edge.protocol"] == "pact"


@pytest.mark.parametrize("how", ["tasks", "threads"])
def test_twenty_runs_at_once_stay_apart(collector, tracing, how):
    graph = team("debate")
    jobs = [({"question": "word " * n}, {"configurable": {"thread_id": f"t{n}"}}) for n in range(1, 21)]

    async def gathered():
        return await asyncio.gather(*(graph.ainvoke(*job) for job in jobs))

    with ThreadPoolExecutor(20) as pool:
        outputs = asyncio.run(gathered()) if how == "tasks" else list(pool.map(lambda job: graph.invoke(*job), jobs))
    tracing.flush()
    traces = {span.tags["gen_ai.conversation.id"]: span.trace for span in collector.spans if span.parent is None}
    assert len(set(traces.values())) == len({span.trace for span in collector.spans}) == 20
    for n, out in enumerate(outputs, 1):
        assert_trace_matches([s for s in collector.spans if s.trace == traces[f"t{n}"]], out["channel"].ledger)


def test_metrics_add_up_to_the_ledger(collector, tracing):
    ledger = team("dialogue").invoke(QUESTION)["channel"].ledger
    tracing.shutdown()
    usage = {
        (t["gen_ai.request.model"], t["gen_ai.token.type"]): n
        for t, n in collector.metrics["gen_ai.client.token.usage"]
    }
    assert usage == {
        ("scripted", "input"): ledger.usage.input_tokens,
        ("scripted", "output"): ledger.usage.output_tokens,
    }
    for figure in ("sent_tokens", "read_tokens"):
        points = collector.metrics[f"pactgraph.edge.{figure}"]
        by_edge = {(tags["pactgraph.edge.sender"], tags["pactgraph.edge.receiver"]): n for tags, n in points}
        assert by_edge == {(edge.sender, edge.receiver): getattr(edge, figure) for edge in ledger.edges}


@pytest.mark.parametrize("by", ["argument", "variable"])
def test_text_is_in_spans_only_when_asked_for(collector, monkeypatch, by):
    if by == "variable":
        monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
    tracing = enable_tracing(collector.url, content=True if by == "argument" else None)
    team("pipeline").invoke(QUESTION)
    tracing.shutdown()
    assert all(text in collector.raw for text in TEXTS)


def test_a_failed_run_is_traced_without_the_errors_text(ask, collector, tracing):
    def broken() -> str:
        raise ValueError("TOOL-TEXT")

    model = ScriptedModel([calls("broken"), pact(), pact(), RuntimeError("MESSAGE-TEXT")])
    with pytest.raises(RuntimeError):
        ask(pipeline([Agent("a", tools=[broken]), *agents("b", "c")], model=model))
    tracing.flush()
    failed = {span.name for span in collector.spans if "error.type" in span.tags}
    assert failed == {"execute_tool broken", "chat scripted", "invoke_agent c", "invoke_workflow pipeline"}
    assert "a → b" in {span.name for span in collector.spans}
    assert not any(text in collector.raw for text in TEXTS)


def test_a_pause_or_an_abandoned_stream_is_no_error_and_leaves_no_orphan(collector, tracing):
    def approve(state):
        return interrupt("Go on?")

    graph = pipeline([Agent("a"), approve, Agent("b")], model=ScriptedModel(pact()), checkpointer=InMemorySaver())
    thread = {"configurable": {"thread_id": "1"}}
    graph.invoke(QUESTION, thread)
    ledger = graph.invoke(Command(resume="yes"), thread)["channel"].ledger
    stream = team("dialogue").stream(QUESTION)
    next(stream), next(stream), stream.close()
    tracing.flush()
    ids = {span.id for span in collector.spans}
    assert len([span for span in collector.spans if span.parent not in ids]) == 3
    assert not any("error.type" in span.tags for span in collector.spans)
    assert sum(s.tags.get("pactgraph.edge.read_tokens", 0) for s in collector.spans) == sum(
        e.read_tokens for e in ledger.edges
    )


def test_one_service_for_the_whole_team(collector, monkeypatch):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "shop")
    tracing = enable_tracing(collector.url, agent_services=False)
    team("dialogue").invoke(QUESTION)
    tracing.shutdown()
    assert {span.service for span in collector.spans} == {"shop"}


def test_zipkin_keeps_each_agents_service(collector):
    tracing = enable_tracing(collector.url, format="zipkin")
    team("dialogue").invoke(QUESTION)
    tracing.shutdown()
    services = {(span["localEndpoint"]["serviceName"], span["name"]) for span in collector.zipkin}
    assert {("pactgraph", "invoke_workflow dialogue"), ("ann", "invoke_agent ann"), ("bob", "ann → bob")} <= services


def test_a_collector_that_refuses_metrics_causes_no_warning(caplog):
    with Collector(takes_metrics=False) as collector:
        tracing = enable_tracing(collector.url)
        team("dialogue").invoke(QUESTION)
        tracing.flush(), tracing.shutdown()
    assert collector.spans
    assert not caplog.records


@pytest.mark.parametrize(
    ("url", "format"), [("localhost:4318", None), ("http://[", None), ("http://127.0.0.1:1", "xml")]
)
def test_a_bad_url_or_format_is_named(url, format):
    with pytest.raises(InputError, match=r"not a collector's URL|Unknown trace format"):
        enable_tracing(url, format=format)


def python(code, **env):
    """A program of its own, as a tracer provider can be set only once."""
    env = {**os.environ, "PYTHONPATH": str(SUPPORT), **env}
    done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done


RUN = "from traced_teams import team; print(team('dialogue').invoke({'question': 'q'})['stop'])"


@pytest.mark.slow
def test_the_standard_variables_turn_export_on_and_off(collector):
    settings = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_EXPORTER_OTLP_HEADERS": "x-team=ships"}
    python(RUN, **settings, OTEL_SDK_DISABLED="true")
    assert not collector.spans
    assert python(RUN, **settings, OTEL_SERVICE_NAME="shop").stderr == ""
    assert {span.service for span in collector.spans} == {"shop", "ann", "bob"}
    assert collector.headers[0]["x-team"] == "ships"
    python(RUN, OTEL_EXPORTER_ZIPKIN_ENDPOINT=f"{collector.url}/api/v2/spans")
    assert len(collector.zipkin) == len(collector.spans)


APPLICATION = """
import asyncio, json
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from langchain.agents import create_agent
from langchain.agents.middleware import PIIMiddleware
from scripts import calls, pact
from pactgraph import Agent, ScriptedModel, pipeline

provider, memory = TracerProvider(), InMemorySpanExporter()
provider.add_span_processor(SimpleSpanProcessor(memory))
trace.set_tracer_provider(provider)
tracer = trace.get_tracer("app")

def query() -> str:
    'Query.'
    with tracer.start_as_current_span("SELECT"):
        return "row"

model = ScriptedModel([calls("query"), pact()] * 3)
graph = pipeline([MEMBER], model=model)
with tracer.start_as_current_span("request") as request:
    graph.invoke({"question": "q"})
    asyncio.run(graph.ainvoke({"question": "q"}))
    for _ in graph.stream({"question": "q"}):
        assert trace.get_current_span() is request
spans = {span.context.span_id: span for span in memory.get_finished_spans()}
print(json.dumps([[spans[s.parent.span_id].name, s.name] for s in spans.values() if s.parent]))
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "member",
    [
        'Agent("a", tools=[query])',
        'Agent("a", tools=[query], middleware=[PIIMiddleware("ip")])',
        'create_agent(model, [query], name="a")',
    ],
)
def test_it_uses_the_applications_provider_and_nests_both_ways(collector, member):
    pairs = json.loads(python(APPLICATION.replace("MEMBER", member), OTEL_EXPORTER_OTLP_ENDPOINT=collector.url).stdout)
    assert pairs.count(["request", "invoke_workflow pipeline"]) == pairs.count(["execute_tool query", "SELECT"]) == 3
    assert not collector.spans


@pytest.mark.slow
@pytest.mark.parametrize("format", ["otlp", "zipkin"])
@pytest.mark.parametrize("state", ["down", "hung"])
def test_a_dead_collector_gives_one_warning_and_the_program_ends(format, state):
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        if state == "hung":
            dead.listen()
        url = f"http://127.0.0.1:{dead.getsockname()[1]}"
        # With the exporters' own timeouts out of reach, only pactgraph's bound can end the program.
        timeouts = {"OTEL_EXPORTER_OTLP_TIMEOUT": "9999", "OTEL_EXPORTER_ZIPKIN_TIMEOUT": "9999"}
        done = python(f"import pactgraph; pactgraph.enable_tracing({url!r}, format={format!r}); {RUN}", **timeouts)
    assert done.stdout == "answered\n"
    assert [url in line for line in done.stderr.splitlines()] == [True]
    assert export.PATIENCE < 2


def test_the_command_prints_the_traces_link(collector, capsys, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", f"{collector.url}/v1/traces")
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "none")
    with StubServer(lambda body: pact()) as server:
        for where in (["--trace", "Why?"], ["Why?", "--trace", collector.url]):
            assert main(["run", "pact", *where, "--model", f"openai:m@{server.url}"]) == 0
            assert f"Trace: http://127.0.0.1:16686/trace/{collector.spans[-1].trace}" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize("listed", ["console,otlp", " OTLP , console,none", "otlp,nonesuch,console,otlp"])
def test_the_variable_may_list_several_exporters(collector, listed):
    done = python(RUN, OTEL_EXPORTER_OTLP_ENDPOINT=collector.url, OTEL_TRACES_EXPORTER=listed)
    assert done.stdout.count('"name": "invoke_workflow') == sum(span.parent is None for span in collector.spans) == 1
    assert ("'nonesuch'" in done.stderr) == ("nonesuch" in listed)


def test_spans_go_to_two_collectors_and_metrics_only_where_asked(collector, monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "zipkin,otlp")
    monkeypatch.setenv("OTEL_METRICS_EXPORTER", "prometheus,console")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
    monkeypatch.setenv("OTEL_EXPORTER_ZIPKIN_ENDPOINT", collector.url)
    tracing = enable_tracing()
    team("dialogue").invoke(QUESTION)
    tracing.shutdown()
    assert len(collector.zipkin) == len(collector.spans) > 0
    assert not collector.metrics


def test_messages_have_the_conventions_form_and_no_secret(collector, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "from-the-environment")

    def fetch(key: str, password: str) -> str:
        """Fetch a page."""
        return "Moved to /a?api_key=in-a-result"

    asking = calls("fetch", key="colour", password="in-an-argument")
    model = ScriptedModel([asking, pact(answer="from-the-environment")])
    tracing = enable_tracing(collector.url, content=True)
    pipeline([Agent("a", tools=[fetch])], model=model).invoke(QUESTION)
    tracing.shutdown()
    first, second = (span.tags for span in collector.spans if span.name == "chat scripted")
    call = {"id": asking.tool_calls[0]["id"], "name": "fetch", "arguments": {"key": "colour", "password": "***"}}
    assert json.loads(first["gen_ai.output.messages"]) == [
        {"role": "assistant", "parts": [{"type": "tool_call", **call}], "finish_reason": "tool_call"}
    ]
    result = {"type": "tool_call_response", "id": call["id"], "response": "Moved to /a?api_key=***"}
    assert {"role": "tool", "parts": [result]} in json.loads(second["gen_ai.input.messages"])
    assert json.loads(second["gen_ai.output.messages"])[0]["finish_reason"] == "stop"
    assert not any(key in collector.raw for key in (b"from-the-environment", b"in-a-result", b"in-an-argument"))


@every_kind
def test_a_tools_error_is_traced_without_its_secret(ask, kind, collector):
    def fetch() -> str:
        """Fetch a page."""
        raise OSError("401 for https://shop.test/a?api_key=in-an-error")

    model = ScriptedModel([calls("fetch"), RuntimeError("refused: password=in-a-failure")])
    tracing = enable_tracing(collector.url, content=True)
    with pytest.raises(RuntimeError):
        ask(pipeline([member(kind, model, [fetch])]))
    tracing.shutdown()
    (tool,) = (span.tags for span in collector.spans if span.name == "execute_tool fetch")
    assert "error.type" in tool
    assert b"/a?api_key=***" in collector.raw
    assert b"refused: password=***" in collector.raw
    assert not any(key in collector.raw for key in (b"in-an-error", b"in-a-failure"))


@pytest.mark.parametrize(
    ("told", "reason"),
    [
        ({"stop_reason": "end_turn"}, "stop"),
        ({"finish_reason": "MAX_TOKENS"}, "length"),
        ({"done_reason": "length"}, "length"),
        ({"incomplete_details": {"reason": "max_output_tokens"}}, "length"),
        ({"finish_reason": "SAFETY"}, "content_filter"),
        ({"finish_reason": "novel"}, "novel"),
    ],
)
def test_each_providers_ending_gets_the_conventions_name(told, reason):
    assert json.loads(output_messages(AIMessage("Hi", response_metadata=told)))[0]["finish_reason"] == reason


def test_cache_writes_have_both_names(collector, tracing):
    usage = {"input_tokens": 90, "output_tokens": 5, "total_tokens": 95, "input_token_details": {"cache_creation": 70}}
    model = GenericFakeChatModel(messages=iter([AIMessage(pact(answer="Hi"), usage_metadata=usage)]))
    pipeline([Agent("a")], model=model).invoke(QUESTION)
    tracing.flush()
    (tags,) = (span.tags for span in collector.spans if span.name.startswith("chat"))
    assert [tags[f"gen_ai.usage.cache_{name}.input_tokens"] for name in ("write", "creation")] == [70, 70]
