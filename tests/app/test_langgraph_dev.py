"""The teams in graphs/, served by the real `langgraph dev` and called with its real client."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from folders import ROOT
from langgraph_sdk import get_sync_client
from scripts import pact
from services import free_port, wait_until_up
from stub_server import StubServer

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def model_server():
    with StubServer(lambda body: {"content": pact("INNER", answer="It is Bergen."), "reasoning": "SECRET"}) as server:
        yield server


@pytest.fixture(scope="module")
def client(model_server, tmp_path_factory):
    app = tmp_path_factory.mktemp("app")
    for folder in ("graphs", "nodes", "examples"):
        shutil.copytree(ROOT / folder, app / folder)
    shutil.copy(ROOT / "langgraph.json", app)
    port = free_port()
    env = {
        **os.environ,
        "PACTGRAPH_MODEL": f"openai:stub@{model_server.url}",
        "PACTGRAPH_WORKSPACE": str(app / "examples" / "library"),
        "PACTGRAPH_TEST_COMMAND": "exit 3",
        "LANGGRAPH_CLI_NO_ANALYTICS": "1",
        "LANGGRAPH_NO_VERSION_CHECK": "true",
    }
    command = [Path(sys.executable).with_name("langgraph"), "dev", "--no-browser", "--no-reload", "--port", str(port)]
    with (app / "log").open("w") as log:
        process = subprocess.Popen(command, cwd=app, env=env, stdout=log, stderr=log, start_new_session=True)
    try:
        wait_until_up(f"http://127.0.0.1:{port}/ok", process, app / "log")
        yield get_sync_client(url=f"http://127.0.0.1:{port}", api_key=None)
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def test_every_graph_loads_with_its_diagram_and_schemas(client):
    listed = json.loads((ROOT / "langgraph.json").read_text())["graphs"]
    assert {path.partition(":")[0] for path in listed.values()} == {
        f"./graphs/{p.name}" for p in ROOT.glob("graphs/*.py")
    }
    assistants = client.assistants.search(limit=100)
    assert {assistant["graph_id"] for assistant in assistants} == set(listed)
    for assistant in assistants:
        assert len(client.assistants.get_graph(assistant["assistant_id"])["nodes"]) > 4
        schemas = client.assistants.get_schemas(assistant["assistant_id"])
        assert "question" in schemas["input_schema"]["properties"]
        assert "answer" in schemas["output_schema"]["properties"]


def test_a_team_runs_and_its_thread_reloads(client):
    thread = client.threads.create()["thread_id"]
    out = client.runs.wait(thread, "pact_dialogue", input={"question": "Where?", "documents": ["One.", "Two."]})
    assert (out["answer"], [message["sender"] for message in out["channel"]["messages"]]) == (
        "It is Bergen.",
        ["a", "b"],
    )
    assert out["channel"]["ledger"]["usage"]["calls"] == 2
    assert client.threads.get_state(thread)["values"]["channel"] == out["channel"]


def test_the_teams_that_work_on_a_folder_run(client):
    out = client.runs.wait(None, "research_team", input={"question": "Who built the Halcyon Tern?"})
    assert (out["answer"], out["retrieved"][0]) == ("It is Bergen.", "voyage.txt")
    out = client.runs.wait(None, "code_team", input={"question": "Fix the till."})
    assert out["answer"] == "Not done after 4 rounds. The tests failed with exit status 3. No file was changed."


@pytest.mark.parametrize("graph", ["pact", "pact_dialogue", "debate", "supervisor", "handoffs"])
def test_a_chat_over_two_questions_streams_the_answers_alone(client, model_server, graph):
    thread = client.threads.create()["thread_id"]
    for question in ("Where was it built?", "And where is that?"):
        given = {"messages": [{"role": "user", "content": question}]}
        events = list(
            client.runs.stream(thread, graph, input=given, stream_mode="messages-tuple", stream_subgraphs=True)
        )
        assert {event.event for event in events} == {"metadata", "messages"}
        chunks = [event.data[0]["content"] for event in events if event.event == "messages"]
        assert "".join(chunks) == "It is Bergen."
        assert len(chunks) > 2
        assert not any(word in json.dumps([event.data for event in events]) for word in ("SECRET", "INNER"))
    chat = client.threads.get_state(thread)["values"]["messages"]
    assert [message["type"] for message in chat] == ["human", "ai"] * 2
    assert "Where was it built?" in json.dumps(model_server.requests[-1])
