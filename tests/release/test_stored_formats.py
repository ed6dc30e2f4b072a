"""What earlier releases stored must open, whole. Never rewrite a fixture: add one for each new version."""

import json
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import kept_team
from folders import FIXTURES
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command, interrupt
from pydantic import BaseModel
from scripts import calls, pact, senders, text_of

from pactgraph import Agent, Edit, PactMessage, Run, ScriptedModel, Step, TaskUpdate, pipeline, supervisor, write_report
from pactgraph.cli import main

THREAD = {"configurable": {"thread_id": "kept"}}


class Yard(BaseModel):
    city: str


def register(ship: str) -> str:
    """Look a ship up."""
    return "The Tern was built in Bergen."


def stored_team(checkpointer):
    """The team that wrote the fixtures: a finished question, then a second that waits for approval."""

    def edit(state):
        edits = [Edit(path="a.txt", new="new\n", original="old\n"), Edit(path="b.txt", old="x", new="y")]
        return PactMessage(result="Edited.", update=TaskUpdate(plan=[Step(id="1", text="Edit")], edits=edits))

    def approve(state):
        return interrupt("Go on?")

    found = pact('{"city": "Bergen"}', state="The Tern was built in Bergen.")
    script = {
        "lead": ["To clerk: Where?\nTo edit: Edit.\nTo squad: Check.", "Forward: squad", "To approve: Ask.", "Done."],
        "clerk": [calls("register", ship="Tern"), found],
        "x": pact(answer="Bergen"),
    }
    clerk = Agent("clerk", tools=[register], result_type=Yard)
    members = [Agent("lead"), clerk, edit, pipeline([Agent("x")], name="squad"), approve]
    return supervisor(members, model=ScriptedModel(script), checkpointer=checkpointer)


def covers(stored, loaded):
    """Later versions may add keys, but keep every stored value."""
    if isinstance(stored, dict):
        return all(key in loaded and covers(value, loaded[key]) for key, value in stored.items() if key != "version")
    if isinstance(stored, list):
        return len(stored) == len(loaded) and all(map(covers, stored, loaded))
    return stored == loaded


def test_a_version_1_saved_run(tmp_path):
    run = Run.load(FIXTURES / "run-v1.json")
    assert covers(json.loads((FIXTURES / "run-v1.json").read_text()), run.to_json())
    assert (run.answer, run.channel.messages[3].result) == ("Bergen", Yard(city="Bergen"))
    assert (run.channel.task.files["a.txt"].text, len(run.channel.task.conflicts)) == ("new\n", 1)
    page = write_report(run, tmp_path / "report.html").read_text()
    assert all(task in page for task in ("Where?", "Check."))


def test_a_version_1_checkpoint_opens_and_resumes():
    connection = sqlite3.connect(":memory:", check_same_thread=False)
    connection.executescript((FIXTURES / "checkpoint-v1.sql").read_text())
    team = stored_team(SqliteSaver(connection))
    channel, saved = team.get_state(THREAD).values["channel"], Run.load(FIXTURES / "run-v1.json").channel
    assert (channel.turns[: len(saved.turns)], channel.task) == (saved.turns, saved.task)
    team.source.model.script["lead"] = ["Forward: approve"]
    out = team.invoke(Command(resume="Approved."), THREAD)
    assert (senders(out)[-4:], out["answer"]) == (["user", "lead", "approve", "lead"], "Approved.")


def test_a_version_1_run_that_paused_after_a_fold(tmp_path):
    run = Run.load(FIXTURES / "run-paused-v1.json")
    assert covers(json.loads((FIXTURES / "run-paused-v1.json").read_text()), run.to_json())
    assert (run.stop, run.channel.task.files["app.py"].text) == ("paused", "retries = 3\r\n")
    assert "in place of older messages" in write_report(run, tmp_path / "report.html").read_text()


def test_a_version_1_thread_resumes_from_the_command_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    with closing(sqlite3.connect("runs.db")) as connection:
        connection.executescript((FIXTURES / "thread-v1.sql").read_text())
    Path("team.py").write_text("from kept_team import graph")

    def run(*args):
        assert main(["run", "team.py:graph", "--checkpoint", "runs.db", "--out", "run.json", *args]) == 0
        return Run.load("run.json")

    paused = Run.load(FIXTURES / "run-paused-v1.json").channel
    assert run("Make it retry.", "--thread", "paused").channel.turns == paused.turns
    assert ("Apply it?" in capsys.readouterr().err, kept_team.model.requests) == (True, [])
    resumed = run("--thread", "paused", "--reply", "Ship it.")
    assert (resumed.answer, resumed.channel.turns[:3], resumed.channel.task) == ("Applied.", paused.turns, paused.task)
    (request,) = kept_team.model.requests
    assert paused.turns[-1].fold.snapshot in text_of(request)
    assert run("Make it retry.", "--thread", "finished").answer == "Applied."
    assert run("And log each retry.", "--thread", "finished").channel.turns[5].sender == "user"
