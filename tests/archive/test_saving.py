"""Every run saves itself, with what it paid for and no more."""

import asyncio
import subprocess
import sys

import pytest
from billing import ANSWER, BillingServer
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt
from stub_server import Raw

from pactgraph import (
    Agent,
    InputError,
    Measure,
    ModelError,
    Run,
    ScriptedModel,
    Spend,
    as_tool,
    load_model,
    pipeline,
    save_runs,
)
from pactgraph.document import as_documents

THREAD = {"configurable": {"thread_id": "t"}}


def runs_in(folder):
    return sorted(map(Run.load, folder.rglob("*.json")), key=lambda run: run.time)


def duo(model=None, **settings):
    return pipeline([Agent("a"), Agent("b")], model=model or ScriptedModel(ANSWER), name="duo", **settings)


def test_a_run_is_saved_with_its_time_team_and_tags(ask, saved_runs, monkeypatch):
    monkeypatch.setenv("PACTGRAPH_TAGS", "prod, eu ,")
    out = ask(duo().with_config(tags=["v2"]), "Where?", {"tags": ["customer:7", "prod"]})
    (run,) = runs_in(saved_runs)
    assert (run.team, run.answer, run.stop, run.tags) == (
        "duo",
        "Bergen",
        "answered",
        ("prod", "eu", "v2", "customer:7"),
    )
    assert (run.channel.turns, run.time.tzname()) == (out["channel"].turns, "UTC")


def test_the_python_setting_overrides_the_environment(saved_runs, tmp_path):
    save_runs(tmp_path / "other", tags="one")
    duo().invoke({"question": "Where?"})
    save_runs(None)
    duo().invoke({"question": "Where?"})
    assert ([run.tags for run in runs_in(tmp_path / "other")], saved_runs.exists()) == ([("one",)], False)
    with pytest.raises(InputError, match="path of a folder"):
        save_runs("")


@pytest.mark.parametrize("setting", ["0", "False", " no ", "nope"])
def test_the_text_can_be_left_out(saved_runs, monkeypatch, setting):
    monkeypatch.setenv("PACTGRAPH_SAVE_TEXT", setting)
    model = ScriptedModel(
        ["Action: SECRET\nState: A SECRET.\nResult: SECRET", RuntimeError("SECRET")], model_name="gpt-6-sol"
    )
    with pytest.raises(RuntimeError) as failure:
        pipeline([Agent("a", "SECRET", documents=["A SECRET."]), Agent("b")], model=model).invoke(
            {"question": "SECRET?"}
        )
    (path,) = saved_runs.rglob("*.json")
    assert "SECRET" not in path.read_text()
    assert (Run.load(path).stop, Run.load(path).channel.ledger) == ("error", failure.value.run.channel.ledger)


def test_a_folder_that_cannot_be_written_is_reported_once_and_fails_no_run(ask, saved_runs, caplog):
    saved_runs.write_text("A file is in the way.")
    assert [ask(duo())["answer"] for _ in range(2)] == ["Bergen"] * 2
    assert caplog.text.count("Runs are not being saved") == 1


def test_a_follow_up_holds_only_its_own_question(saved_runs):
    with BillingServer() as server:
        team = duo(server.model(), checkpointer=InMemorySaver())
        for question in ("Where?", "When?", "Why?"):
            team.invoke({"question": question}, THREAD)
        team.invoke(None, THREAD)
    assert [(run.channel.question, len(run.channel.turns)) for run in runs_in(saved_runs)] == [
        ("Where?", 3),
        ("When?", 3),
        ("Why?", 3),
    ]
    assert Spend(saved_runs).cost == pytest.approx(server.bill)


def pay(order: str) -> str:
    """Pay, once a person agrees."""
    return str(interrupt("Pay?"))


def pay_at_once(order: str) -> str:
    """Pay."""
    return "Paid."


@pytest.mark.parametrize("kind", ["tool", "middleware", "nested", "as tool"])
def test_a_paused_run_and_its_resumption_add_up_to_the_bill(ask, saved_runs, kind):
    with BillingServer() as server:
        payer, reply = Agent("payer", tools=[pay]), "yes"
        if kind == "middleware":
            payer = Agent("payer", tools=[pay_at_once], middleware=[HumanInTheLoopMiddleware({"pay_at_once": True})])
            reply = {"decisions": [{"type": "approve"}]}
        elif kind == "nested":
            payer = pipeline([Agent("checker"), payer], name="desk")
        elif kind == "as tool":
            payer = Agent("lead", tools=[as_tool(payer, model=server.model())])
        team = pipeline([Agent("a"), payer], model=server.model(), checkpointer=InMemorySaver())
        ask(team, "Pay?", THREAD)
        assert Spend(saved_runs).cost == pytest.approx(server.bill)
        out = ask(team, Command(resume=reply), THREAD)
    assert [(run.stop, run.resumed) for run in runs_in(saved_runs)] == [("paused", False), ("answered", True)]
    spend = Spend(saved_runs)
    assert (spend.runs, spend.cost, out["channel"].ledger.cost) == (
        1,
        pytest.approx(server.bill),
        pytest.approx(server.bill),
    )


