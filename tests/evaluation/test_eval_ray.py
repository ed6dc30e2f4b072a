"""An eval on a real two-node Ray cluster gives the rows of one process, whatever dies on the way."""

import asyncio
import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import Future
from contextlib import nullcontext, suppress
from itertools import chain, repeat
from pathlib import Path
from types import SimpleNamespace

import pytest
from folders import ROOT, SUPPORT
from langchain_core.callbacks import BaseCallbackHandler
from planted_steps import write_steps
from scripts import pact
from stub_server import Raw, StubServer
from test_eval import DOCUMENTS, asked, folder  # noqa: F401

from pactgraph import Agent, InputError, PactError, PactGraph, calibrate, diagnose, evaluate, load_model, pipeline
from pactgraph.cli import main
from pactgraph.evaluation.item import Dataset, Item
from pactgraph.evaluation.results import Results
from pactgraph.evaluation.team_spec import TeamSpec

# Ray reads these as it is imported.
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # keeps every Ray process on 127.0.0.1, on any system
os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(16))
ray = pytest.importorskip("ray", reason="needs the ray extra")

pytestmark = pytest.mark.slow

NODE = {"num_cpus": 1, "object_store_memory": 80 * 2**20, "dashboard_agent_listen_port": 0}
# Ray lowers its workers' priority, which starves them on a busy machine.
SYSTEM = {"worker_niceness": 0, "health_check_period_ms": 500}
KEY = "made-up-key-1"
ITEMS = tuple(Item(f"i{n}", f"Q{n}?", "Bergen", DOCUMENTS, ("Text0.", "Text1.")) for n in range(8))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def reply(body):
    """It depends on the item and the seed, so a run that is saved in another's place shows."""
    return pact("word " * asked(body), answer="Bergen" if (asked(body) + body.get("seed", 0)) % 3 else "Oslo")


def watched(spec, notes):
    """A model that notes which process makes each call, and on which node."""

    class Watch(BaseCallbackHandler):
        def on_chat_model_start(self, *args, **kwargs):
            with notes.open("a") as file:
                print(os.getpid(), os.environ.get("RAY_RAYLET_PID"), file=file)

    return load_model(spec).model_copy(update={"callbacks": [Watch()]})


def workers(notes):
    return {tuple(map(int, line.split())) for line in notes.read_text().splitlines()}


@pytest.fixture(scope="module")
def cluster():
    from ray._private.node import Node
    from ray.cluster_utils import Cluster

    # Not pytest's folder, whose path is too long for a Unix socket.
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as logs:
        # Ray's API server asks the clouds' metadata addresses where it runs, even with statistics off.
        patch.setattr(Node, "start_api_server", lambda *args, **kwargs: None)
        # A node gives its agents 15 s to start, which is too little if each must compile Ray's source again.
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        patch.setenv("PYTHONPATH", os.pathsep.join([str(ROOT), str(SUPPORT), str(Path(__file__).parent)]))
        subprocess.run([sys.executable, "-c", "import ray.dashboard.agent"], check=True)
        patch.setenv("RAY_TMPDIR", logs)
        cluster = Cluster()
        cluster.folder = Path(logs, "ray")
        head = {"no_monitor": True, "include_dashboard": False}
        try:
            cluster.add_node(**NODE, **head, _system_config=SYSTEM)
            cluster.second_node = cluster.add_node(**NODE).all_processes["raylet"][0].process.pid
            yield cluster
        finally:
            cluster.shutdown()


@pytest.fixture
def server():
    with StubServer(reply) as server:
        server.model = f"openai:stub@{server.url}"
        yield server


