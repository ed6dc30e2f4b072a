"""The keys by which stored work is found again. If one changes, users' finished runs count for nothing.

Each is read from the files that a public call writes. Do not record them again: make the code give the same key.
For a deliberate change of prompts, see `PROMPTS` in release_support.py. A preset's instructions are prompts too,
but they are also in its team's key.
"""

import json
import shutil
import socket
import sqlite3
import sys
from contextlib import closing
from pathlib import Path
from unittest import mock

import pytest
import release_teams
from release_support import POLICY, PROMPTS, QUESTION, pinned, run_calibration, run_eval, run_steps, step_model
from release_teams import ANSWER, hand_built, own_teams, pair

import pactgraph as pg
from pactgraph.cli import main

SPECS = [
    *("pact", "textmas", "coa", "debate", "solo", "solo-half"),
    *(f"pact,protocol={name},turns=2" for name in ("concise", "summary", "artifact", "pact:state,result")),
    *("textmas,early_stop=false,template=dialogue", "pact,history=inbox,budget=50000"),
    "pact,template=supervisor,turns=2",
    "pact,policy=policy.json,allow_raw=true,kind=lookup",
    *("team.py:agents", "team.py:agents,template=debate,turns=1,protocol=team.py:protocol"),
]
TEAM_FILE = 'from pactgraph import Agent, Pact\n\nagents = [Agent("a"), Agent("b")]\nprotocol = Pact()\n'
STUDIES = ("main", "strategies", "fields")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def index_of(folder, name="results.json"):
    index = json.loads(Path(folder, name).read_text(encoding="utf-8"))
    del index["settings"]["prompts_version"]
    return {key: value for key, value in index.items() if key not in ("format", "version")}


def entered(teams, model=None, **options):
    """An eval's index. It is written before any model is made ready, which is where this stops the eval."""
    model = model or pg.ScriptedModel(ANSWER)
    stopped = mock.patch.object(type(model), "prepare", side_effect=pg.InputError("Far enough."))
    with stopped, pytest.raises(pg.PactError, match="Far enough"):
        run_eval("out", teams, model, **options)
    return index_of("out")


def spec_keys():
    Path("team.py").write_bytes(TEAM_FILE.encode())
    shutil.copy(POLICY, "policy.json")
    return entered(SPECS, limit=None)


def own_keys():
    return entered(own_teams(Path.cwd(), POLICY))


def server_keys(provider):
    # The port is held but never listened on, so nothing could answer even if a call were made.
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        spec = f"{provider}:small@http://127.0.0.1:{held.getsockname()[1]}/v1"
        return entered("pact", pg.load_model(spec, max_tokens=64, temperature=0.5, extra_body={"top_k": 20}))


def default_folders():
    return {"eval": run_eval(None, "solo").folder.as_posix(), "steps": run_steps(None).folder.as_posix()}


def step_keys():
    others = {"stronger": step_model("large"), "stronger_sender": step_model("wise"), "replay": step_model("other")}
    run_steps("out", recode=True, budgets=[16], **others)
    index = index_of("out", "steps.json")
    record = json.loads(Path("out", "steps", f"{index['steps']['s1']}.json").read_text(encoding="utf-8"))
    return {**index, "calls": {part: sorted(record[part]) for part in ("messages", "trials")}}


def calibration_keys():
    run_calibration("own")
    team = pg.pipeline(pair(), selector=pg.Selector(kind=release_teams.kind_of))
    run_calibration("allowed", team, allow_raw=True, stronger=step_model("large", ANSWER), actions=["escalate"])
    run_calibration("preset", "pact,turns=2", actions=["skip"])
    names = ("own", "allowed", "preset")
    return {
        "folders": {name: [path.name for path in Path(name).iterdir() if path.is_dir()] for name in names},
        "files": dict.fromkeys(sorted(path.name for path in Path("own").glob("*/*.json")), "saved"),
    }


def thread_stamps():
    """What `pactgraph run --checkpoint` stores to know a thread's team again."""
    model, stamps = pg.ScriptedModel(ANSWER), {}
    Path("repo").mkdir()
    Path("repo", "app.py").write_bytes(b"retries = 0\n")
    Path("doc.txt").write_bytes(b"Greywater is in Bergen.\n")
    Path("team.py").write_text("from release_teams import current")
    graph = hand_built()
    graph.model = model
    coder = pg.Agent("coder", tools=pg.Workspace("repo").tools())
    teams = {
        "preset": pg.preset("textmas", model=model),
        "dialogue": pg.dialogue(pair(), model=model, protocol="pact:state,result", turns=2),
        "debate": pg.debate(pair(), model=model, turns=1),
        "supervisor": pg.supervisor(pair(), model=model, turns=2),
        "graph": graph,
        "workspace": pg.pipeline([pg.pipeline([coder], name="squad")], model=model),
    }
    for name, team in teams.items():
        documents = ["--doc", "doc.txt"] if name == "dialogue" else []
        with mock.patch.object(release_teams, "current", team, create=True):
            assert main(["run", "team.py:current", QUESTION, "--checkpoint", "db", "--thread", name, *documents]) == 0
    with closing(sqlite3.connect("db")) as connection:
        for name, metadata in connection.execute("SELECT thread_id, metadata FROM checkpoints WHERE checkpoint_ns=''"):
            stamps[name] = json.loads(json.loads(metadata)["pactgraph_team"])
    assert stamps["workspace"].pop("folder") == str(Path("repo").resolve())
    return stamps


KEYS = {
    "specs": spec_keys,
    "own-teams": own_keys,
    **{f"paper-{study}": lambda study=study: entered(None, paper=study) for study in STUDIES},
    **{provider: lambda provider=provider: server_keys(provider) for provider in ("openai", "vllm")},
    "default-folders": default_folders,
    "steps": step_keys,
    "calibration": calibration_keys,
    "threads": thread_stamps,
}


def flat(value, place=""):
    if not isinstance(value, dict):
        return {place.strip(): value}
    return {name: leaf for key, held in value.items() for name, leaf in flat(held, f"{place} {key}").items()}


def prompts_version(name):
    if name == "steps":
        return run_steps("out").to_json()["settings"]["prompts_version"]
    entered("solo", paper=name in STUDIES and name)
    return json.loads(Path("out", "results.json").read_text(encoding="utf-8"))["settings"]["prompts_version"]


@pytest.mark.parametrize("name", ["eval", *STUDIES, "steps"])
def test_the_prompts_version(name):
    assert prompts_version(name) == PROMPTS[name]


@pytest.mark.parametrize("name", KEYS)
def test_the_keys_are_those_of_the_release(name):
    released, now = pinned("keys")[name], flat(KEYS[name]())
    assert {place: now.get(place, "gone") for place in released} == released
