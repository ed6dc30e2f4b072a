"""Approvals under middleware, on real checkpointers, after a crash, and from the command line."""

import json
from pathlib import Path

import payments
import pytest
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START
from langgraph.types import Command, interrupt
from members import every_kind, member, results, several
from pydantic import BaseModel, ValidationError
from scripts import calls, pact

from pactgraph import Agent, PactGraph, ScriptedModel, as_tool, pipeline
from pactgraph.cli import main

THREAD = {"configurable": {"thread_id": "1"}}


class Killed(BaseException):
    """Nothing handles it, as nothing would a kill."""


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    def pay(account: str) -> str:
        """Pay an account."""
        answer = interrupt(account)
        paid.extend([account] * (answer == "yes"))
        return answer

    return pay


def ids(out):
    return {asked.value: asked.id for asked in out["__interrupt__"]}


@pytest.mark.parametrize("place", ["parallel", "nested", "as_tool"])
def test_each_review_of_the_middleware_reaches_its_own_agent(ask, place, paid):
    def pay(account: str) -> str:
        """Pay an account."""
        paid.append(account)
        return account

    def clerk(name):
        model = ScriptedModel([several("pay", "account", f"{name}1", f"{name}2", ids=["x", "x"]), pact(answer="done")])
        return Agent(name, model=model, tools=[pay], middleware=[HumanInTheLoopMiddleware({"pay": True})])

    members = [pipeline([clerk(name)], name=name) if place == "nested" else clerk(name) for name in "ab"]
    if place == "as_tool":
        both = calls("a", task="Pay.")
        both.tool_calls += calls("b", task="Pay.").tool_calls
        members = [Agent("lead", model=ScriptedModel([both, pact()]), tools=list(map(as_tool, members)))]
    graph = PactGraph()
    for n, each in enumerate(members):
        graph.add_node(f"n{n}", each).add_edge(START, f"n{n}")
    team = graph.compile(InMemorySaver())
    out = ask(team, "q", THREAD)
    for first, decisions in ("b1", ["reject", "approve"]), ("a1", ["approve", "reject"]):
        waiting = {each.value["action_requests"][0]["args"]["account"]: each.id for each in out["__interrupt__"]}
        out = ask(team, Command(resume={waiting[first]: {"decisions": [{"type": d} for d in decisions]}}), THREAD)
    assert (paid, "__interrupt__" in out) == (["b2", "a1"], False)
    assert out["channel"].ledger.usage.calls == (6 if place == "as_tool" else 4)


@every_kind
def test_one_agent_called_twice_in_a_reply_keeps_its_answers_apart(ask, kind, pay, paid):
    def clerk(messages):
        account = "large" if "large" in messages[-1].text else "small"
        return pact(results(messages)[0]) if results(messages) else calls("pay", account=account)

    inner, model = ScriptedModel(clerk), ScriptedModel([several("a", "task", "large", "small"), pact()])
    team = pipeline([member(kind, model, [as_tool(member(kind, inner, [pay]))], "lead")], checkpointer=InMemorySaver())
    asked = ids(ask(team, "q", THREAD))
    ask(team, Command(resume={asked["small"]: "yes"}), THREAD)
    ask(team, Command(resume={asked["large"]: "no"}), THREAD)
    assert (paid, len(inner.requests)) == (["small"], 4)
    assert ["Result: yes" in result for result in results(model.requests[-1])] == [False, True]


@every_kind
def test_an_answer_that_is_ambiguous_or_sent_again_approves_nothing(ask, kind, pay, paid):
    model = ScriptedModel([several("pay", "account", "x", "y"), several("pay", "account", "z", ids=["x"])])
    team = pipeline([member(kind, model, [pay])], checkpointer=InMemorySaver())
    asked = ids(ask(team, "q", THREAD))
    with pytest.raises(RuntimeError, match="interrupt id"):
        ask(team, Command(resume="yes"), THREAD)
    for _ in range(2):
        assert list(ids(ask(team, Command(resume={asked["x"]: "yes", asked["y"]: "no"}), THREAD))) == ["z"]
    assert paid == ["x"]


@every_kind
def test_a_call_that_was_answered_in_the_wrong_form_can_be_answered_again(ask, kind):
    class Verdict(BaseModel):
        approved: bool

    def confirm() -> str:
        """Confirm."""
        return repr(interrupt("Sure?", response_schema=Verdict))

    model = ScriptedModel([calls("confirm"), pact()])
    team = pipeline([member(kind, model, [confirm])], checkpointer=InMemorySaver())
    ask(team, "q", THREAD)
    with pytest.raises(ValidationError):
        ask(team, Command(resume="yes"), THREAD)
    ask(team, Command(resume={"approved": True}), THREAD)
    assert results(model.requests[-1]) == ["Verdict(approved=True)"]


