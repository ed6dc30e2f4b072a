"""A user's template, written with `TeamRules` on the public API."""

import sys

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START
from scripts import senders

from pactgraph import Agent, InputError, PactGraph, ScriptedModel, TeamRules, preset
from pactgraph.evaluation.fingerprint import digest


def agree(channel):
    return len(channel.answers) == 2 and len(set(channel.answers.values())) == 1


def ring(script, checkpointer=None, turns=9, **rules):
    rules = TeamRules(**{"may_answer": lambda *_: "must", "stop_when": agree, **rules})
    graph = PactGraph(model=ScriptedModel(script), protocol="conclusion", turns=turns, rules=rules)
    graph.add_sequence([Agent("a"), Agent("b")]).add_edge(START, "a").add_edge("b", "a")
    return graph.compile(checkpointer)


def test_the_stop_rule_ends_a_loop_and_starts_afresh_with_each_question(ask):
    team = ring({"a": ["Final Answer: 1", *["Final Answer: 2"] * 2], "b": "Final Answer: 2"}, InMemorySaver())
    thread = {"configurable": {"thread_id": "1"}}
    out = ask(team, "One?", thread)
    assert (out["answer"], out["stop"], senders(out)) == ("2", "answered", ["a", "b", "a"])
    assert senders(ask(team, "Two?", thread))[3:] == ["user", "a", "b"]


def test_the_turn_limit_holds_and_the_answer_is_still_chosen(ask):
    def every(messages):
        return " ".join(f"{message.sender}={message.answer}" for message in messages)

    out = ask(ring({"a": "Final Answer: 1", "b": "2"}, turns=3, choose_answer=every))
    assert (out["answer"], out["stop"]) == ("a=1 b=2 a=1", "turn_limit")


def test_a_closing_function_runs_after_the_stop_rule_is_met(ask):
    saved = []
    rules = TeamRules(may_answer=lambda *_: "must", stop_when=lambda channel: bool(channel.answers))
    graph = PactGraph(model=ScriptedModel("Final Answer: 1"), protocol="conclusion", rules=rules)
    graph.add_sequence([Agent("a"), ("save", lambda state: saved.append(state["channel"].answers))])
    ask(graph.add_edge(START, "a").add_edge("save", END).compile())
    assert saved == [{"a": "1"}]


def test_a_rule_that_returns_something_else_is_named():
    with pytest.raises(InputError, match="may_answer must return"):
        ring("x", may_answer=lambda *_: True).invoke({"question": "?"})
    with pytest.raises(InputError, match="choose_answer must return"):
        ring("x", choose_answer=lambda messages: messages[-1]).invoke({"question": "?"})


def test_the_stop_rule_sees_the_answers_that_are_chosen_from_with_or_without_a_label():
    out = ring({"a": "391", "b": "Final Answer: 391"}).invoke({"question": "?"})
    assert (out["stop"], [message.answer for message in out["channel"].conclusions]) == ("answered", ["391", "391"])


def test_an_evals_key_follows_the_rules():
    assert digest(ring("x")) == digest(ring("x")) != digest(ring("x", stop_when=None))


@pytest.mark.parametrize(
    ("source", "cause"),
    [("def shape(agents): ...", "function of .agents, ..settings"), ("def shape(agents, **_): ...", "must return")],
)
def test_a_template_file_that_breaks_the_contract_is_told_how(source, cause, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(InputError, match=cause):
        preset("pact", template=f"{tmp_path}/mine.py:shape")
