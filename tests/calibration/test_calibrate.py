"""`calibrate` from end to end, on simulated agents whose behaviour is planted."""

import csv
import json
import pickle
import random
import re
import shlex
import sys
from pathlib import Path

import planted_steps
import pytest
from folders import ROOT
from scripts import agents, pact, text_of
from stub_server import StubServer

from pactgraph import (
    Agent,
    InputError,
    ModelError,
    PactError,
    Policy,
    ScriptedModel,
    Selector,
    calibrate,
    diagnose,
    pipeline,
    supervisor,
)
from pactgraph.cli import main
from pactgraph.errors import ContextError
from pactgraph.evaluation.team_spec import TeamSpec

QUICK = {"data": "qa.csv", "progress": False, "min_instances": 8, "actions": ["skip"]}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    questions(12)


def questions(count, *kinds):
    with Path("qa.csv").open("w", newline="") as file:
        rows = [(f"Question {kind}{n}?", "yes", kind) for kind in kinds or [""] for n in range(count)]
        csv.writer(file).writerows([("question", "answer", "kind"), *rows])


def receiver(is_right, **settings):
    """Every other agent passes on the names of those it heard. `is_right` takes the last one's prompt."""

    def speak(messages):
        text = text_of(messages)
        if "Answer the question now" in text:
            return pact(answer="yes" if is_right(text) else "no")
        return pact(" ".join([*re.findall(r"FROM-\w", text), f"FROM-{text[8]}"]))

    return ScriptedModel(speak, **settings)


def found(done):
    return {" ".join(filter(None, [rule.sender, rule.receiver, rule.kind])): rule.action for rule in done.policy.rules}


@pytest.mark.slow
def test_a_team_is_sent_to_only_on_the_kind_where_that_helps():
    rates = {"helped": (0.2, 0.9), "harmed": (0.9, 0.3), "indifferent": (0.6, 0.6)}
    questions(24, *rates)

    def is_right(text):
        asked = re.search(r"Question ([a-z]+)\d+", text)
        return random.Random(asked[0]).random() < rates[asked[1]]["FROM-a" in text]

    done = calibrate(agents(*"ab"), model=receiver(is_right), **QUICK)
    assert found(done) == {"a b helped": "compress", "a b harmed": "skip", "a b indifferent": "skip"}
    own = done.comparison[0]
    assert (
        (own.instances, own.actions) == (24, {"skip": 16, "compress": 8}) and own.against_best > 0 and own.saving > 0.2
    )


@pytest.mark.slow
def test_of_two_edges_that_carry_the_same_fact_one_stays():
    model = receiver(lambda text: "FROM-a" in text)
    done = calibrate(agents(*"abc"), model=model, **QUICK)
    assert found(done) == {"a b": "skip", "a c": "compress", "b c": "skip"}
    rows = {row.name: row for row in done.comparison}
    assert (rows["selector"].score, rows["always skip"].score) == (1, 0)
    model.requests.clear()
    out = pipeline(agents(*"abc"), model=model, selector=done.policy).invoke({"question": "Question 1?"})
    assert (out["answer"], len(model.requests)) == ("yes", 2)


@pytest.mark.parametrize("actions", [["skip"], ["refresh"]])
@pytest.mark.slow
def test_a_supervisor_keeps_its_orders_and_the_worker_that_helps(actions):
    def lead(messages):
        if "FOUND" in text_of(messages):
            return "Final Answer: yes"
        return "Final Answer: no" if "No reply will come" in text_of(messages) else "To w: dig\nTo idle: dig"

    model = ScriptedModel({"lead": lead, "w": pact("FOUND"), "idle": pact()})
    done = calibrate(supervisor(agents("lead", "w", "idle"), model=model), **QUICK | {"actions": actions})
    assert found(done) == {"lead w": "compress", "lead idle": "compress", "w lead": "compress", "idle lead": "skip"}
    assert done.comparison[0].score == 1 and "orders are never skipped" in str(done)


