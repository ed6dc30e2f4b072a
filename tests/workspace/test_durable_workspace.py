"""Workspaces in runs that are stored, resumed from elsewhere, followed up and folded."""

import io
import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import interrupt
from repos import contents, create, delete, edit, make, read, reply, work
from scripts import pact, text_of

from pactgraph import Agent, InputError, Run, ScriptedModel, Workspace, pipeline
from pactgraph.checkpoints.sqlite import Sqlite
from pactgraph.cli import main
from pactgraph.errors import ContextError

IS_LOCKED = "import fcntl, sys; getattr(fcntl, sys.argv[2])(open(sys.argv[1], 'ab'), fcntl.LOCK_EX | fcntl.LOCK_NB)"


def is_locked(path):
    command = [sys.executable, "-Sc", IS_LOCKED, path, "flock" if path.parent.name.endswith("-locks") else "lockf"]
    return b"BlockingIOError" in subprocess.run(command, capture_output=True).stderr


def test_a_checkpoint_inside_the_workspace_keeps_its_locks(tmp_path):
    folder = make(tmp_path / "repo", {"a.txt": "x\n", "own.db": "theirs", "own.db-shm": ""})
    with Sqlite(folder / "runs.db").open("t", create=True):
        (lock,) = (folder / "runs.db-locks").iterdir()
        names = ["runs.db", "runs.db-shm", f"runs.db-locks/{lock.name}"]
        told, task = work(folder, ("search_files", {"text": "x"}), *map(read, names), delete(names[2]))
        Workspace(folder).copy(task, tmp_path / "copy")
        assert [is_locked(folder / name) for name in names] == [True] * 3
    assert all("a database that this run has open" in result for result in told[1:])
    assert sorted(contents(tmp_path / "copy")) == ["a.txt", "own.db", "own.db-shm"]


TEAM = """
import json, os
from graphs.code_team import code_team
from repos import reply
from scripts import pact
from pactgraph import ScriptedModel

coder = [reply(*json.loads(os.environ.get("CALLS", "[]"))), pact(), pact(), pact(), pact()]
team = code_team(model=ScriptedModel({"planner": pact(), "coder_1": coder, "reviewer": pact('{"approved": true}')}))
"""


@pytest.fixture
def repo(tmp_path, monkeypatch):
    monkeypatch.chdir(make(tmp_path / "shell", {"team.py": TEAM}))
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO()))
    monkeypatch.setenv("PACTGRAPH_WORKSPACE", str(tmp_path / "my repo"))
    monkeypatch.setenv("PACTGRAPH_TEST_COMMAND", "test -f 'a.txt'")
    return make(tmp_path / "my repo", {"a.txt": "one\n", "b.txt": "b\n"})


@pytest.fixture
def run(repo, monkeypatch, capsys):
    def run(*args, calls=()):
        monkeypatch.setenv("CALLS", json.dumps(calls))
        status = main(["run", "team.py:team", *args, "--checkpoint", "runs.db", "--thread", "t", "--out", "run.json"])
        return status, "".join(capsys.readouterr())

    return run


def test_a_thread_goes_on_only_in_its_own_folder(repo, run, monkeypatch):
    printed = shlex.split(run("Fix it.", calls=[create("new.txt", "x\n")])[1].splitlines()[-1])
    assert printed[:3] == [f"PACTGRAPH_WORKSPACE={repo}", "PACTGRAPH_TEST_COMMAND=test -f 'a.txt'", "pactgraph"]
    monkeypatch.delenv("PACTGRAPH_WORKSPACE")
    status, told = run("--reply", "No.")
    assert (status, f"works on {repo}, and this command would work on {Path.cwd()}" in told) == (2, True)

    monkeypatch.setenv("PACTGRAPH_WORKSPACE", str(repo.rename(repo.with_name("moved"))))
    assert "Answer: Done after 1 round" in run("--reply", "yes")[1]
    monkeypatch.delenv("PACTGRAPH_WORKSPACE")
    assert (run()[0], run("More.")[0]) == (0, 2)


def test_apply_follow_up_and_apply_again(repo, run):
    run("First.", calls=[edit("a.txt", "one", "two"), edit("b.txt", "b", "B"), create("c.txt", "c\n")])
    run("--reply", "yes")
    assert main(["apply", "run.json"]) == 0
    run("Second.", calls=[edit("a.txt", "two", "three"), edit("b.txt", "B", "b"), delete("c.txt")])
    assert "have changed" not in run("--reply", "yes")[1]
    with pytest.raises(InputError, match="not as the team found them"):
        Workspace(repo).apply(Run.load("run.json").channel.task)
    assert main(["apply", "run.json"]) == 0
    assert contents(repo) == {"a.txt": b"three\n", "b.txt": b"b\n"}


def test_a_file_that_the_user_changed_is_named_before_more_is_spent(repo, run):
    run("First.", calls=[edit("a.txt", "one", "two")])
    make(repo, {"a.txt": "mine\n"})
    status, told = run("--reply", "yes")
    assert (status, "its own versions: 'a.txt'. You will have to merge" in told) == (0, True)
    status, told = run("Second.")
    assert (status, "its own versions: 'a.txt'. Choose another --thread" in told) == (2, True)
    assert (main(["apply", "run.json"]), contents(repo)["a.txt"]) == (2, b"mine\n")


def test_a_paused_output_is_saved_as_paused():
    team = pipeline([lambda state: interrupt("Go on?")], checkpointer=InMemorySaver())
    assert Run.of(team.invoke({"question": "q"}, {"configurable": {"thread_id": "t"}})).stop == "paused"


@pytest.mark.parametrize("how", ["last", "folded", "nested"])
def test_a_long_file_is_shown_by_its_changes_and_not_by_its_start(tmp_path, how):
    folder = make(tmp_path, {"big.py": "".join(f"v{n} = {n}\r\n" for n in range(2000))})
    script = {
        "a": [reply(edit("big.py", "v1500 = 1500", "v1500 = 0")), pact("word " * 3000 * (how == "folded") + ".")],
        "b": [*([ContextError("Too long.", prompt=5000, context=2000)] if how == "folded" else []), pact(answer="x")],
    }
    model, coder = ScriptedModel(script), Agent("a", tools=Workspace(folder).tools())
    first = pipeline([coder], name="squad") if how == "nested" else coder
    pipeline([first, Agent("b")], model=model, history="last" if how == "last" else "all").invoke({"question": "q"})
    shown = text_of(model.requests_by["b"][-1])
    assert "Edited big.py:\nAt line 1501:\n-|v1500 = 1500\n+|v1500 = 0\n" in shown
    assert "v3 = 3" not in shown


@pytest.mark.parametrize(("options", "told"), [([], "the team sets itself"), (["--turns", "3"], "it with --turns")])
def test_more_turns_are_advised_only_where_they_would_help(run, options, told):
    assert told in run("Fix it.", *options, calls=[read("a.txt")])[1]