def test_the_command_on_two_servers_gives_the_rows_of_one_process_and_keeps_no_key(cluster, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    Path("own.py").write_text("from pactgraph import Agent\nteam = [Agent('x'), Agent('y')]")
    command = ["eval", "qa", "--data", "q.csv", "--paper", "--team", "pact", "--team", "own.py:team", "--seeds", "2"]
    command += ["--model", "openai:stub", "--base-url", server.url, "--json"]
    server.reply = lambda body: Raw(400, {"error": f"Bad {KEY}"}) if asked(body) == 5 else reply(body)
    with StubServer(server.reply) as second:
        spread = [sys.executable, "-m", "pactgraph", *command, "--base-url", second.url, "--out", "ray"]
        ran = subprocess.run([*spread, "--ray", cluster.address], capture_output=True, text=True, timeout=300)
    assert (ran.returncode, "Working on 2 Ray nodes" in ran.stderr) == (0, True), ran.stderr
    assert server.requests and {headers["Authorization"] for headers in second.headers} == {f"Bearer {KEY}"}
    assert main([*command, "--out", "one"]) == 0
    one, many = Results.load("one"), Results.load("ray")
    assert json.loads(ran.stdout)["teams"] == one.to_json()["teams"]
    assert [row for row in many.rows if row.finished] == [row for row in one.rows if row.finished]
    assert [(team.runs, team.errors) for team in many.teams] == [(22, 2)] * 2
    saved, logs = list(Path("ray").rglob("*.*")), list(cluster.folder.glob("session_latest/logs/*.*"))
    assert saved and logs and [path for path in saved + logs if KEY.encode() in path.read_bytes()] == []


def test_a_team_is_calibrated_as_in_one_process(cluster, server):
    server.reply = lambda body: pact(answer="Bergen")
    Path("own.py").write_text(
        "from pactgraph import Agent, Selector, pipeline\n"
        "team = pipeline([Agent('x'), Agent('y')], selector=Selector(kind=lambda question: 'own'))"
    )
    settings = {"data": "q.csv", "model": server.model, "stronger": server.model, "min_instances": 2, "limit": 3}
    there = calibrate("own.py:team", runs="ray", ray=cluster.address, **settings)
    assert there.to_json() == calibrate("own.py:team", runs="one", **settings).to_json()
    assert [(rule.kind, len(rule.estimates)) for rule in there.policy.rules] == [("own", 4)]


def test_a_worker_starts_on_the_node_that_it_is_meant_for(cluster):
    from pactgraph.evaluation.cluster import placed_on

    @ray.remote
    class Worker:
        def node(self):
            return ray.get_runtime_context().get_node_id()

    with ray.init(cluster.address, log_to_driver=False):
        # Placed at random, all eight would be right once in 256 times.
        nodes = [node["NodeID"] for node in ray.nodes() if node["Alive"]] * 4
        started = [Worker.options(**placed_on(node)).remote() for node in nodes]
        assert len(nodes) == 8 and ray.get([worker.node.remote() for worker in started]) == nodes


def run_on(lives, monkeypatch):
    """Do one job on stand-ins for workers. Each in turn is `dead` already, `dies` during the job, or `lives`."""
    from pactgraph.evaluation.cluster import Cluster

    def method(fails):
        future = Future()
        future.set_exception(ray.exceptions.RayActorError()) if fails else future.set_result("done")
        return SimpleNamespace(remote=lambda *args: SimpleNamespace(future=lambda: future))

    fates = chain(lives, repeat(lives[-1]))
    made = (SimpleNamespace(check=method(fate == "dead"), do=method(fate != "lives")) for fate in fates)
    monkeypatch.setattr(ray, "kill", lambda worker: None)
    return asyncio.run(Cluster(lambda node: next(made), {"a": "node a", "b": "node b"}).do(print, 0))


def test_a_job_is_blamed_only_for_workers_that_died_while_they_had_it(monkeypatch):
    assert run_on(["dies", "dead", "dead", "dead", "lives"], monkeypatch) == "done"
    with pytest.raises(PactError, match="3 Ray workers died during the same run"):
        run_on(["dies", "dies", "dies", "lives"], monkeypatch)
    with pytest.raises(PactError, match="workers on node a die as they start"):
        run_on(["dead"], monkeypatch)


def test_the_rows_are_the_same_when_a_worker_and_a_node_are_killed(cluster, server, tmp_path, caplog, capsys):
    notes, lock, killed = tmp_path / "notes", threading.Lock(), []
    graph = PactGraph(protocol="full").add_sequence([Agent("x"), pipeline([Agent("y")], model=server.model)])
    teams = {"pact": "pact", "mine": graph.set_entry_point("x").compile()}

    def kill_once_both_work(body):
        """At the fourth item, so that runs have been saved, some are under way, and most are to come."""
        with lock if asked(body) >= 3 else nullcontext():
            if asked(body) >= 3 and not killed:
                deadline = time.monotonic() + 120
                while len(workers(notes)) < 2 and time.monotonic() < deadline:
                    time.sleep(0.05)
                killed.extend(workers(notes))
                for process in (cluster.second_node, *(worker for worker, _ in killed)):
                    with suppress(ProcessLookupError):  # a worker ends with its node
                        os.kill(process, signal.SIGKILL)
        return reply(body)

    server.reply = kill_once_both_work
    dataset = Dataset("own", "accuracy", ITEMS, lambda answer, item: float(answer == item.answer))
    many = evaluate(dataset, teams, model=watched(server.model, notes), seeds=2, out="ray", ray=cluster.address)
    assert cluster.second_node in {node for _, node in killed} and len({node for _, node in killed}) == 2
    assert len({message for message in caplog.messages if "died. Its runs start again" in message}) == 2
    assert capsys.readouterr().out == ""
    server.reply = reply
    assert many.rows == evaluate(dataset, teams, model=server.model, seeds=2, out="one").rows
    assert [team.runs for team in many.teams] == [16, 16] and not ray.is_initialized()


def test_a_diagnosis_has_the_figures_of_one_process(cluster, server):
    server.reply = lambda body: f"Action: edit\nResult: part{len(str(body['messages'])) % 4}.py"
    settings = {"data": write_steps(Path("steps.jsonl"), 3), "sender": server.model, "receiver": server.model}
    many = diagnose("steps", **settings, recode=True, out="ray", ray=cluster.address)
    assert many.figures == diagnose("steps", **settings, recode=True, out="one").figures
    assert (many.figures.n, len(server.requests)) == (6, 60)


def test_a_team_that_cannot_be_sent(server, cluster):
    lock = threading.Lock()
    team = [Agent("x"), lambda state: lock.locked()]
    with pytest.raises(InputError, match=r"cannot be sent.*file\.py:name"):
        evaluate("qa", {"mine": team}, data="q.csv", model=server.model, ray=cluster.address)


def test_a_node_without_pactgraph_is_named_before_any_call(cluster, server, tmp_path, monkeypatch):
    (tmp_path / "bare").mkdir()
    (tmp_path / "bare" / "sitecustomize.py").write_text("import sys\nsys.modules['pactgraph'] = None")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "bare"))
    cluster.add_node(**NODE)
    with pytest.raises(InputError, match=r"node 127\.0\.0\.1 \(\w+\) has no pactgraph"):
        evaluate("qa", "pact", data="q.csv", model=server.model, ray=cluster.address)
    assert server.requests == []


