"""graphs/code_team.py on a real repository, with scripted models: this proves its logic, not any model's skill."""

import json
import shlex
import shutil
import sys

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from repos import ROOT, contents, create, edit, git, git_apply, make, read, reply, results
from scripts import assert_adds_up, pact, seen_by, senders, text_of
from stub_server import StubServer

from graphs.code_team import code_team
from pactgraph import InputError, Run, ScriptedModel, Workspace
from pactgraph.cli import main

UNITTEST = f"{shlex.quote(sys.executable)} -B -S -m unittest"
THREAD = {"configurable": {"thread_id": "1"}}
APPROVE = pact('{"approved": true}')
BOAST = pact("All tests pass.", answer="All tests pass.")
FIX = reply(edit("state", "broken", "fixed"))


def tick(step):
    return "tick_step", {"step": step}


@pytest.fixture
def quick(tmp_path):
    """A folder and a command, for tests of routing alone."""
    return make(tmp_path / "quick", {"state": "broken\n"}), "grep fixed state"


def test_a_repair_through_a_conflict_a_failing_test_and_an_approval(tmp_path, ask):
    folder = shutil.copytree(ROOT / "examples" / "till", tmp_path / "till", ignore=shutil.ignore_patterns("__py*"))
    git(folder, "init", "-q")
    before, last_line = contents(folder), "subtotal(items) + discount"
    plan = ("set_plan", {"steps": ["Count items in till.py", "Subtract the discount in till.py"]})
    count = edit("till.py", "sum(price for", "sum(price * count for")
    script = {
        "planner": [reply(read("till.py")), reply(plan), pact()],
        "coder_1": [
            *(reply(count, edit("till.py", last_line, "int(subtotal(items) + discount)"), tick(1)), pact()),
            *(reply(edit("till.py", "int(subtotal(items) - discount)", "max(0, subtotal(items) - discount)")), pact()),
            *(reply(create("NEWS", "Totals are right.\n")), pact()),
        ],
        "coder_2": [
            *(reply(edit("till.py", last_line, "subtotal(items) - discount"), tick(2)), pact()),
            *(
                reply(edit("till.py", "+ disc", "- disc"), ("settle_conflict", {"conflict": "3:coder_2#2:till.py"})),
                pact(),
            ),
        ],
        "reviewer": [reply(("show_diff", {})), APPROVE, APPROVE],
    }
    model = ScriptedModel(script)
    team = code_team(folder, UNITTEST, model=model, checkpointer=InMemorySaver())

    paused = ask(team, "Make the till's tests pass.", THREAD)
    asked = paused["__interrupt__"][0].value
    assert asked["detail"].startswith("The tests passed. The reviewer approved.\n\ndiff --git a/till.py b/till.py")
    assert "AssertionError: 350 != 600" in text_of(model.requests_by["planner"][0])
    assert "Your task: Step 2: Subtract" in text_of(model.requests_by["coder_2"][0])
    assert "Conflict 3:coder_2#2:till.py" in text_of(model.requests_by["coder_2"][2])
    assert "AssertionError: -50 != 0" in text_of(model.requests_by["coder_1"][2])
    assert "+    return max(0, " in results(model.requests_by["reviewer"][1])[0]

    last = ask(team, Command(resume="Add a NEWS file."), THREAD)["__interrupt__"][0].value["detail"]
    assert "No round is left, so a refusal ends the run.\n\ndiff --git a/NEWS" in last
    assert "The person refused: Add a NEWS file." in text_of(model.requests_by["coder_1"][4])
    calls = len(model.requests)
    out = ask(team, Command(resume="Yes"), THREAD)
    assert " ".join(senders(out)) == (
        "baseline planner coder_1 coder_2 tests coder_2 tests coder_1 tests reviewer approval "
        "coder_1 tests reviewer approval report"
    )
    assert (out["stop"], len(model.requests), contents(folder)) == ("answered", calls, before)
    assert out["answer"].startswith(
        "Done after 4 rounds. The tests passed. The reviewer approved. The person approved."
    )
    task = out["channel"].task
    assert ([step.status for step in task.plan], task.conflicts) == (["done", "done"], ())
    assert_adds_up(out["channel"].ledger)

    git_apply(folder, Workspace(folder).diff(task))
    again = code_team(folder, UNITTEST, model=ScriptedModel(pact()), turns=1).invoke({"question": "q"})
    assert (again["tests_passed"], (folder / "NEWS").exists()) == (True, True)


BAD_CALLS = {
    "only boasts": BOAST,
    "says nothing": "",
    "rambles": "tool " * 300,
    "invents a tool": reply(("fix_everything", {})),
    "wrong arguments": reply(("edit_file", {"file": 1}), ("set_plan", {"steps": "all"}), ("read_file", {"path": None})),
    "broken JSON": AIMessage("", invalid_tool_calls=[{"name": "edit_file", "args": "{", "id": "1", "error": None}]),
    "edits in vain": reply(("set_plan", {"steps": ["a", "b"]}), edit("state", "broken", "broken still")),
}


@pytest.mark.parametrize("line", BAD_CALLS.values(), ids=BAD_CALLS)
def test_a_weak_model_ends_in_a_stop_that_says_what_happened(quick, line):
    out = code_team(*quick, model=ScriptedModel(line), rounds=2, tool_rounds=2).invoke({"question": "Fix it."})
    assert out["stop"] == "turn_limit"
    assert out["answer"].startswith("Not done after 2 rounds. The tests failed with exit status 1.")