@pytest.mark.slow
def test_raw_and_escalate_are_tried_only_when_on_offer():
    team, settings = pipeline([Agent("a", documents=["SECRET"]), Agent("b")]), {**QUICK, "actions": ["raw", "escalate"]}
    model = receiver(lambda text: "SECRET" in text)
    plain = calibrate(team, model=model, score=lambda answer, expected: 1, **settings)
    assert list(plain.policy.rules[0].estimates) == ["skip", "compress"]
    assert not any("SECRET" in text_of(request) for request in model.requests_by["b"])
    assert found(calibrate(team, model=model, allow_raw=True, **settings)) == {"a b": "raw"}
    strong = calibrate(team, model=model, stronger=receiver(bool, model_name="strong"), **settings)
    assert found(strong) == {"a b": "escalate"}
    assert (strong.policy.stronger, strong.policy.models) == ("strong", {"a": "scripted", "b": "scripted"})


def test_an_action_that_overflows_the_context_loses():
    def is_right(text):
        if "SECRET" in text:
            raise ContextError("Too long.")
        return "FROM-a" in text

    team = pipeline([Agent("a", documents=["SECRET"]), Agent("b")])
    done = calibrate(team, model=receiver(is_right), allow_raw=True, **{**QUICK, "actions": ["raw"]})
    raw, sent = (done.policy.rules[0].estimates[action] for action in ("raw", "compress"))
    assert (found(done), raw.score, raw.risk, raw.tokens) == ({"a b": "compress"}, 0, 1, sent.tokens)


def test_it_resumes_and_makes_no_run_twice():
    down = {"Question 3?"}

    def is_right(text):
        if any(question in text for question in down):
            raise ModelError("Down.")
        return "FROM-a" in text

    questions(15)
    model = receiver(is_right)
    assert "1 run failed" in " ".join(calibrate(agents(*"ab"), model=model, **QUICK).notes)
    down.clear()
    first = calibrate(agents(*"ab"), model=model, **QUICK)
    made = len(model.requests)
    assert calibrate(agents(*"ab"), model=model, **QUICK).to_json() == first.to_json() and len(model.requests) == made
    saved = list(Path("calibration-runs").rglob("*.json"))
    # Every question with the message, those fitted on without it, and the held-out ones with no selector and skipped.
    assert len(saved) == 15 + 10 + 5 + 5
    saved[0].write_text("{")
    assert calibrate(agents(*"ab"), model=model, **QUICK).to_json() == first.to_json()
    assert 0 < len(model.requests) - made <= 2


def test_a_score_of_ones_own_is_used():
    model = receiver(lambda text: "FROM-a" in text)
    done = calibrate(agents(*"ab"), model=model, score=lambda answer, expected: float(answer != expected), **QUICK)
    assert found(done) == {"a b": "skip"}


def test_too_few_questions_cost_nothing_and_always_send():
    model = receiver(bool)
    done = calibrate(agents(*"ab"), model=model, data="qa.csv")
    assert "always sends. Calibration needs 30 questions" in str(done) and not model.requests
    out = pipeline(agents(*"ab"), model=model, selector=done.policy).invoke({"question": "Q?"})
    assert [each.action for each in out["channel"].decisions] == ["compress"]


def test_a_rare_kind_always_sends():
    with Path("qa.csv").open("a") as file:
        file.write("Rare?,yes,rare\nRarer?,yes,rare\n")
    done = calibrate(agents(*"ab"), model=receiver(bool), **QUICK)
    assert found(done) == {"a b": "skip", "a b rare": "compress"}
    assert "always sends on a -> b (kind rare)" in done.notes[0]


def test_empty_messages_are_counted():
    done = calibrate(agents(*"ab"), model=ScriptedModel({"a": "", "b": pact(answer="yes")}), **QUICK)
    assert "8 of 8 messages were empty" in done.notes[0]


