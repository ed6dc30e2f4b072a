"""A tool that calls `interrupt()`: each answer reaches its own call, and nothing is done or paid for twice."""

import asyncio
import json
import operator
import os
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import payments
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import task
from langgraph.graph import START
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Command, interrupt
from members import KINDS, every_kind, member, results, several
from scripts import assert_adds_up, calls, pact, text_of

from pactgraph import Agent, Edit, PactGraph, ScriptedModel, TaskUpdate, TeamState, as_tool, pipeline

THREAD = {"configurable": {"thread_id": "1"}}
PLACES = ["alone", "nested", "as_tool", "parallel"]


class Desk:
    """A clerk who makes one free payment, and then each round's in one reply. Scripts fail on a call too many."""

    def __init__(self, kind, *rounds, place="alone", **options):
        self.paid, self.models, self.saver = [], [], InMemorySaver()

        def pay(account: str) -> str:
            """Pay an account."""
            answer = "yes" if account == "free" else interrupt(account)
            self.paid += [account] if answer == "yes" else []
            return f"{account}: {answer}"

        def clerk(name, rounds):
            replies = [several("pay", "account", *each) if each else RuntimeError("down") for each in rounds]
            return member(kind, self.model([*replies, pact(answer="done")]), [pay], name)

        first = clerk("a", [["free"], *rounds] if place != "parallel" else [["free"], rounds[0][::2]])
        if place == "nested":
            first = pipeline([first], name="squad")
        elif place == "as_tool":
            first = member(kind, self.model([calls("a", task="Pay."), pact(answer="done")]), [as_tool(first)], "lead")
        graph = PactGraph(**options).add_node("first", first).add_edge(START, "first")
        if place == "parallel":
            graph.add_node("second", clerk("b", [rounds[0][1::2], *rounds[1:]])).add_edge(START, "second")
        self.team = graph.compile(self.saver)

    def model(self, script):
        self.models.append(ScriptedModel(script))
        return self.models[-1]

    def answer(self, ask, **answers):
        ids = {asked.value: asked.id for asked in self.team.get_state(THREAD).interrupts}
        return ask(self.team, Command(resume={ids[account]: answer for account, answer in answers.items()}), THREAD)

    def assert_ledger_has_each_call_once(self, out):
        requests, ledger = [request for model in self.models for request in model.requests], out["channel"].ledger
        assert ledger.usage.calls == len(requests)
        assert ledger.usage.input_tokens == sum(len(text_of(request).split()) for request in requests)
        assert_adds_up(ledger)


def waiting(out):
    return sorted(asked.value for asked in out.get("__interrupt__", ()))


def sync(team, given, config):
    return team.invoke(given, config)


def in_a_loop(team, given, config):
    return asyncio.run(team.ainvoke(given, config))


@every_kind
@pytest.mark.parametrize("place", PLACES)
def test_each_answer_reaches_its_own_call(ask, kind, place):
    desk = Desk(kind, ["large", "small"], ["last"], place=place)
    assert waiting(ask(desk.team, "q", THREAD)) == ["large", "small"]
    assert waiting(desk.answer(ask, large="yes")) == ["small"]
    assert waiting(desk.answer(ask, small="no")) == ["last"]
    out = desk.answer(ask, last="yes")
    assert (out["answer"], desk.paid) == ("done", ["free", "large", "last"])
    if place != "parallel":
        assert results(desk.models[0].requests[-1]) == ["free: yes", "large: yes", "small: no", "last: yes"]
    desk.assert_ledger_has_each_call_once(out)