def test_a_node_with_another_copy_of_a_teams_file_refuses():
    Path("own.py").write_text("team = 1")
    entrant = TeamSpec.of("own", "own.py:team")
    entrant.check_files()
    Path("own.py").write_text("team = 2")
    with pytest.raises(PactError, match="same file at the same path"):
        entrant.check_files()


def test_a_wrong_address_is_refused_without_waiting_for_ray(server, capsys, monkeypatch):
    monkeypatch.setattr(ray, "init", lambda *args, **kwargs: pytest.fail("Ray would try for minutes."))
    for address, words in {
        f"127.0.0.1:{free_port()}": "connection refused",
        f"ray://127.0.0.1:{free_port()}": "connection refused",
        server.url.split("/")[2]: "something else listens there",
        server.url: "not a Ray address",
        "127.0.0.1": "not a Ray address",
        "127.0.0.1:port": "not a Ray address",
        "": "not a Ray address",
    }.items():
        status = main(["eval", "qa", "--data", "q.csv", "--model", server.model, "--ray", address])
        assert (status, words in capsys.readouterr().err) == (2, True), address


def test_without_the_extra(server, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    monkeypatch.delitem(sys.modules, "pactgraph.evaluation.cluster", raising=False)
    with pytest.raises(InputError, match="'ray' extra"):
        evaluate("qa", "pact", data="q.csv", model=server.model, ray="127.0.0.1:1")