def test_the_gold_answer_reaches_neither_the_selector_nor_a_prompt():
    Path("qa.csv").write_text("question,answer\n" + "".join(f"Question {n}?,GOLD\n" for n in range(12)))
    asked, model = set(), receiver(bool)
    team = pipeline(agents(*"ab"), model=model, selector=Selector(kind=lambda question: asked.add(question) or "any"))
    assert found(calibrate(team, score=lambda answer, expected: 1, **QUICK)) == {"a b any": "skip"}
    assert asked == {f"Question {n}?" for n in range(12)}
    assert not any("GOLD" in text_of(request) for request in model.requests)


def test_a_team_without_edges_is_refused():
    model = receiver(bool)
    with pytest.raises(PactError, match="no edge to calibrate"):
        calibrate([Agent("solo")], model=model, **QUICK)
    assert not model.requests


def test_many_small_kinds_cost_nothing_either():
    questions(5, *"xyz")
    model = receiver(bool)
    done = calibrate(agents(*"ab"), model=model, **QUICK)
    assert "at most 5 of each of 3 kinds" in done.notes[0] and not model.requests


def test_a_team_that_never_scores_keeps_its_edges():
    done = calibrate(agents(*"ab"), model=receiver(lambda text: False), **QUICK)
    assert found(done) == {"* * *": "compress"} and "it said 'no', and 'yes' is right" in done.notes[0]


def test_an_action_that_was_asked_for_and_not_tried_is_explained():
    settings = {**QUICK, "model": receiver(bool)}
    notes = " ".join(calibrate(agents(*"ab"), **settings | {"actions": ["raw", "escalate"]}).notes)
    assert "raw was not tried. It needs --allow-raw" in notes and "escalate was not tried. It needs --stronger" in notes
    del settings["actions"]
    assert "not tried" not in " ".join(calibrate(agents(*"ab"), **settings).notes)


@pytest.mark.slow
def test_the_suggested_command_runs_the_team_that_was_calibrated(capsys):
    rows = [{"question": f"Q{n}?", "answer": "yes", "kind": "x", "documents": ["ONE", "TWO"]} for n in range(12)]
    Path("qa.json").write_text(json.dumps(rows))
    Path("FILE").write_text("ONE TWO")

    def reply(body):
        return pact(answer="yes" if "ONE" in str(body) and "TWO" in str(body) else "no")

    with StubServer(reply) as server:
        options = ["--data", "qa.json", "--min-instances", "8", "--actions", "raw", "--allow-raw", "--out", "p.json"]
        assert main(["calibrate", "pact,turns=2", *options, "--model", "openai:stub", "--base-url", server.url]) == 0
        command = shlex.split(capsys.readouterr().err.partition("To use it: pactgraph")[2].replace("KIND", "x"))
        assert main([*command, "--json"]) == 0
    run = json.loads(capsys.readouterr().out)
    assert [(each["sender"], each["action"]) for each in run["decisions"]] == [("a", "raw")] and "--turns" in command


@pytest.mark.parametrize(("alone", "guesses"), [(0.25, True), (0.9, False)])
def test_a_receiver_at_chance_is_pointed_out(alone, guesses):
    data = planted_steps.write_steps(Path("steps.jsonl"), instances=20)
    reader = planted_steps.simulated("r", lambda text, dice: planted_steps.choose(text, dice, artifact=alone))
    done = calibrate("steps", data=data, sender=planted_steps.sender(), receiver=reader, progress=False)
    assert any("beat guessing on: plain (25%)" in note for note in done.notes) == guesses


def test_replies_that_choose_nothing_are_counted():
    data = planted_steps.write_steps(Path("steps.jsonl"), instances=2)
    models = {"sender": planted_steps.sender(), "receiver": ScriptedModel("I cannot say.")}
    diagnosis = diagnose("steps", data=data, out="mute", progress=False, **models)
    assert diagnosis.figures.conditions["none"].unreadable == 4
    assert "12 of the receiver's 12 replies" in str(diagnosis) and "12 of the receiver's 12" in str(calibrate("mute"))