@settings(max_examples=25)
@given(st.sampled_from(KINDS), st.sampled_from(PLACES), st.sampled_from([sync, in_a_loop]), st.data())
def test_any_order_and_grouping_of_answers_runs_exactly_the_approved_calls(kind, place, ask, data):
    accounts = [f"n{n}" for n in range(data.draw(st.integers(2, 4)))]
    desk, approved, answered = Desk(kind, accounts, ["m0", "m1"], place=place), ["free"], []
    out = ask(desk.team, {"question": "q"}, THREAD)
    while pending := waiting(out):
        group = data.draw(st.lists(st.sampled_from(pending), min_size=1, unique=True))
        answers = {account: data.draw(st.sampled_from(["yes", "no"])) for account in group}
        if len(pending) == 1 and data.draw(st.booleans()):
            out = ask(desk.team, Command(resume=answers[pending[0]]), THREAD)
        else:
            out = desk.answer(ask, **answers)
        answered += group
        approved += [account for account in group if answers[account] == "yes"]
        assert sorted(desk.paid) == sorted(approved)
    assert sorted(answered) == ["m0", "m1", *accounts]
    desk.assert_ledger_has_each_call_once(out)


@every_kind
@pytest.mark.parametrize("place", ["alone", "nested"])
def test_an_answer_without_an_id_is_used_once(ask, kind, place):
    desk = Desk(kind, ["one"], ["two"], place=place)
    ask(desk.team, "q", THREAD)
    assert waiting(ask(desk.team, Command(resume="yes"), THREAD)) == ["two"]
    assert waiting(ask(desk.team, None, THREAD)) == ["two"]
    assert desk.paid == ["free", "one"]


@every_kind
@pytest.mark.parametrize("again", [None, Command(resume="yes")])
def test_a_failure_after_an_approval_repeats_nothing_and_approves_nothing(ask, kind, again):
    desk = Desk(kind, ["one"], None, ["two"])
    ask(desk.team, "q", THREAD)
    with pytest.raises(Exception, match="down"):
        ask(desk.team, Command(resume="yes"), THREAD)
    assert waiting(ask(desk.team, again, THREAD)) == ["two"]
    out = desk.answer(ask, two="no")
    assert (desk.paid, out["channel"].ledger.usage.calls) == (["free", "one"], 4)


@every_kind
def test_calls_before_a_pause_count_against_the_budget(kind):
    def confirm() -> str:
        """Confirm."""
        return interrupt("Sure?")

    costly = calls("confirm")
    costly.usage_metadata = {"input_tokens": 990, "output_tokens": 5, "total_tokens": 995}
    team = pipeline([member(kind, ScriptedModel([costly]), [confirm])], budget=1000, checkpointer=InMemorySaver())
    team.invoke({"question": "q"}, THREAD)
    out = team.invoke(Command(resume="yes"), THREAD)
    assert (out["stop"], out["channel"].ledger.usage.total_tokens) == ("budget", 995)


class Shop(TeamState, total=False):
    basket: Annotated[list[str], operator.add]


@every_kind
def test_what_tools_wrote_and_spent_before_a_pause_is_kept_once(ask, kind):
    inner = ScriptedModel("a digest")

    def add(runtime: ToolRuntime) -> Command:
        """Add an item."""
        said = ToolMessage(inner.invoke("one two").text, tool_call_id=runtime.tool_call_id)
        return Command(update={"basket": ["tea"], "messages": [said]})

    @tool(response_format="content_and_artifact")
    def write():
        """Write the notes."""
        return "Written.", TaskUpdate(edits=[Edit(path="notes.txt", new="tea")])

    def confirm() -> str:
        """Ask twice."""
        return interrupt("Sure?") + interrupt("Really?")

    model = ScriptedModel([calls("add"), calls("write"), calls("confirm"), pact(state="a digest")])
    team = PactGraph(Shop).add_node(member(kind, model, [add, write, confirm])).add_edge(START, "a")
    team = team.compile(InMemorySaver())
    out = ask(team, "q", THREAD)
    for answer in "AB":
        out = ask(team, Command(resume={out["__interrupt__"][0].id: answer}), THREAD)
    (message,) = out["channel"].messages
    assert results(model.requests[-1]) == ["a digest", "Written.", "AB"]
    assert (out["basket"], len(message.update.edits), message.grounded) == (["tea"], 1, True)
    assert [(agent.name, agent.calls) for agent in out["channel"].ledger.agents] == [("a", 4), ("add", 1)]