def test_a_failed_run_and_its_retry_add_up_to_the_bill(saved_runs):
    def reply(body):
        return {2: "Not in the format.", 3: Raw(400, {"error": {"message": "No."}})}.get(len(server.requests), ANSWER)

    with BillingServer(reply) as server:
        team = duo(server.model(), checkpointer=InMemorySaver())
        with pytest.raises(ModelError):
            team.invoke({"question": "Where?"}, THREAD)
        team.invoke(None, THREAD)
    assert [run.stop for run in runs_in(saved_runs)] == ["error", "answered"]
    assert Spend(saved_runs).cost == pytest.approx(server.bill)


def test_a_stream_that_is_dropped_is_saved(saved_runs):
    async def drop():
        stream = duo().astream({"question": "Where?"}, stream_mode="updates")
        while "a" not in await anext(stream):
            pass
        await stream.aclose()

    asyncio.run(drop())
    (run,) = runs_in(saved_runs)
    assert (run.stop, run.channel.ledger.agents[0].name) == ("interrupted", "a")


def test_a_measured_app_is_saved_and_a_team_inside_it_is_not_counted_twice(saved_runs):
    with BillingServer() as server:
        graph = StateGraph(MessagesState).add_node("agent", create_agent(load_model(server.model()), [pay_at_once]))
        graph.add_node(
            "team", lambda state: {"messages": [duo(server.model()).invoke({"question": "Where?"})["answer"]]}
        )
        app = graph.add_edge(START, "agent").add_edge("agent", "team").compile(name="shop")
        app.invoke({"messages": [("user", "Pay.")]}, {"callbacks": [Measure()], "tags": ["eu"]})
    assert [(run.team, run.tags) for run in runs_in(saved_runs)] == [("shop", ("eu",)), ("duo", ("eu",))]
    assert Spend(saved_runs).cost == pytest.approx(server.bill)


@pytest.mark.parametrize("within", ["function", "tool"])
def test_a_team_that_is_invoked_inside_another_is_counted_once(ask, saved_runs, within):
    with BillingServer() as server:

        def look_up(what: str) -> str:
            """Ask another team."""
            return duo(server.model()).invoke({"question": "Where?"})["answer"]

        def research(state):
            return look_up("it")

        first = research if within == "function" else Agent("clerk", tools=[look_up])
        ask(pipeline([first, Agent("c")], model=server.model()), "Where?")
    assert len(runs_in(saved_runs)) == (2 if within == "function" else 1)
    assert Spend(saved_runs).cost == pytest.approx(server.bill)


def test_a_run_that_saved_itself_and_was_written_too_counts_once(saved_runs):
    team = duo(checkpointer=InMemorySaver())
    for question in ("Where?", "When?", "Why?"):
        out = team.invoke({"question": question}, THREAD | {"tags": ["eu"]})
    Run.of(out).save(saved_runs / "0-thread.json")
    Run.of(duo().invoke({"question": "Who?"})).save(saved_runs / "0-one.json")
    assert [(tag.name, tag.runs) for tag in Spend(saved_runs).tags] == [("eu", 3), ("(no tag)", 1)]


def test_the_environment_keeps_text_out_of_a_folder_named_in_python(saved_runs, monkeypatch):
    monkeypatch.setenv("PACTGRAPH_SAVE_TEXT", "0")
    for text in ({}, {"text": True}):
        save_runs(saved_runs, **text)
        duo().invoke({"question": "Where?"})
    assert [run.answer for run in runs_in(saved_runs)] == ["", "Bergen"]


def test_saved_runs_are_not_taken_for_documents(saved_runs):
    duo().invoke({"question": "Where?"})
    (saved_runs / "notes.txt").write_text("A note.")
    assert [document.text for document in as_documents([saved_runs])] == ["A note."]


@pytest.mark.slow
def test_many_processes_share_a_folder(saved_runs):
    code = (
        "from pactgraph import *\n"
        "pipeline([Agent('a')], model=ScriptedModel('Hi'), protocol='full').batch([{'question': 'Q'}] * 40)"
    )
    processes = [subprocess.Popen([sys.executable, "-c", code]) for _ in range(3)]
    assert [process.wait() for process in processes] == [0] * 3
    spend = Spend(saved_runs)
    assert (spend.runs, spend.skipped) == (120, [])