def test_a_team_with_a_policy_can_be_sent_to_another_process():
    entrant = TeamSpec("desk", f"{ROOT}/graphs/adaptive.py:graph", {"policy": Policy(), "calibrating": True})
    entrant.build((), receiver(bool))
    assert b"kind_of" not in pickle.dumps(entrant)


@pytest.mark.parametrize(
    ("target", "settings", "fault"),
    [
        ("nothing", {}, "is not a team .* a next-step data set .* or a folder"),
        ("hotpotqa", {}, "--dataset hotpotqa"),
        ("pact", {}, "--data"),
        ("pact", {"data": "qa.csv", "thrift": float("nan")}, "thrift .* 0 to 100"),
        ("pact", {"data": "qa.csv", "actions": ["shout"]}, "Unknown action 'shout'"),
        ("pact", {"data": "qa.csv", "sender": "openai:x"}, "--sender .* does not apply to a team"),
        (".", {"limit": 3}, "--limit .* does not apply to folders"),
    ],
)
def test_bad_input_is_named(target, settings, fault):
    with pytest.raises(InputError, match=fault):
        calibrate(target, **settings)


def test_the_command_goes_from_questions_to_a_cheaper_run(capsys):
    with StubServer(lambda body: pact(answer="yes")) as server:
        model = ["--model", f"openai:stub@{server.url}"]
        command = ["calibrate", "coa", "--data", "qa.csv", "--min-instances", "8", "--actions", "skip", *model]
        assert main([*command, "--out", "qa.csv"]) == 2 and "not a policy" in capsys.readouterr().err
        assert main([*command, "--out", "policy.json", "--json"]) == 0
        told = json.loads(capsys.readouterr().out)
        assert told["policy"] == json.loads(Path("policy.json").read_text()) and len(told["curve"]) == 7
        assert main(["run", "coa", "Q?", "--policy", "policy.json", "--json", *model]) == 0
    assert json.loads(capsys.readouterr().out)["usage"]["calls"] == 1


@pytest.mark.parametrize("seed", range(2))
def test_the_folders_of_diagnoses_give_one_policy_without_a_call(seed, capsys):
    planted = {"helped": {"alone": 0.2, "raw": 0.3}, "harmed": {"alone": 0.8, "raw": 0.3, "reads": 0.3}}
    for kind, behaviour in planted.items():
        data = planted_steps.write_steps(Path(f"{kind}.jsonl"), instances=20, kinds=[kind])
        models = {"sender": planted_steps.sender(seed=seed), "receiver": planted_steps.receiver(seed=seed, **behaviour)}
        diagnose("steps", data=data, out=kind, progress=False, **models)
    made = len(models["sender"].requests) + len(models["receiver"].requests)
    again = calibrate("steps", data=data, runs=kind, actions=["raw"], progress=False, **models)
    assert found(again) == {"sender receiver harmed": "skip"}
    assert len(models["sender"].requests) + len(models["receiver"].requests) == made
    assert main(["calibrate", "helped", "harmed", "--out", "policy.json", "--json"]) == 0
    told, policy = json.loads(capsys.readouterr().out), Policy.load("policy.json")
    assert {rule.kind: rule.action for rule in policy.rules} == {"helped": "compress", "harmed": "skip"}
    assert (policy.models, policy.message_tokens) == ({"sender": "sender", "receiver": "receiver"}, 128)
    assert set(told["kinds"]) == {"harmed", "helped"}
    assert main(["calibrate", "helped", "./helped", "--out", "policy.json"]) == 2
    assert "given twice" in capsys.readouterr().err


def test_folders_of_other_models_are_not_mixed():
    data = planted_steps.write_steps(Path("steps.jsonl"), instances=2)
    for name in ("one", "two"):
        models = {"sender": planted_steps.sender(), "receiver": planted_steps.receiver(name)}
        assert "Too few examples" in str(calibrate("steps", data=data, runs=name, progress=False, **models))
    with pytest.raises(InputError, match="the receiver is two in two and one in an earlier folder"):
        calibrate(["one", "two"])