def test_a_task_inside_a_tool_belongs_to_its_call():
    quoted = []

    @task
    def quote(account):
        quoted.append(account)
        return account

    def pay(account: str) -> str:
        return quote(account).result() + interrupt(account)

    model = ScriptedModel([several("pay", "account", "x", "y"), pact()])
    team = pipeline([Agent("a", tools=[pay])], model=model, checkpointer=InMemorySaver())
    out = team.invoke({"question": "q"}, THREAD)
    while waiting(out):
        out = team.invoke(Command(resume={out["__interrupt__"][0].id: "!"}), THREAD)
    assert (results(model.requests[-1]), sorted(quoted)) == (["x!", "y!"], ["x", "y"])


def test_a_pause_in_a_repair_does_not_repeat_the_first_pass():
    def confirm() -> str:
        """Confirm."""
        return interrupt("Sure?")

    model = ScriptedModel(["prose", calls("confirm"), pact("mended")])
    team = pipeline([create_agent(model, [confirm], name="a")], checkpointer=InMemorySaver())
    team.invoke({"question": "q"}, THREAD)
    out = team.invoke(Command(resume="yes"), THREAD)
    assert (out["answer"], out["channel"].ledger.usage.calls) == ("mended", 3)


def stored_bytes(saver):
    return repr((saver.storage, saver.writes, saver.blobs))


def read(page: str) -> str:
    """Read a page."""
    return f"PRIVATE {page} " * 2000


@pytest.mark.parametrize("kind", [*KINDS, "reviewed"])
@pytest.mark.parametrize("ending", [pact(), RuntimeError("down")])
def test_a_turn_that_does_not_pause_stores_nothing_of_its_loop(ask, kind, ending):
    model, saver = ScriptedModel([calls("read", page="x"), ending]), InMemorySaver()
    reviewed = Agent("a", model=model, tools=[read], middleware=[HumanInTheLoopMiddleware({"other": True})])
    team = pipeline([reviewed if kind == "reviewed" else member(kind, model, [read])], checkpointer=saver)
    try:
        ask(team, "q", THREAD)
    except Exception as error:
        assert "down" in str(error)
    assert len(model.requests) == 2
    assert "PRIVATE" not in stored_bytes(saver)
    assert {saved.config["configurable"]["checkpoint_ns"] for saved in saver.list(None)} == {""}


def test_storage_grows_in_step_with_the_pauses():
    def checked(page: str) -> str:
        """Read a page."""
        return interrupt(page) and read(page)

    def size(pauses):
        model = ScriptedModel([*(several("checked", "page", f"p{n}") for n in range(pauses)), pact()])
        team = pipeline([member("plain", model, [checked])], checkpointer=(saver := InMemorySaver()))
        out = team.invoke({"question": "q"}, THREAD)
        while waiting(out):
            out = team.invoke(Command(resume="yes"), THREAD)
        return len(stored_bytes(saver))

    assert size(8) < 4.5 * size(2)


@pytest.mark.slow
def test_each_reply_on_the_command_line_goes_with_its_question(tmp_path):
    def run(*args):
        command = ["run", f"{payments.__file__}:team", *args, "--checkpoint=runs.db", "--thread=t", "--json"]
        path = os.pathsep.join([str(Path(payments.__file__).parent), *sys.path])
        done = subprocess.run(
            [sys.executable, "-m", "pactgraph", *command],
            cwd=tmp_path,
            env={**os.environ, "PYTHONPATH": path},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        return json.loads(done.stdout), done.stderr

    _, told = run("Pay.")
    assert told.index("Pay large?") < told.index("Pay small?")
    assert told.count("--reply 'YOUR REPLY'") == 2
    _, told = run("--reply", "no")
    assert ("Pay small?" in told, "Pay large?" in told.rpartition("Replying")[2].partition("\n")[2]) == (True, False)
    result, _ = run("--reply", "yes")
    assert (result["answer"], result["usage"]["calls"]) == ("done", 3)
    assert (tmp_path / "log.txt").read_text().split() == ["model", "free", "model", "small", "model"]
