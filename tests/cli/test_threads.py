"""`pactgraph run --checkpoint --thread --reply`."""

import io
import json
import os
import pty
import shlex
import socket
import sqlite3
import subprocess
import sys
import tempfile
import threading
import uuid
from contextlib import closing
from pathlib import Path

import pytest
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from pausing_teams import TEAMS
from postgres import PASSWORD
from scripts import agents, pact
from stub_server import Raw, StubServer

from pactgraph import Run, ScriptedModel, pipeline, write_report
from pactgraph.cli import main

DOWN = Raw(400, {"error": {"message": "down"}})
DB = ("--checkpoint", "runs.db", "--thread", "t")


def answer(body):
    return pact(answer="Bergen")


@pytest.fixture
def server():
    with StubServer(answer) as stub:
        yield stub


@pytest.fixture
def run(server, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO()))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("PACTGRAPH_MODEL", f"openai:stub@{server.url}")
    Path("teams.py").write_text(TEAMS)

    def run(*args):
        return main(["run", *args]), *capsys.readouterr()

    return run


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def store(request):
    place = request.getfixturevalue("postgres") if request.param == "postgres" else "runs.db"
    return "--checkpoint", place, "--thread", uuid.uuid4().hex


def broken_off(run, server, *args):
    server.reply = lambda body: answer(body) if len(server.requests) < 3 else DOWN
    status, _, err = run(*args)
    assert status == 1
    server.reply = answer
    return err


def printed_command(err, reply=""):
    words = shlex.split(next(line for line in err.splitlines() if line[:2] == "  " and " pactgraph run " in line))
    return [reply if word == "YOUR REPLY" else word for word in words[words.index("run") + 1 :]]


def files():
    return [path.name for path in Path().iterdir() if path.is_file()]


def said(out):
    return [(message["sender"], message["result"]) for message in json.loads(out)["messages"]]


@pytest.mark.parametrize("question", [[], ["Where?"]])
def test_a_failed_run_resumes_and_its_output_is_the_whole_run(run, server, store, question):
    broken_off(run, server, "pact", "Where?", *store)
    status, out, _ = run("pact", *question, *store, "--out", "run.json")
    assert (status, server.usage["calls"]) == (0, 4)
    assert [out.count(f". {name} →") for name in ("planner", "critic", "refiner", "solver")] == [1] * 4
    assert json.loads(run("pact", "Where?", "--json")[1]) == Run.load("run.json").to_json()


def test_a_failed_step_shows_and_pays_for_its_finished_branches_once(run, server):
    def reply(body):
        if body["messages"][0]["content"].startswith("You are c"):
            threading.Event().wait(0.5)
            return DOWN
        return answer(body)

    server.reply = reply
    assert run("debate", "q", "--turns", "1", *DB)[0] == 1
    server.reply = answer
    _, out, _ = run("debate", "--turns", "1", *DB)
    assert ([out.count(f"1. {name} →") for name in "abcd"], server.usage["calls"]) == ([1] * 4, 4)


@pytest.mark.parametrize("question", [[], [" Where?\n"]])
def test_a_finished_thread_is_shown_again_for_nothing(run, server, store, question):
    first = run("pact", "Where?", *store, "--json")[1]
    status, out, err = run("pact", *question, *store, "--json")
    assert (status, out, len(server.requests)) == (0, first, 4)
    assert "has finished" in err


def test_a_follow_up_reads_the_thread_and_resumes_too(run, server, store):
    run("pact", "Where?", *store)
    server.reply = lambda body: DOWN
    assert run("pact", "And when?", *store)[0] == 1
    server.reply = lambda body: pact(answer="1890")
    _, out, err = run("pact", *store, "--json")
    data = json.loads(out)
    assert (data["question"], data["answer"], len(data["messages"]), data["usage"]["calls"]) == (
        "And when?",
        "1890",
        8,
        8,
    )
    assert "Where?" in json.dumps(server.requests[-1])
    assert "1. planner" not in err