@pytest.mark.parametrize("limit", [{"turns": 2}, {"turns": 3}, {"turns": 5}, {"budget": 10}, {"budget": 3000}], ids=str)
def test_no_limit_lets_a_coders_claim_become_the_answer(quick, limit):
    out = code_team(*quick, model=ScriptedModel(BOAST), rounds=20, **limit).invoke({"question": "Fix it."})
    assert (out["stop"], out["answer"][:8]) == ("budget" if "budget" in limit else "turn_limit", "Not done")


@pytest.mark.parametrize(
    ("script", "told"),
    [
        ({"reviewer": APPROVE}, "Done after 1 round. The tests passed. The reviewer approved."),
        ({"reviewer": "Looks good!"}, "Not done after 1 round. The tests passed. The reviewer gave no verdict"),
        (
            {"reviewer": pact('{"approved": false, "comments": "Ugly."}')},
            "Not done after 2 rounds. The tests passed. The reviewer objects: Ugly.",
        ),
        (
            {"reviewer": pact('{"approved": false}'), "coder_1": [FIX, BOAST, reply(edit("state", "fix", "")), BOAST]},
            "Not done after 2 rounds. The tests failed with exit status 1. Nothing is on the disk",
        ),
    ],
)
def test_unattended_success_needs_the_tests_and_the_reviewer_on_the_final_edits(quick, script, told):
    model = ScriptedModel({"planner": pact(), "coder_1": [FIX, BOAST, BOAST], **script})
    out = code_team(*quick, model=model, rounds=2, ask=False).invoke({"question": "Fix it."})
    assert (out["answer"][: len(told)], out["stop"] == "answered") == (told, told.startswith("Done"))


def test_passing_tests_are_not_success_without_a_change_or_with_a_conflict(quick):
    out = code_team(quick[0], "true", model=ScriptedModel(BOAST), rounds=1).invoke({"question": "q"})
    assert out["answer"] == "Not done after 1 round. The tests passed. No file was changed."
    script = {
        "planner": [reply(("set_plan", {"steps": ["a", "b"]})), pact()],
        "coder_1": [FIX, BOAST],
        "coder_2": [reply(edit("state", "broken", "fixed too")), BOAST, BOAST],
    }
    out = code_team(*quick, model=ScriptedModel(script), rounds=2).invoke({"question": "q"})
    assert out["answer"].startswith("Not done after 2 rounds. The tests passed. Conflict 3:coder_2#2:state is open.")


def test_edits_that_cannot_be_laid_out_go_back_to_the_coders(quick):
    script = {
        "planner": [reply(("set_plan", {"steps": ["a", "b"]})), pact()],
        "coder_1": [reply(create("x", "")), BOAST, BOAST],
        "coder_2": [reply(create("x/y", "")), BOAST],
    }
    model = ScriptedModel(script)
    out = code_team(*quick, model=model, rounds=2).invoke({"question": "q"})
    assert out["answer"].startswith("Not done after 2 rounds. The tests could not be run.")
    assert "both a file and the folder" in seen_by(model, "coder_1")


def test_a_last_refusal_is_reported_and_a_follow_up_starts_afresh(quick):
    script = {"planner": pact(), "coder_1": [FIX, BOAST, BOAST], "reviewer": "Fine."}
    team = code_team(*quick, model=ScriptedModel(script), rounds=1, protocol="conclusion", checkpointer=InMemorySaver())
    team.invoke({"question": "q"}, THREAD)
    out = team.invoke(Command(resume="yes, but later"), THREAD)
    assert out["stop"] == "turn_limit" and "The person refused: yes, but later" in out["answer"]
    team.invoke({"question": "Now."}, THREAD)
    assert team.invoke(Command(resume=True), THREAD)["answer"].startswith("Done after 1 round.")


@pytest.mark.parametrize(
    ("where", "command", "why"),
    [("", None, "Set PACTGRAPH_TEST_COMMAND"), ("", "no-such-runner", "cannot be run"), ("no", "true", "not a folder")],
)
def test_a_wrong_setting_costs_no_tokens(quick, monkeypatch, where, command, why):
    monkeypatch.delenv("PACTGRAPH_TEST_COMMAND", raising=False)
    model = ScriptedModel(pact())
    with pytest.raises(InputError, match=why):
        code_team(quick[0] / where, command, model=model).invoke({"question": "q"})
    assert not model.requests


def test_from_the_command_line_to_the_disk(quick, tmp_path, monkeypatch):
    arguments = json.dumps({"path": "state", "old": "broken", "new": "fixed"})
    call = {"id": "1", "type": "function", "function": {"name": "edit_file", "arguments": arguments}}
    replies, run = iter([pact(), {"tool_calls": [call]}, pact(), APPROVE]), str(tmp_path / "run.json")
    monkeypatch.setenv("PACTGRAPH_WORKSPACE", str(quick[0]))
    monkeypatch.setenv("PACTGRAPH_TEST_COMMAND", quick[1])
    with StubServer(lambda body: next(replies)) as server:
        options = ["--model", f"openai:m@{server.url}", "--out", run]
        assert main(["run", f"{ROOT}/graphs/code_team.py:unattended", "Fix it.", *options]) == 0
    assert (Run.load(run).stop, contents(quick[0])) == ("answered", {"state": b"broken\n"})
    assert (main(["apply", run]), contents(quick[0])) == (0, {"state": b"fixed\n"})
