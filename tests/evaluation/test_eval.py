"""`evaluate` and `pactgraph eval`: teams, failures, resuming, and what the folder keeps."""

import asyncio
import csv
import json
import pickle
import re
import signal
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import pytest
from questions import dataset, exact
from scripts import pact, seen_by
from stub_server import Raw, StubServer

from pactgraph import Agent, Document, InputError, PactError, Run, ScriptedModel, evaluate, load_model, pipeline
from pactgraph.cli import main
from pactgraph.errors import ContextError
from pactgraph.evaluation.item import Dataset, Item
from pactgraph.evaluation.job import TeamJob
from pactgraph.evaluation.results import Results
from pactgraph.evaluation.store import locked
from pactgraph.evaluation.team_spec import TeamSpec

DOCUMENTS = tuple(Document(text=f"Text{n}.") for n in range(8))


def knowing(**settings):
    return ScriptedModel(pact(answer="Bergen"), **settings)


def asked(body):
    return int(re.search(r"Q(\d+)\?", json.dumps(body))[1])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("q.csv").write_text("question,answer\n" + "".join(f"Q{n}?,Bergen\n" for n in range(12)))


@pytest.fixture
def server():
    with StubServer(lambda body: "Final Answer: Bergen") as server:
        server.command = ["eval", "qa", "--data", "q.csv", "--out", "out", "--model", f"openai:stub@{server.url}"]
        yield server


@pytest.fixture
def command(server, capsys):
    return lambda *args: (main([*server.command, *args]), *capsys.readouterr())


def test_the_figures_are_the_servers_and_every_team_gets_the_same_seeds(server, command):
    server.reply = lambda body: {"reasoning": "Hm.", "content": f"Final Answer: {'Oslo' if asked(body) else 'Bergen'}"}
    status, out, err = command("--team", "solo", "--team", "coa", "--limit", "4", "--seeds", "2", "--json")
    solo, coa = json.loads(out)["teams"]
    assert (status, solo["team"], solo["n"], solo["runs"], solo["errors"], solo["score"]) == (0, "solo", 4, 8, 0, 0.25)
    spent = server.usage["prompt_tokens"] + server.usage["completion_tokens"]
    assert (solo["tokens_per_item"] + coa["tokens_per_item"]) * 8 == spent
    assert (coa["calls_per_item"], coa["difference"]["score"]["verdict"]) == (4, "too few items to tell")
    assert sorted((asked(b), b["seed"]) for b in server.requests) == sorted(
        [(n, seed) for n in range(4) for seed in (0, 1)] * 5
    )
    assert "16/16" in err
    results = Results.load("out")
    path = results.path(results.rows[1])
    calls = [(call["agent"], call["reasoning"]) for call in json.loads(path.read_text())["generations"]]
    assert calls == [(name, "Hm.") for name in ("planner", "critic", "refiner", "solver")]
    assert Run.load(path).answer == "Bergen"


@pytest.mark.parametrize(("options", "seed"), [((), "none"), (("--seeds", "1"), 0)])
def test_a_seed_is_sent_only_when_asked_for(server, command, options, seed):
    command("--team", "solo", "--limit", "1", *options)
    assert [request.get("seed", "none") for request in server.requests] == [seed]


@pytest.mark.parametrize(("body", "seeds"), [('{"seed": 42}', {42, 43}), ('{"seed": null}', {"none"})])
def test_a_seed_of_the_users(server, command, body, seeds):
    command("--team", "solo", "--limit", "1", "--seeds", "2", "--extra-body", body)
    assert {request.get("seed", "none") for request in server.requests} == seeds


@pytest.mark.parametrize(
    ("team", "held"),
    [
        ("pact", {"a": "0246", "b": "1357"}),
        ("debate,turns=1", {"a": "0246", "b": "1357", "c": "0246", "d": "1357"}),
        ("solo", {"solo": "01234567"}),
        ("solo-half", {"solo": "0246"}),
        ("own.py:team", {"x": "0246", "y": "1357"}),
    ],
)
def test_who_holds_which_documents(team, held):
    Path("own.py").write_text("from pactgraph import Agent\nteam = [Agent('x'), Agent('y')]")
    model = ScriptedModel("Final Answer: Bergen")
    evaluate(dataset(1, documents=DOCUMENTS), f"{team},protocol=conclusion", model=model)
    assert {name: "".join(re.findall(r"Text(\d)", seen_by(model, name))) for name in model.requests_by} == held