def test_without_a_thread_each_run_gets_a_new_one_and_is_told_its_name(run, server):
    names = [run("pact", "q", "--checkpoint", "sqlite:///runs.db")[2].split("--thread ")[1].strip() for _ in range(2)]
    assert (len(set(names)), len(server.requests)) == (2, 8)
    assert "has finished" in run("pact", "--checkpoint", "runs.db", "--thread", names[0])[2]
    status, _, err = run("pact", *DB)
    assert (status, all(name in err for name in names)) == (2, True)


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["pact", "Another?"], "has not finished its question, 'Where?'"),
        (["debate"], "another team (its nodes: a, b; now: a, b, c, d)"),
        (["pact"], "another team (its nodes: a, b; now: critic,"),
        (["textmas", "--doc", "a.txt"], "its protocol: pact; now: full"),
        (["pact", "--doc", "a.txt", "--history", "last"], "its history: all; now: last"),
        (["pact", "--doc", "teams.py"], "other documents"),
        (["pact", "--doc", "a.txt", "--reply", "yes"], "waits for no reply"),
        (["pact", "--doc", "a.txt", "--out", "runs.db"], "would overwrite the checkpoint"),
    ],
)
def test_what_does_not_continue_an_unfinished_thread_is_refused_and_changes_nothing(run, server, args, cause):
    Path("a.txt").write_text("The Tern is a ship.")
    start = ["pact", "Where?", "--doc", "a.txt", "--no-early-stop"]
    broken_off(run, server, *start, *DB)
    stored = Path("runs.db").read_bytes()
    status, out, err = run(*args, *(["--doc", "a.txt"] if "Another?" in args else []), *DB)
    assert (status, out, Path("runs.db").read_bytes() == stored) == (2, "", True)
    assert cause in err


def test_documents_in_the_state_need_not_be_given_again(run, server):
    Path("a.txt").write_text("The Tern is a ship.")
    Path("own.py").write_text("from pactgraph import *\nteam = pipeline([Agent(name) for name in 'abcd'])")
    broken_off(run, server, "own.py:team", "Where?", "--doc", "a.txt", *DB)
    assert run("own.py:team", *DB)[0] == 0
    assert "The Tern is a ship." in json.dumps(server.requests[-1])


def test_threads_started_from_python(run):
    with SqliteSaver.from_conn_string("runs.db") as saver:
        team = pipeline(
            agents("planner", "critic", "refiner", "solver"), model=ScriptedModel(pact()), checkpointer=saver
        )
        team.invoke({"question": "q"}, {"configurable": {"thread_id": "t"}}, interrupt_before=["refiner"])
        plain = StateGraph(MessagesState).add_node("n", lambda state: {}).add_edge(START, "n").compile(saver)
        plain.invoke({"messages": ["hi"]}, {"configurable": {"thread_id": "plain"}})
    assert "this one has no critic" in run("debate", *DB)[2]
    assert "not a pactgraph team's" in run("pact", "q", *DB, "--thread", "plain")[2]
    assert len(said(run("pact", *DB, "--json")[1])) == 4


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["q", "--thread", "t"], "Give --checkpoint"),
        (["--reply", "yes", "--checkpoint", "runs.db"], "--thread as well"),
        (["--checkpoint", "runs.db"], "give its --thread"),
        (DB, "There is no checkpoint runs.db"),
        (["q", *DB, "--thread", "a\nb"], "printable"),
        (["q", *DB, "--thread", ""], "printable"),
        (["q", "--checkpoint", "."], "is a folder"),
        (["q", "--checkpoint", "no/runs.db"], "folder no does not exist"),
        (["q", "--checkpoint", ""], "path of a SQLite file"),
        (["q", "--checkpoint", ":memory:"], "path of a SQLite file"),
        (["q", "--checkpoint", "mysql://u:hunter2@127.0.0.1:1/d"], "starts with mysql"),
        (["q", "--checkpoint", "host=127.0.0.1 password=hunter2"], "postgresql://HOST"),
        (["q", "--checkpoint", "u:hunter2@127.0.0.1:1/d"], "postgresql://HOST"),
    ],
)
def test_bad_options_spend_and_create_nothing(run, server, args, cause):
    status, out, err = run("pact", *args)
    assert (status, out, server.requests, files()) == (2, "", [], ["teams.py"])
    assert cause in err and "hunter2" not in err


@pytest.mark.parametrize("kind", ["text", "one byte", "other database", "truncated"])
def test_a_file_that_is_not_a_checkpoint_is_left_alone(run, kind):
    path = Path("runs.db")
    if kind == "other database":
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("CREATE TABLE checkpoints (race, runner)")
    elif kind == "truncated":
        run("pact", "q", *DB)
        path.write_bytes(path.read_bytes()[:5000])
    else:
        path.write_text("x" if kind == "one byte" else "Dear diary,\n" * 100)
    before = path.read_bytes()
    status, _, err = run("pact", "q", *DB)
    assert (status, path.read_bytes() == before) == (2, True)
    assert "is not a checkpoint" in err or "is damaged" in err


