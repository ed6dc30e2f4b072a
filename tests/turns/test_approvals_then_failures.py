"""A question that was answered is not put again because the run then broke off."""

from pathlib import Path

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt
from members import every_kind, member, several
from pydantic import ValidationError
from scripts import calls, pact

from pactgraph import Agent, ModelError, ScriptedModel, pipeline
from pactgraph.cli import main

THREAD = {"configurable": {"thread_id": "1"}}
TEAM = """
from pathlib import Path
from members import results
from payments import pay
from scripts import calls, pact
from pactgraph import Agent, ModelError, ScriptedModel, pipeline

def clerk(messages):
    if results(messages) and Path("down").exists():
        raise ModelError("The server is down.")
    return pact(answer="Refunded.") if results(messages) else calls("pay", account="kari")

team = pipeline([Agent("a", tools=[pay])], model=ScriptedModel(clerk))
"""


class Death(BaseException):
    """Nothing handles it, as nothing would a kill."""


def waiting(team):
    return {asked.value: asked.id for asked in team.get_state(THREAD).interrupts}


def pay(account: str) -> str:
    """Pay an account."""
    return interrupt(account)


@every_kind
@pytest.mark.parametrize("how", ["by id", "without an id", "nested"])
def test_a_failed_turn_lists_no_answered_question(ask, kind, how):
    model = ScriptedModel([calls("pay", account="x"), ModelError("down"), pact(answer="done")])
    clerk = member(kind, model, [pay])
    team = pipeline([pipeline([clerk]) if how == "nested" else clerk], checkpointer=InMemorySaver())
    ask(team, "q", THREAD)
    with pytest.raises(ModelError):
        ask(team, Command(resume="yes" if how == "without an id" else {waiting(team)["x"]: "yes"}), THREAD)
    assert (waiting(team), len(team.get_state(THREAD).next)) == ({}, 1)
    assert (ask(team, None, THREAD)["answer"], model.requests[-1][-1].text) == ("done", "yes")


def test_after_a_kill_only_the_unanswered_question_is_listed():
    def pay_and_die(account: str) -> str:
        """Pay an account."""
        interrupt(account)
        raise Death

    model = ScriptedModel(several("pay_and_die", "account", "x", "y"))
    team = pipeline([Agent("a", tools=[pay_and_die])], model=model, checkpointer=InMemorySaver())
    team.invoke({"question": "q"}, THREAD)
    with pytest.raises(Death):
        team.invoke(Command(resume={waiting(team)["x"]: "yes"}), THREAD)
    assert list(waiting(team)) == ["y"]


def test_a_function_keeps_its_answer_and_the_history_keeps_its_question():
    errors = [OSError("down")]

    def approve(state):
        answer = interrupt("Send?")
        if errors:
            raise errors.pop()
        return answer

    team = pipeline([approve], checkpointer=InMemorySaver())
    team.invoke({"question": "q"}, THREAD)
    with pytest.raises(OSError, match="down"):
        team.invoke(Command(resume="yes"), THREAD)
    assert (waiting(team), team.invoke(None, THREAD)["answer"]) == ({}, "yes")
    team.invoke({"question": "again"}, THREAD)
    team.invoke(Command(resume="no"), THREAD)
    assert [asked.value for state in team.get_state_history(THREAD) for asked in state.interrupts] == ["Send?"]


def test_an_answer_in_the_wrong_form_leaves_its_question_listed():
    def confirm() -> str:
        """Confirm."""
        return str(interrupt("How many?", response_schema=int))

    team = pipeline([Agent("a", tools=[confirm])], model=ScriptedModel(calls("confirm")), checkpointer=InMemorySaver())
    team.invoke({"question": "q"}, THREAD)
    with pytest.raises(ValidationError):
        team.invoke(Command(resume="lots"), THREAD)
    assert list(waiting(team)) == ["How many?"]


@pytest.mark.parametrize("database", ["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def test_the_command_does_not_ask_about_a_payment_that_is_made(database, tmp_path, monkeypatch, capsys, request):
    where = request.getfixturevalue("postgres") if database == "postgres" else "runs.db"

    def run(*args):
        status = main(["run", "refunds.py:team", *args, "--checkpoint", where, "--thread", tmp_path.name])
        return status, "".join(capsys.readouterr())

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.stdin", None)
    monkeypatch.syspath_prepend(tmp_path)
    Path("refunds.py").write_text(TEAM)
    Path("down").touch()
    assert "Pay kari?" in run("Refund Kari.")[1]
    assert run("--reply=yes")[0] == 1
    assert "waits for no reply" in run("--reply=no")[1]
    Path("down").unlink()
    status, shown = run()
    assert (status, "Pay kari?" in shown, "Answer: Refunded." in shown) == (0, False, True)
    assert Path("log.txt").read_text() == "kari\n"
