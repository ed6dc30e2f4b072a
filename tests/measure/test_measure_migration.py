"""The manual's migration, with a model that really delegates, and its benchmark."""

import runpy
import sys

import pytest
from folders import ROOT
from pages import blocks
from plain_apps import call
from scripts import pact
from stub_server import StubServer, tokens
from test_measure import UNATTRIBUTED, edges, no_faults  # noqa: F401

PAGE = ROOT / "docs" / "migrating.md"
RECORDINGS = ROOT.parent / "shared" / "data" / "trajectories" / "mini_swe_agent_deepseek_chat"
NOTES = " ".join(f"Register page {n} lists hull {n * 37}, which is not the one." for n in range(100))
FACT = "The Halcyon Tern was built at the Solheim yard in Bergen."
ANSWER = "It came from the Solheim yard, which is in Bergen."


def delegate(body):
    system, *rest = (message["content"] or "" for message in body["messages"])
    seen = "\n".join(rest)
    in_form = "Action:" in rest[0]
    if system == "You are the writer.":
        return pact(ANSWER) if in_form else ANSWER
    if system == "You are the researcher.":
        closing = pact("The yard is Solheim, says the register.", state=FACT)
        reply = f"<think>{NOTES}</think>{closing}" if in_form else f"{NOTES}\n{FACT}"
        return reply if FACT in seen else call("search", query="Halcyon Tern")
    stage = (FACT in seen) + (ANSWER in seen)
    if "tools" not in body:
        return ["To researcher: Find the yard.", "To writer: Say that it was Solheim.", "Forward: writer"][stage]
    first = body["tools"][0]["function"]["name"]
    return [call(first, task="Find the yard."), call("write", task="Say that it was Solheim."), ANSWER][stage]


def test_each_step_keeps_the_answer_and_the_last_two_shrink_the_hand_off(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = type(sys)("migrating")
    monkeypatch.setitem(sys.modules, "migrating", page)
    with StubServer(delegate) as server:
        monkeypatch.setenv("PACTGRAPH_MODEL", f"openai:stub@{server.url}")
        for _, code in blocks(PAGE, "python"):
            exec(compile(code, PAGE.name, "exec"), vars(page))
    steps = page.before, page.compressed, page.moved
    assert [(step.run.answer, step.ledger.usage.calls) for step in steps] == [(ANSWER, 6)] * 3
    assert sum(step.ledger.usage.input_tokens for step in steps) == server.usage["prompt_tokens"]
    for step in steps:
        assert {agent.name for agent in step.ledger.agents} == {"lead", "researcher", "writer"}
        assert {("lead", "researcher"), ("lead", "writer"), ("writer", "lead")} <= edges(step).keys()
        assert UNATTRIBUTED not in {sender for sender, _ in edges(step)}
    before, *after = (edges(step)["researcher", "lead"].read_tokens for step in steps)
    assert before == pytest.approx(2 * tokens(NOTES), rel=0.1)
    assert all(30 < read < 100 for read in after)


def test_the_changed_lines_shown_are_the_lines_that_run():
    code = "".join(code for _, code in blocks(PAGE, "python")).replace("app: Runnable[Any, Any] =", "app =")
    shown = [line[1:] for _, diff in blocks(PAGE, "diff") for line in diff.splitlines()]
    assert len(shown) == 4
    assert set(shown) <= set(code.splitlines())


@pytest.mark.skipif(not RECORDINGS.is_dir(), reason="needs recorded runs in ../shared/data/trajectories")
def test_the_benchmark_saves_only_where_the_hand_off_was_long():
    benchmark = runpy.run_path(str(ROOT / "benchmarks" / "migration.py"))
    recordings = [benchmark["Recording"].load(min(RECORDINGS.glob("*.traj.json.gz")))]

    def figures(step, worker):
        ledger = benchmark["measure"](step, recordings, worker)
        return ledger.usage.total_tokens, benchmark["hand_off"](ledger)

    total, edge = figures("unchanged", "long")
    assert edge == pytest.approx(2 * tokens("".join(recordings[0].results)), rel=0.1)
    for step in ("as_tool", "supervisor"):
        total_after, edge_after = figures(step, "long")
        assert (total_after < total, 0 < edge_after < edge / 10) == (True, True)
    assert figures("as_tool", "short") > figures("unchanged", "short")
