import io
import json
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from folders import ROOT
from scripts import pact
from stub_server import Raw, StubServer

from pactgraph import InputError, Run
from pactgraph.cli import main

DOCS = ["--doc", str(ROOT / "examples/voyage.txt"), "--doc", str(ROOT / "examples/shipyards.txt")]


@pytest.fixture
def server():
    with StubServer(lambda body: pact("a fact", state="The voyage lasted ninety days.", answer="Bergen")) as stub:
        yield stub


@pytest.fixture
def run(server, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO()))

    def run(*args):
        status = main(["run", "--model", f"openai:stub@{server.url}", *args])
        return status, *capsys.readouterr()

    return run


def test_help_imports_neither_langgraph_nor_torch():
    for args in (["--help"], ["run", "--help"]):
        done = subprocess.run(
            [sys.executable, "-X", "importtime", "-m", "pactgraph", *args], capture_output=True, text=True
        )
        imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
        assert (done.returncode, "usage: pactgraph" in done.stdout, "argparse" in imported) == (0, True, True)
        assert not imported & {"langgraph", "langchain_core", "torch", "pydantic"}


def test_the_turns_the_answer_and_the_edges_are_shown(run, server):
    quoting, inventing = server.reply, pact("a fact", state="The crew was from Mars.", answer="Bergen")
    server.reply = lambda body: quoting(body) if len(server.requests) == 1 else inventing
    status, out, err = run("pact", *DOCS, "Where?")
    assert (status, err) == (0, "")
    assert out.index("1. a → b") < out.index("Source  voyage") < out.index("2. b → a") < out.index("\nAnswer: Bergen")
    assert "State was not found" in out
    assert "Read tokens" in out


def test_json_keeps_the_contract(run, server):
    status, out, err = run("pact", "Where?", *DOCS, "--json", "--no-early-stop", "--out", "run.json")
    data = json.loads(out)
    assert (status, data["answer"], data["stop"]) == (0, "Bergen", "answered")
    assert [(m["sender"], m["to"]) for m in data["messages"]] == [("a", ["b"]), ("b", ["a"])] * 2
    assert {"action", "state", "result"} <= data["messages"][0].keys()
    assert data["task"] == {"plan": [], "files": {}, "conflicts": []}
    assert {"calls", "input_tokens", "cached_tokens", "output_tokens", "reasoning_tokens"} <= data["usage"].keys()
    assert {"sender", "receiver", "messages", "sent_tokens", "read_tokens"} <= data["edges"][0].keys()
    assert {"name", "calls", "private_tokens", "output_tokens"} <= data["agents"][0].keys()
    counted = sum(e["read_tokens"] for e in data["edges"]) + sum(a["private_tokens"] for a in data["agents"])
    assert counted == data["usage"]["input_tokens"] == server.usage["prompt_tokens"]
    assert "1. a → b" in err
    assert Run.load("run.json").to_json() == data


def test_options_reach_the_server_and_the_question_may_come_on_stdin(run, server, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("Où?\r\n".encode("utf-16"))))
    options = ["--max-tokens", "99", "--temperature", "0.5", "--top-p", "0.9", "--extra-body", '{"seed": 7}']
    _, out, _ = run("coa", "--json", "--template", "debate", "--turns", "2", "--protocol", "pact:result", *options)
    data, request = json.loads(out), server.requests[0]
    assert (data["question"], len(data["messages"]), data["messages"][0]["protocol"]) == ("Où?", 8, "pact:result")
    assert [request[key] for key in ("max_tokens", "temperature", "top_p", "seed")] == [99, 0.5, 0.9, 7]


OWN = """
from langgraph.graph import START
from pactgraph import Agent, EdgeProtocol, PactGraph, PactMessage, dialogue

class Shout(EdgeProtocol):
    name = "shout"
    def project(self, reply, view):
        return PactMessage(result=reply.text.upper())

async def echo(state):
    return PactMessage(result="echo")

agents = [Agent("x"), Agent("y")]
talk = dialogue(agents, model="openai:other@http://127.0.0.1:1", turns=3)
graph = PactGraph().add_node(agents[0]).add_node(echo).add_edge(START, "x").add_edge("x", "echo")
compiled = graph.compile()
"""


@pytest.mark.parametrize(
    ("args", "order"),
    [
        (["own.py:agents"], "x y"),
        (["own.py:agents", "--template", "debate", "--turns", "2"], "x y x y"),
        (["own.py:talk", "--no-early-stop"], "x y x"),
        (["own.py:talk", "--template", "pipeline"], "x y"),
        (["own.py:graph"], "x echo"),
        (["own.py:compiled", *DOCS], "x echo"),
        ([f"{ROOT}/graphs/pact.py:dialogue", *DOCS], "a b"),
    ],
)
def test_the_users_own_team_and_protocol(run, server, args, order):
    Path("own.py").write_text(OWN)
    _, out, _ = run(*args, "Where?", "--protocol", "own.py:Shout", "--json")
    messages = json.loads(out)["messages"]
    assert [message["sender"] for message in messages] == order.split()
    assert "A FACT" in messages[0]["result"]
    assert ("ninety days" in json.dumps(server.requests[0])) == ("--doc" in args)


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["nope", "q"], "Unknown preset 'nope'"),
        (["pact", "q", "--protocol", "morse"], "Unknown protocol 'morse'"),
        (["pact", "q", "--history", "x"], "Unknown history"),
        (["pact", "q", "--template", "x"], "Unknown template"),
        (["pact", "q", "--model", "nonesuch"], "Unknown model 'nonesuch'"),
        (["pact", "q", "--model", "local:x", "--base-url", "http://127.0.0.1:1"], "base_url does not apply"),
        (["pact", "q", "--top-p", "7"], "top_p"),
        (["pact", " "], "question is empty"),
        (["pact"], "question is empty"),
        (["pact", "q", "--doc", "gone.txt"], "gone.txt: No such file"),
        (["pact", "q", "--doc", sys.executable], "binary|larger"),
        (["pact", "q", "--out", "no/run.json"], "folder no does not exist"),
        (["pact", "q", "--doc", "twins.py", "--out", "twins.py"], "would overwrite"),
        (["gone.py:x", "q"], "no file gone.py"),
        (["twins.py", "q"], "file.py:name"),
        (["twins.py:nothing", "q"], "defines nothing named"),
        (["twins.py:number", "q"], "not a team"),
        (["twins.py:team", "q"], "Two nodes are named 'a'"),
        (["broken.py:team", "q"], "ZeroDivisionError"),
    ],
)
def test_bad_input_gets_one_sentence_and_spends_nothing(run, server, args, cause):
    Path("twins.py").write_text("from pactgraph import Agent\nteam = [Agent('a'), Agent('a')]\nnumber = 3")
    Path("broken.py").write_text("1 / 0")
    status, out, err = run(*args)
    assert (status, out, err.count("\n"), server.requests) == (2, "", 1, [])
    assert any(part in err for part in cause.split("|"))