def test_overrides():
    teams = ["textmas", "textmas,early_stop=false", "pact,protocol=pact:state,result,turns=3,early_stop=false"]
    results = evaluate(dataset(1, documents=DOCUMENTS), teams, model=knowing())
    assert [team.calls_per_item for team in results.teams] == [2, 4, 3]
    assert not Run.load(results.path(results.rows[2])).channel.messages[0].action


@pytest.mark.parametrize(
    ("team", "words"),
    [
        ("pcat", "Unknown team"),
        ("pact,colour=red", "Unknown setting"),
        ("pact,turns=0", "whole number"),
        ("pact,early_stop=maybe", "true or false"),
        ("pact,protocol=morse", "Unknown protocol"),
        ("missing.py:team", "no file"),
        ("solo", "given twice"),
    ],
)
def test_a_bad_team_is_named_before_any_call(server, command, team, words):
    status, _, err = command("--team", "solo", "--team", team)
    assert (status, server.requests, Path("out").exists(), words in err) == (2, [], False, True)


def test_cut_off_and_malformed_replies_are_counted():
    (team,) = evaluate(dataset(2), "pact,turns=2", model=ScriptedModel("word " * 9, max_tokens=3)).teams
    assert team.cut_off == 4
    (team,) = evaluate(dataset(2), "pact,turns=2", model=ScriptedModel({"planner": "Eh.", "critic": pact()})).teams
    assert (team.cut_off, team.malformed) == (0, 2)


def test_a_failed_item_is_not_scored_and_is_tried_again(server, command):
    server.reply = lambda body: Raw(400, {"error": "No."}) if asked(body) == 1 else "Final Answer: Bergen"
    status, out, _ = command("--team", "solo", "--limit", "3")
    (team,) = Results.load("out").teams
    assert (status, team.n, team.errors, team.score, "1 run failed" in out) == (0, 2, 1, 1, True)
    server.reply, server.requests = lambda body: "Final Answer: Oslo", []
    command("--team", "solo", "--limit", "3")
    (team,) = Results.load("out").teams
    assert (list(map(asked, server.requests)), team.n, team.errors, team.score) == ([1], 3, 0, pytest.approx(2 / 3))


def test_a_failed_run_keeps_its_turns():
    results = evaluate(dataset(1), "coa", model=ScriptedModel({"planner": "Plan.", "critic": ValueError("Odd.")}))
    run = Run.load(results.path(results.rows[0]))
    assert (run.error, run.channel.messages[0].text, results.teams[0].score) == ("ValueError: Odd.", "Plan.", None)


@pytest.mark.parametrize(("refusal", "calls"), [(401, 1), (404, 1), (400, 8)])
def test_a_server_that_refuses_everything_stops_the_eval(server, command, refusal, calls):
    server.reply = lambda body: Raw(refusal, {"error": "No."})
    status, _, err = command("--team", "solo", "--concurrency", "1")
    assert (status, len(server.requests), "The eval stopped" in err) == (1, calls, True)
    server.reply = lambda body: "Final Answer: Bergen"
    assert command("--team", "solo", "--temperature", "0")[0] == 0


def test_a_server_that_is_down_stops_the_eval():
    with StubServer() as server:
        model = f"openai:stub@{server.url}"
    with pytest.raises(PactError, match="Cannot connect"):
        evaluate(dataset(), "solo", model=model, out="out")
    assert Results.load("out").rows == []


def test_overflows_do_not_stop_the_eval():
    assert evaluate(dataset(10), "solo", model=ScriptedModel(ContextError("Too long."))).teams[0].errors == 10