@every_kind
@pytest.mark.parametrize("again", [None, Command(resume="yes")])
def test_after_a_crash_an_old_answer_does_not_approve_the_next_call(kind, again, pay, paid):
    deaths = [Killed()]

    def check_and_pay(account: str) -> str:
        """Pay an account."""
        if account == "two" and deaths:
            raise deaths.pop()
        return pay(account)

    model = ScriptedModel([several("check_and_pay", "account", each) for each in ("one", "two")])
    team = pipeline([member(kind, model, [check_and_pay])], checkpointer=InMemorySaver())
    team.invoke({"question": "q"}, THREAD)
    with pytest.raises(Killed):
        team.invoke(Command(resume="yes"), THREAD)
    assert (list(ids(team.invoke(again, THREAD))), paid) == (["two"], ["one"])


@every_kind
def test_a_worker_that_may_fail_can_still_pause(kind, pay, paid):
    worker = member(kind, ScriptedModel([calls("pay", account="x"), RuntimeError("down")]), [pay])
    closer = Agent("b", model=ScriptedModel(pact(answer="done")))
    team = pipeline([worker, closer], keep_going=True, checkpointer=InMemorySaver())
    assert list(ids(team.invoke({"question": "q"}, THREAD))) == ["x"]
    out = team.invoke(Command(resume="yes"), THREAD)
    assert (paid, len(out["channel"].failures), out["channel"].ledger.usage.calls) == (["x"], 1, 2)


@every_kind
@pytest.mark.parametrize("database", ["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def test_a_new_team_on_a_new_connection_goes_on(kind, database, pay, paid, tmp_path, request):
    saver, where = SqliteSaver, str(tmp_path / "runs.db")
    if database == "postgres":
        saver, where = PostgresSaver, request.getfixturevalue("postgres")

    def run(given, *script):
        with saver.from_conn_string(where) as checkpointer:
            checkpointer.setup()
            team = pipeline(
                [member(kind, ScriptedModel(script or RuntimeError("paid twice")), [pay])], checkpointer=checkpointer
            )
            return team.invoke(given, {"configurable": {"thread_id": tmp_path.name}})

    asked = ids(run({"question": "q"}, several("pay", "account", "x", "y")))
    run(Command(resume={asked["y"]: "yes"}))
    run(Command(resume="no"), several("pay", "account", "z"))
    assert list(ids(run(None))) == ["z"]
    out = run(Command(resume="yes"), pact(answer="done"))
    assert (paid, out["answer"], out["channel"].ledger.usage.calls) == (["y", "z"], "done", 3)


def test_replies_on_the_command_line_follow_the_questions_of_parallel_agents(tmp_path, monkeypatch, capsys):
    def run(*args):
        assert main(["run", f"{payments.__file__}:desks", *args, "--checkpoint=runs.db", "--thread=t", "--json"]) == 0
        out, told = capsys.readouterr()
        return json.loads(out), [line[4:-1] for line in told.splitlines() if line.startswith("Pay ")]

    monkeypatch.chdir(tmp_path)
    _, asked = run("Pay.")
    assert sorted(asked) == ["a1", "a2", "b1", "b2"]
    assert run("--reply=no", "--reply=yes")[1] == asked[2:]
    assert run("--reply=yes")[1] == asked[3:]
    assert run("--reply=no")[0]["usage"]["calls"] == 4
    assert Path("log.txt").read_text().split() == asked[1:3]


@every_kind
def test_a_turn_whose_state_was_edited_asks_again(kind, pay, paid):
    model = ScriptedModel([calls("pay", account="x"), calls("pay", account="y")])
    team = pipeline([member(kind, model, [pay])], checkpointer=InMemorySaver())
    team.invoke({"question": "q"}, THREAD)
    team.update_state(THREAD, {"messages": []})
    assert (list(ids(team.invoke(Command(resume="yes"), THREAD))), paid) == (["y"], [])


@every_kind
def test_questions_are_listed_in_the_order_of_the_calls(ask, kind, pay):
    accounts = list("fcadeb")
    team = pipeline([member(kind, ScriptedModel([several("pay", "account", *accounts)]), [pay])])
    team.checkpointer = InMemorySaver()
    asked = ids(ask(team, "q", THREAD))
    assert list(asked) == accounts
    ask(team, Command(resume={asked["f"]: "no"}), THREAD)
    assert [each.value for each in team.get_state(THREAD).interrupts] == accounts[1:]
