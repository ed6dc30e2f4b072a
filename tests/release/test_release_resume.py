"""What d98d84a stored opens and resumes, and no finished call is made again.

`make_release_fixtures.py` wrote the fixtures, and says how. Never write them again.
"""

import json
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest
import release_teams
from langchain_core.messages import AIMessage
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.config import get_config, get_stream_writer
from langgraph.types import Command
from release_support import FIXTURES, POLICY, QUESTION, copy_results, kept_teams, run_eval, run_steps, step_model
from release_teams import ANSWER, pair

from pactgraph import Agent, Policy, Run, ScriptedModel, pipeline, write_report
from pactgraph.cli import main


def calls(model):
    return {name: len(requests) for name, requests in model.requests_by.items()}


def asked(model, word):
    """How many of the model's requests hold the word."""
    return sum(any(word in message.text for message in request) for request in model.requests)


def covers(stored, loaded):
    """Later versions may add keys, but keep every stored value."""
    if isinstance(stored, dict):
        return all(key in loaded and covers(value, loaded[key]) for key, value in stored.items() if key != "version")
    if isinstance(stored, list):
        return len(stored) == len(loaded) and all(map(covers, stored, loaded))
    return stored == loaded


@pytest.fixture(params=["python", "command line"])
def resume(request, tmp_path, monkeypatch):
    """Go on with a stored thread, and give the run and its model."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(name, reply=None):
        graph = getattr(release_teams, name)()
        with closing(sqlite3.connect("runs.db", check_same_thread=False)) as connection:
            connection.executescript((FIXTURES / f"{name}.sql").read_text(encoding="utf-8"))
            if request.param == "python":
                team = graph.compile(SqliteSaver(connection))
                out = team.invoke(reply and Command(resume=reply), {"configurable": {"thread_id": "kept"}})
                return Run.of(out, name), graph.model
        monkeypatch.setattr(release_teams, "current", graph, raising=False)
        Path("team.py").write_text("from release_teams import current")
        given = ["--reply", reply if isinstance(reply, str) else json.dumps(reply)] if reply else [QUESTION]
        assert main(["run", "team.py:current", *given, "--checkpoint=runs.db", "--thread=kept", "--out=run.json"]) == 0
        return Run.load("run.json"), graph.model

    return run


def test_the_killed_checkpoint_holds_a_snapshot():
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript((FIXTURES / "killed.sql").read_text(encoding="utf-8"))
        stored = [blob for (blob,) in connection.execute("SELECT checkpoint FROM checkpoints")]
    assert any(b"pactgraph.channel" in blob and b"Note from planner" in blob for blob in stored)


def test_a_killed_run_makes_only_the_calls_that_it_had_not_finished(resume):
    run, model = resume("killed")
    assert calls(model) == {"right": 1, "closer": 1}
    assert all(asked(model, f"Note from {name}") for name in ("planner", "checker", "left", "right"))
    senders = [message.sender for message in run.channel.messages]
    assert senders == ["planner", "edit", "checker", "left", "right", "closer"]
    assert (run.answer, run.channel.ledger.usage.calls) == ("Bergen", 5)
    assert run.channel.task.files["app.py"].text == "retries = 3\n"


def test_a_run_that_paused_inside_a_tool(resume):
    run, model = resume("paused_in_tool", "Yes, at noon.")
    # d98d84a stored nothing of the paused turn, so that turn alone starts again.
    assert calls(model) == {"clerk": 2, "closer": 1}
    assert "The master says: Yes, at noon." in run.channel.messages[1].result
    assert run.answer == "Bergen"


def test_a_run_that_paused_for_approval(resume):
    run, model = resume("paused_for_approval", {"decisions": [{"type": "approve"}]})
    assert calls(model) == {"clerk": 1, "closer": 1}
    assert "The Tern was built in Bergen." in run.channel.messages[1].result
    assert (run.answer, run.channel.ledger.usage.calls) == ("Bergen", 4)


def test_a_saved_run(tmp_path):
    run = Run.load(FIXTURES / "run.json")
    assert covers(json.loads((FIXTURES / "run.json").read_text(encoding="utf-8")), run.to_json())
    assert "Note from planner" in write_report(run, tmp_path / "page.html").read_text(encoding="utf-8")


def test_a_half_finished_eval(tmp_path):
    folder, model = copy_results("eval", "results.json", "eval", tmp_path), ScriptedModel(ANSWER)
    assert main(["report", str(folder), "-o", str(tmp_path / "page.html")]) == 0
    results = run_eval(folder, kept_teams(), model, limit=None)
    # The Tern's runs had finished, the Gull's had failed, and the Puffin's had not begun.
    assert [asked(model, ship) for ship in ("Tern", "Gull", "Puffin")] == [0, 3, 3]
    assert [(team.team, team.n, team.score) for team in results.teams] == [("solo", 3, 1), ("mine", 3, 1)]


def test_half_finished_next_steps(tmp_path):
    folder = copy_results("steps", "steps.json", "steps", tmp_path)
    assert main(["report", str(folder), "-o", str(tmp_path / "page.html")]) == 0
    sender, receiver = step_model("sender"), step_model("receiver")
    found = run_steps(folder, sender, receiver)
    # The first step had finished, the second lacked only the reading of its message, and the third had not begun.
    assert [asked(sender, f"Ticket {n}") for n in (1, 2, 3)] == [0, 0, 1]
    assert [asked(receiver, f"Ticket {n}") for n in (1, 2, 3)] == [0, 1, 3]
    assert found.to_json()["n"] == 3


def test_a_fitted_policy_still_spares_the_sender():
    assert covers(json.loads(POLICY.read_text(encoding="utf-8")), Policy.load(POLICY).to_json())
    model = ScriptedModel(ANSWER)
    out = pipeline(pair(), model=model, selector=POLICY).invoke({"question": QUESTION})
    assert (out["answer"], calls(model)) == ("Bergen", {"b": 1})


def test_an_answer_does_not_go_to_an_earlier_call_that_asked_in_the_same_words(resume):
    run, model = resume("paused_after_a_refusal", "yes")
    assert (run.stop, calls(model), asked(model, "Paid")) == ("paused", {"clerk": 1}, 0)


def test_a_run_that_paused_in_an_agent_that_is_a_tool(resume):
    run, model = resume("paused_in_an_agent_as_a_tool", "Yes, at noon.")
    assert run.answer == "Bergen" and asked(model, "The master says: Yes, at noon.")


def test_a_tool_runs_under_its_agents_name_and_namespace():
    def look() -> str:
        """Look."""
        get_stream_writer()({"type": get_config()["metadata"]["langgraph_node"]})
        return "Bergen"

    model = ScriptedModel([AIMessage("", tool_calls=[{"name": "look", "args": {}, "id": "1"}]), ANSWER])
    team = pipeline([Agent("clerk", tools=[look])], model=model)
    events = team.stream({"question": QUESTION}, stream_mode="custom", subgraphs=True)
    assert [(space, event["type"]) for space, event in events] == [((), "tool_call"), ((), "clerk"), ((), "turn")]