@pytest.mark.parametrize(("how", "status"), [(signal.SIGKILL, -signal.SIGKILL), (signal.SIGINT, 130)])
@pytest.mark.slow
def test_a_killed_eval_resumes_and_repeats_no_finished_item(server, command, how, status):
    held, release = threading.Semaphore(0), threading.Event()

    def reply(body):
        if asked(body) >= 5:
            held.release()
            release.wait(120)
        return "Final Answer: Bergen"

    server.reply = reply
    # A shell starts background jobs with SIGINT ignored, and children inherit that.
    start = "import signal as s, pactgraph.cli as c; s.signal(s.SIGINT, s.default_int_handler); c.entry()"
    args = [sys.executable, "-c", start, *server.command, "--team", "solo", "--concurrency", "2"]
    with subprocess.Popen(args, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert held.acquire(timeout=120) and held.acquire(timeout=120)
            assert "Another eval" in command("--team", "solo")[2]
            process.send_signal(how)
            assert (process.wait(60), "Traceback" in process.stderr.read()) == (status, False)
        finally:
            process.kill()
            release.set()
    server.requests = []
    assert json.loads(command("--team", "solo", "--json")[1])["teams"][0]["n"] == 12
    assert sorted(map(asked, server.requests)) == list(range(5, 12))


def test_more_items_seeds_and_teams_add():
    model = knowing()
    evaluate(dataset(), "solo", model=model, limit=2, out="out")
    evaluate(dataset(), "solo", model=model, seeds=2, out="out")
    assert len(model.requests) == 6
    assert [team.n for team in evaluate(dataset(), "solo-half", model=model, limit=1, out="out").teams] == [1]
    assert [(t.team, t.runs, t.pending) for t in Results.load("out").teams] == [("solo-half", 1, 5), ("solo", 6, 0)]


@pytest.mark.parametrize("change", [{"model_name": "other"}, {"temperature": 0.5}, {"extra_body": {"top_k": 2}}])
def test_other_model_settings_are_refused(server, change):
    evaluate(dataset(1), "solo", model=f"openai:stub@{server.url}", out="out")
    other = load_model(f"openai:stub@{server.url}").model_copy(update=change)
    with pytest.raises(InputError, match="other settings"):
        evaluate(dataset(1), "solo", model=other, out="out")
    assert len(server.requests) == 1


@pytest.mark.parametrize("same_prompts", [True, False])
def test_results_of_the_earlier_default_model_open_and_say_why_they_take_no_more(monkeypatch, same_prompts):
    earlier = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
    evaluate(dataset(1), "solo", model=knowing().model_copy(update={"model_name": earlier}), out="out")
    monkeypatch.setattr("pactgraph.models.local.LocalModel.prepare", lambda _: pytest.fail("It must not download."))
    if not same_prompts:
        monkeypatch.setattr("pactgraph.evaluation.evaluate.prompts_version", lambda study: "later")
    with pytest.raises(InputError, match=f"default model has changed to ibm-granite/.* --model local:{earlier}"):
        evaluate(dataset(2), "solo", out="out")
    assert [(team.team, team.runs) for team in Results.load("out").teams] == [("solo", 1)]


def test_other_prompts_are_refused(monkeypatch):
    evaluate(dataset(1), "solo", model=knowing(), out="out")
    monkeypatch.setattr("pactgraph.evaluation.evaluate.prompts_version", lambda study: "later")
    with pytest.raises(InputError, match="prompts_version"):
        evaluate(dataset(1), "solo", model=knowing(), out="out")


def test_a_changed_team_or_item_is_run_afresh():
    model, data = knowing(), dataset(2)

    def calls(data, instructions):
        evaluate(data, {"mine": pipeline([Agent("x", instructions)], model=model)}, out="out")
        return len(model.requests)

    assert [calls(data, "Be brief."), calls(data, "Be brief."), calls(data, "Be bold.")] == [2, 2, 4]
    assert calls(replace(data, items=(data.items[0], replace(data.items[1], answer="Oslo"))), "Be bold.") == 5
    assert [row.score for row in Results.load("out").rows] == [1, 0]


def test_a_changed_file_is_run_afresh():
    model = knowing()
    for remark, total in [("", 1), ("", 1), ("# changed", 2)]:
        Path("own.py").write_text(f"from pactgraph import Agent\nteam = [Agent('x')]\n{remark}")
        evaluate(dataset(1), "own.py:team", model=model)
        assert len(model.requests) == total


def test_a_damaged_run_is_made_again_and_a_newer_folder_is_refused():
    model = knowing()
    results = evaluate(dataset(2), "solo", model=model, out="out")
    results.path(results.rows[0]).write_text("")
    assert (evaluate(dataset(2), "solo", model=model, out="out").teams[0].n, len(model.requests)) == (2, 3)
    Path("out/results.json").write_text('{"format": "pactgraph.results", "version": 3}')
    with pytest.raises(InputError, match="Upgrade"):
        evaluate(dataset(2), "solo", model=model, out="out")


@pytest.mark.parametrize("name", ["results.json", "summary.csv"])
def test_a_users_file_is_not_overwritten(name):
    Path(name).write_text("mine")
    with pytest.raises(InputError, match="another folder"):
        evaluate(dataset(1), "solo", model=knowing(), out=".")
    assert Path(name).read_text() == "mine"


def test_a_folder_in_use_is_refused():
    with locked(Path("out")), pytest.raises(InputError, match="Another eval"):
        evaluate(dataset(1), "solo", model=knowing(), out="out")


def test_no_key_is_kept(server, command, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up-key-1")
    server.reply = lambda body: Raw(400, {"error": "Bad made-up-key-1"}) if asked(body) else "Final Answer: Bergen"
    command("--team", "solo", "--limit", "2", "--extra-body", '{"token": "made-up-key-2"}')
    files = [path for path in Path("out").rglob("*.*") if path.stat().st_size]
    assert (len(files), [path for path in files if "made-up" in path.read_text()]) == (4, [])


def test_text_in_the_summary_is_no_formula():
    evaluate(dataset(1), {"=1+1": "coa", " @a;-b": "solo"}, model=knowing(), out="out")
    first, second = csv.DictReader(Path("out/summary.csv").read_text().splitlines())
    assert (first["team"], second["team"], second["difference_against"]) == ("'=1+1", "' @a;'-b", "'=1+1")
    assert float(second["difference_tokens_mean"]) < 0


def test_it_runs_inside_an_event_loop():
    async def cell():
        return evaluate(dataset(1), "solo", model=knowing())

    assert asyncio.run(cell()).teams[0].score == 1


def test_a_job_can_be_pickled(server):
    model = load_model(f"openai:stub@{server.url}")
    job = TeamJob(TeamSpec.of("short", "coa,turns=1"), dataset().items[0], 3, exact)
    job, model = pickle.loads(pickle.dumps((job, model)))
    row = asyncio.run(job(model)).record.row
    assert (row.team, row.score, server.requests[0]["seed"]) == ("short", 1, 3)


BUILT, YARD = "The Tern was built at the Greywater shipyard in 1990.", "Greywater lies on the fjord of Bergen."
EVIDENCE = tuple(Document(text=text) for text in (BUILT, YARD, "The Gull was built at the Redcliff shipyard.", "No."))


@pytest.mark.parametrize(
    ("team", "said", "share"),
    [
        ("solo", "", 1),
        ("solo-half", "", 0.5),
        ("textmas", "I have nothing on the Tern.", 0.5),
        ("textmas", "The Gull was built at the Redcliff shipyard.", 0.5),
        ("textmas", "In 1990, Greywater made her.", 1),
        ("textmas", "<think>In 1990, Greywater made her.</think>Hello.", 1),
        ("coa", "<think>In 1990, Greywater made her.</think>Hello.", 0.5),
        ("pact", pact(state=BUILT), 1),
        ("debate,turns=2", BUILT, 0.75),
    ],
)
def test_support_that_reached_the_answering_agent(team, said, share):
    item = Item("i", "Where was the Tern built?", "Bergen", EVIDENCE, (BUILT, YARD))
    model = ScriptedModel({**dict.fromkeys(["b", "c", "d", "solo"], pact(answer="Oslo")), "a": said})
    assert evaluate(Dataset("own", "F1", (item,), exact), team, model=model).teams[0].support == share