@pytest.mark.parametrize("part", ["turn", "pending turn", "stamp", "langgraph", "field"])
def test_a_newer_format_is_refused_and_left_untouched(run, server, part):
    broken_off(run, server, "pact", "q", *DB)
    serde = JsonPlusSerializer()
    with closing(sqlite3.connect("runs.db")) as db, db:
        last, kind, blob, metadata = db.execute(
            "SELECT checkpoint_id, type, checkpoint, metadata FROM checkpoints ORDER BY 1 DESC"
        ).fetchone()
        if part == "stamp":
            db.execute("UPDATE checkpoints SET metadata = ?", [metadata.replace(b'\\": 1', b'\\": 99')])
        elif part == "langgraph":
            newer = serde.dumps_typed({**serde.loads_typed((kind, blob)), "v": 99})[1]
            db.execute("UPDATE checkpoints SET checkpoint = ? WHERE checkpoint_id = ?", [newer, last])
        else:
            turn = {"number": 1, "sender": "planner", **({"mood": "new"} if part == "field" else {"version": 99})}
            db.execute("UPDATE writes SET value = ? WHERE channel = 'channel'", [serde.dumps_typed(turn)[1]])
            if part == "pending turn":
                db.execute("UPDATE writes SET checkpoint_id = ? WHERE channel = 'channel'", [last])
    stored = Path("runs.db").read_bytes()
    status, _, err = run("pact", *DB)
    assert (status, Path("runs.db").read_bytes() == stored, len(server.requests)) == (2, True, 3)
    assert ("a newer pactgraph wrote it" if part == "field" else "format version 99") in err


@pytest.mark.slow
def test_a_thread_is_run_by_one_process_at_a_time(run, server, store):
    started, release = threading.Event(), threading.Event()

    def reply(body):
        if len(server.requests) == 2:
            started.set()
            release.wait(60)
        return answer(body)

    server.reply = reply
    with subprocess.Popen(
        [sys.executable, "-m", "pactgraph", "run", "pact", "q", *store], stdout=-3, stderr=-3
    ) as first:
        try:
            assert started.wait(60)
            status, _, err = run("pact", "q", *store)
            assert (status, "Another process is running" in err, len(server.requests)) == (1, True, 2)
            assert run("pact", "q", *store, "--thread", f"{store[-1]}-2")[0] == 0
        finally:
            first.kill()
    release.set()
    assert len(said(run("pact", *store, "--json")[1])) == 4


@pytest.mark.parametrize(
    ("team", "shown"),
    [
        ("text", "Go on?"),
        ("diff", "│ +new\n│ \\x1b[2JTo go on:\n│ [bold]x\nApply it?"),
        ("other", '"é.py"'),
        ("nested", "Go on?"),
    ],
)
@pytest.mark.parametrize("checkpoint", [DB, ()])
def test_a_pause_prints_the_command_that_resumes_it(run, server, team, shown, checkpoint):
    options = ["--extra-body", '{"seed": "it\'s"}', "--temperature", "0", "--json", "--out", "my run.json"]
    status, out, err = run(f"teams.py:{team}", "Where?", *checkpoint, *options)
    assert (status, json.loads(out)["stop"], shown in err) == (0, "paused", True)
    assert "Paused" in write_report(Run.load("my run.json"), "page.html").read_text()
    status, out, _ = run(*printed_command(err, "yes, $HOME"))
    assert (status, json.loads(out)["answer"], Run.load("my run.json").stop) == (0, "Bergen", "answered")
    assert len(server.requests) == json.loads(out)["usage"]["calls"] == 2 + (team == "nested")
    assert "Reply: yes, $HOME" in json.dumps(server.requests[-1])
    assert (server.requests[-1]["seed"], server.requests[-1]["temperature"]) == ("it's", 0)


def test_a_paused_thread_asks_again_and_takes_no_question_for_a_reply(run, server, store):
    run("teams.py:text", "Where?", *store)
    status, _, err = run("teams.py:text", *store)
    assert (status, "Go on?" in err, len(server.requests)) == (0, True, 1)
    status, _, err = run("teams.py:text", "yes", *store)
    assert (status, "--reply" in err) == (2, True)