def test_a_server_that_is_down_is_named(run):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        status, out, err = run("pact", "q", "--model", f"vllm:m@http://{address}")
    assert (status, out) == (1, "")
    assert address in err


def test_a_failure_keeps_the_turns_so_far_and_hides_the_key(run, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-very-secret")
    refusal = Raw(401, {"error": {"message": "Incorrect key sk-very-secret"}})
    server.reply = lambda body: pact() if len(server.requests) < 3 else refusal
    status, out, err = run("pact", "q", "--out", "run.json")
    saved = Run.load("run.json")
    assert (status, saved.stop, len(saved.channel.messages)) == (1, "error", 2)
    assert saved.channel.ledger.usage.input_tokens == server.usage["prompt_tokens"]
    assert "planner → critic" in out
    assert "401" in err
    assert "very-secret" not in out + err + Path("run.json").read_text()


def test_a_failed_branch_keeps_its_finished_siblings(run, server):
    others_done = threading.Semaphore(0)

    def reply(body):
        if not body["messages"][0]["content"].startswith("You are c"):
            return "Final Answer: x"
        others_done.acquire(timeout=1)
        return Raw(400, {"error": {"message": "no"}})

    server.reply = reply
    status, out, _ = run("debate", "q", "--json")
    assert (status, [message["sender"] for message in json.loads(out)["messages"]]) == (1, ["a", "b", "d"])


def test_a_run_that_fails_at_once_leaves_an_earlier_file_alone(run, server):
    Path("run.json").write_text("earlier")
    server.reply = lambda body: Raw(400, {"error": {"message": "no"}})
    assert run("pact", "q", "--out", "run.json")[0] == 1
    assert Path("run.json").read_text() == "earlier"


def test_the_budget_stops_the_run(run):
    status, out, _ = run("pact", "q", "--budget", "500", "--json")
    data = json.loads(out)
    assert (status, data["stop"]) == (0, "budget")
    assert 0 < data["usage"]["input_tokens"] + data["usage"]["output_tokens"] <= 500


@pytest.mark.parametrize(("signum", "background"), [(signal.SIGINT, 0), (signal.SIGTERM, 0), (signal.SIGTERM, 1)])
@pytest.mark.slow
def test_ctrl_c_prints_and_saves_the_turns_so_far(tmp_path, signum, background):
    hanging, release = threading.Event(), threading.Event()

    def reply(body):
        if len(server.requests) > 2:
            hanging.set()
            release.wait(60)
        return pact()

    with StubServer(reply) as server:
        command = [sys.executable, "-m", "pactgraph", "run", "pact", "q", "--model", f"openai:m@{server.url}"]
        command = ["sh", "-c", 'trap "" INT; exec "$@"', "sh"] * background + command
        with subprocess.Popen([*command, "--out", tmp_path / "run.json"], stdout=-1, stderr=-1, text=True) as process:
            assert hanging.wait(60)
            process.send_signal(signum)
            out, err = process.communicate(timeout=30)
        release.set()
    saved = Run.load(tmp_path / "run.json")
    assert (process.returncode, saved.stop, len(saved.channel.messages)) == (130, "interrupted", 2)
    assert "planner → critic" in out
    assert "Traceback" not in err


def test_model_text_cannot_steer_the_terminal(run, server):
    server.reply = lambda body: pact("\x1b]0;title\x07\x1b[2J [bold red]x[/] \u202e", answer="[/oops]\x9b")
    status, out, _ = run("pact", "q")
    assert status == 0
    assert not set(out) & set("\x1b\x07\x9b\u202e")
    assert "[bold red]x[/]" in out
    assert "Answer: [/oops]" in out


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("not json", "not valid JSON"),
        ("[]", "not a saved run"),
        ('{"format": "pactgraph.run", "version": 3}', "format version 3"),
        ('{"format": "pactgraph.run", "version": 1, "turns": [{}]}', "damaged"),
        ('{"format": "pactgraph.run", "version": 1, "turns": [], "stop": "?"}', "damaged"),
    ],
)
def test_a_file_that_is_not_a_saved_run(tmp_path, text, cause):
    (tmp_path / "x.json").write_text(text)
    with pytest.raises(InputError, match=cause):
        Run.load(tmp_path / "x.json")
