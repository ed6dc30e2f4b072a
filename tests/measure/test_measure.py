"""Apps written without pactgraph, measured with no change but the callback."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from collector import Collector
from langgraph.checkpoint.memory import InMemorySaver
from plain_apps import ANSWER, APPS, ARCHIVE, DRAFT, QUESTION, REPORT, chat_model
from scripts import assert_adds_up
from stub_server import StubServer, tokens
from traced_teams import assert_trace_matches

from pactgraph import Measure, Run, enable_tracing
from pactgraph.report import write_report
from pactgraph.tracing import export

ASKED = {"messages": [{"role": "user", "content": QUESTION}]}
UNATTRIBUTED = "(unattributed)"


def edges(measure):
    return {(edge.sender, edge.receiver): edge for edge in measure.ledger.edges}


def assert_totals(measure, server):
    usage, served = measure.ledger.usage, server.usage
    assert (usage.calls, usage.input_tokens) == (served["calls"], served["prompt_tokens"])
    assert (usage.output_tokens, usage.estimated_calls) == (served["completion_tokens"], 0)
    assert_adds_up(measure.ledger)


async def drain(chunks):
    return [chunk async for chunk in chunks]


WAYS = {
    "invoke": lambda app, config: app.invoke(ASKED, config),
    "ainvoke": lambda app, config: asyncio.run(app.ainvoke(ASKED, config)),
    "stream": lambda app, config: list(app.stream(ASKED, config, stream_mode="messages", subgraphs=True)),
    "events": lambda app, config: asyncio.run(drain(app.astream_events(ASKED, config))),
}


@pytest.fixture(autouse=True)
def no_faults(caplog):
    yield
    assert not [record.message for record in caplog.get_records("call") if "Measure" in record.message]


@pytest.fixture
def spans(monkeypatch):
    monkeypatch.setattr(export, "PATIENCE", 30)
    with Collector() as collector:
        tracing = enable_tracing(collector.url)
        yield lambda: tracing.flush() and collector
        tracing.shutdown()


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", APPS)
def test_totals_are_the_servers_and_the_planted_hand_off_is_dearest(name, way, spans):
    build, script, reader = APPS[name]
    measure = Measure(name=name)
    with StubServer(script) as server:
        WAYS[way](build(chat_model(server, stream_usage=True)), {"callbacks": [measure]})
    assert_totals(measure, server)
    ledger = measure.ledger
    assert {agent.name for agent in ledger.agents} == {reader, "researcher", "writer"}
    assert UNATTRIBUTED not in {edge.sender for edge in ledger.edges}
    dearest = max(ledger.edges, key=lambda edge: edge.read_tokens)
    assert (dearest.sender, dearest.receiver) == ("researcher", reader)
    # The stub does not charge for tool schemas, which take a share here as they would on a real server.
    assert dearest.sent_tokens == pytest.approx(tokens(REPORT), rel=0.1)
    assert dearest.read_tokens == pytest.approx(2 * tokens(REPORT), rel=0.1)
    collector = spans()
    assert_trace_matches(collector.spans, ledger)
    assert b"-TEXT" not in collector.raw


@pytest.mark.parametrize("name", APPS)
def test_the_callback_changes_no_request(name):
    build, script, _ = APPS[name]

    def requests(config):
        with StubServer(script) as server:
            build(chat_model(server)).invoke(ASKED, config)
        return [(body["stream"], [message["content"] for message in body["messages"]]) for body in server.requests]

    measured = requests({"callbacks": [Measure()]})
    assert measured == requests({})
    assert not any(streamed for streamed, _ in measured)


def measured(name, **options):
    build, script, _ = APPS[name]
    measure = Measure(name=name)
    with StubServer(script) as server:
        build(chat_model(server), **options).invoke(ASKED, {"callbacks": [measure]})
    assert_totals(measure, server)
    return measure


def test_a_reply_copied_under_a_name_is_one_message():
    found = edges(measured("handwritten"))
    assert {pair: edge.messages for pair, edge in found.items()} == {
        ("researcher", "router"): 1,
        ("researcher", "writer"): 1,
        ("writer", "router"): 1,
    }


def test_a_task_is_an_edge_and_an_agents_own_tool_results_are_private():
    measure = measured("with_subagents")
    assert set(edges(measure)) == {
        *(("lead", reader) for reader in ("lead", "researcher", "writer")),
        ("researcher", "researcher"),
        ("researcher", "lead"),
        ("writer", "lead"),
    }
    researcher = next(agent for agent in measure.ledger.agents if agent.name == "researcher")
    assert researcher.private_tokens > tokens(ARCHIVE) > 10 * researcher.read_tokens
    assert "TOOL-TEXT" not in str(measure.run.to_json())


def test_an_unnamed_subagent_goes_by_its_tool():
    assert {agent.name for agent in measured("with_subagents", named=False).ledger.agents} == {
        "lead",
        "research",
        "write",
    }


def test_tool_results_in_a_shared_history_are_their_agents_edge():
    short, full = (measured("supervised", output_mode=mode) for mode in ("last_message", "full_history"))
    more = edges(full)["researcher", "writer"].read_tokens - edges(short)["researcher", "writer"].read_tokens
    assert more == pytest.approx(tokens(ARCHIVE), rel=0.1)
    [shared] = [message for message in full.run.channel.messages if message.text == ARCHIVE]
    assert (shared.sender, shared.to) == ("researcher", ("supervisor", "writer"))


def test_the_run_is_saved_and_reported(tmp_path):
    measure = measured("with_subagents")
    run = measure.run
    assert (run.team, run.channel.question, run.answer, run.stop) == ("with_subagents", QUESTION, ANSWER, "answered")
    assert [m.sender for m in run.channel.messages] == ["lead", "researcher", "researcher", "lead", "writer", "lead"]
    assert {(turn.history, m.protocol) for turn in run.channel.turns for m in turn.messages} == {(None, "")}
    run.save(tmp_path / "run.json")
    assert Run.load(tmp_path / "run.json").channel.ledger == run.channel.ledger == measure.ledger
    write_report([tmp_path / "run.json"], tmp_path / "report.html")
    assert DRAFT in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "researcher" in measure._repr_html_()


def test_before_any_run_it_is_empty():
    measure = Measure()
    assert (measure.ledger.usage.calls, measure.run.channel.turns) == (0, ())
    assert measure._repr_html_()


@pytest.mark.parametrize("how", ["in turn", "threads", "tasks"])
@pytest.mark.parametrize("name", APPS)
def test_several_runs_add_up_and_stay_apart(name, how, spans):
    build, script, _ = APPS[name]
    measure = Measure()
    config = {"callbacks": [measure]}

    async def gathered():
        await asyncio.gather(*(app.ainvoke(ASKED, config) for _ in range(3)))

    with StubServer(script) as server, ThreadPoolExecutor(3 if how == "threads" else 1) as pool:
        app = build(chat_model(server))
        asyncio.run(gathered()) if how == "tasks" else list(pool.map(lambda _: app.invoke(ASKED, config), range(3)))
    assert_totals(measure, server)
    assert len({span.trace for span in spans().spans}) == 3
    once = {pair: (3 * edge.messages, 3 * edge.read_tokens) for pair, edge in edges(measured(name)).items()}
    assert edges(measure).keys() == once.keys()
    for pair, edge in edges(measure).items():
        assert (edge.messages, edge.read_tokens) == (once[pair][0], pytest.approx(once[pair][1], abs=20))


@pytest.mark.parametrize("name", APPS)
def test_a_threads_history_keeps_its_senders(name):
    build, script, reader = APPS[name]
    measure, late = Measure(), Measure()
    with StubServer(script) as server:
        app = build(chat_model(server), InMemorySaver())
        app.invoke(ASKED, {"callbacks": [measure], "configurable": {"thread_id": "t"}})
        again = {"messages": [{"role": "user", "content": f"{QUESTION} Are you sure?"}]}
        app.invoke(again, {"callbacks": [measure, late], "configurable": {"thread_id": "t"}})
    assert_totals(measure, server)
    assert UNATTRIBUTED not in {sender for sender, _ in edges(measure)}
    # Two readings in the first run. In the second, three of the old report and two of the new.
    assert edges(measure)["researcher", reader].read_tokens == pytest.approx(7 * tokens(REPORT), rel=0.1)
    assert measure.run.channel.question.endswith("Are you sure?")
    # One that did not see the first run cannot know who wrote its messages.
    assert edges(late)[UNATTRIBUTED, reader].read_tokens > 2.7 * tokens(REPORT)
    assert_adds_up(late.ledger)


def test_text_reaches_spans_only_on_request(monkeypatch):
    monkeypatch.setattr(export, "PATIENCE", 30)
    with Collector() as collector:
        tracing = enable_tracing(collector.url, content=True)
        measured("with_subagents")
        tracing.shutdown()
    assert all(text in collector.raw for text in (b"QUESTION-TEXT", b"MESSAGE-TEXT", b"TOOL-TEXT", b"ARGUMENT-TEXT"))
    by_id = {span.id: span for span in collector.spans}
    chain = [next(span for span in collector.spans if span.name == "execute_tool search")]
    while chain[-1].parent:
        chain.append(by_id[chain[-1].parent])
    assert [span.name for span in chain[1:]] == [
        "invoke_agent researcher",
        "execute_tool research",
        "invoke_agent lead",
        "invoke_workflow with_subagents",
    ]