@pytest.mark.parametrize("replies", [[["L", "R"]], [["L"], ["R"]]])
def test_parallel_questions_take_their_replies_in_order(run, replies):
    err = run("teams.py:both", "q", *DB)[2]
    assert (err.index("left?") < err.index("right?"), err.count("--reply")) == (True, 2)
    for texts in replies:
        out = run("teams.py:both", *DB, "--json", *(f"--reply={text}" for text in texts))[1]
    assert said(out) == [("left", "L"), ("right", "R")]


def test_langchains_approval_middleware_takes_json(run, server):
    call = {"id": "1", "type": "function", "function": {"name": "pay", "arguments": "{}"}}
    server.reply = lambda body: answer(body) if len(server.requests) > 1 else {"tool_calls": [call]}
    assert "action_requests" in run("teams.py:careful", "q", *DB)[2]
    assert run("teams.py:careful", *DB, "--reply", "yes")[0] == 2
    assert run("teams.py:careful", *DB, "--reply", '{"decisions": [{"type": "approve"}]}')[0] == 0
    assert (Path("paid").read_text(), len(server.requests)) == ("x", 2)


def test_without_a_checkpoint_the_state_may_hold_anything(run):
    assert said(run("teams.py:held", "q", "--json")[1]) == [("n", "ok")]
    assert files() == ["teams.py"]


@pytest.mark.parametrize(("typed", "stop"), [(b"\nja, gj\xc3\xb8r det\n", "answered"), (b"\x04", "paused")])
def test_at_a_terminal_it_asks_and_goes_on(run, server, monkeypatch, typed, stop):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, typed)
    with os.fdopen(terminal) as stdin, closing(io.FileIO(keyboard)):
        monkeypatch.setattr(sys, "stdin", stdin)
        monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
        status, out, err = run("teams.py:diff", "Where?", "--json")
    assert (status, json.loads(out)["stop"], err.count("Apply it?")) == (0, stop, 1)
    if stop == "answered":
        assert (said(out)[1], len(server.requests)) == (("approve", "Reply: ja, gjør det"), 2)
    else:
        assert "--reply" in err


@pytest.mark.parametrize("form", ["userinfo", "query"])
@pytest.mark.slow
def test_no_output_holds_the_databases_password(run, postgres, monkeypatch, form):
    url = postgres if form == "userinfo" else f"{postgres.replace(f':{PASSWORD}', '')}?password={PASSWORD}"
    _, out, err = run("teams.py:text", "q", "--checkpoint", url, "--out", "run.json")
    assert PASSWORD not in out + err + Path("run.json").read_text()
    assert "$PGPASSWORD" in err
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    assert "Answer: Bergen" in run(*printed_command(err, "yes"))[1]
    status, _, err = run("pact", "q", "--checkpoint", url.replace(PASSWORD, "hunter2"))
    assert (status, "authentication failed" in err, "hunter2" in err) == (1, True, False)


@pytest.mark.parametrize("password", ["hunter2", "hun@ter2", "hun/ter2", "hun%zter2", "hun?ter2", "hun ter2"])
def test_a_postgres_that_is_down_or_misspelt_costs_nothing_and_shows_no_password(run, server, password):
    pytest.importorskip("psycopg")
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        status, out, err = run("pact", "q", "--checkpoint", f"postgres://ada:{password}@{address}/db")
    assert (status in (1, 2), out, server.requests, "hun" in err or "ter2" in err) == (True, "", [], False)
    assert f"Cannot connect to postgresql://{address}/db" in err or "%40" in err


@pytest.mark.slow
def test_a_lost_connection_keeps_the_turns_so_far_and_resumes(run, server, postgres):
    import psycopg

    def reply(body):
        if len(server.requests) == 2:
            with psycopg.connect(postgres) as admin:
                admin.execute(
                    "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE application_name = 'pactgraph'"
                )
        return answer(body)

    server.reply, store = reply, ("--checkpoint", postgres, "--thread", "lost")
    status, out, err = run("pact", "q", *store, "--json")
    assert (status, said(out)[0][0], "Cannot use the checkpoint" in err, PASSWORD in out + err) == (
        1,
        "planner",
        True,
        False,
    )
    assert (len(said(run("pact", *store, "--json")[1])), len(server.requests)) == (4, 5)


def test_postgres_without_its_extra(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "pactgraph.checkpoints.postgres", None)
    assert "pip install '.[postgres]'" in run("pact", "q", "--checkpoint", "postgresql://127.0.0.1:1/d")[2]
