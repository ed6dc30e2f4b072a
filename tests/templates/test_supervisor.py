import runpy

import pytest
from folders import ROOT
from langgraph.checkpoint.memory import InMemorySaver
from scripts import agents, assert_adds_up, calls, edges, pact, seen_by, senders, text_of

from pactgraph import Agent, InputError, ScriptedModel, pipeline, supervisor
from pactgraph.protocols import PROTOCOLS


@pytest.mark.parametrize("history", ["all", "last", "round", "inbox"])
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_every_combination_runs_and_only_full_forwards_reasoning(ask, protocol, history):
    model = ScriptedModel(
        {
            "lead": ["<think>MARKER-lead</think>To a: TASK-a\nTo b: TASK-b", "Final Answer: 42"],
            "a": "<think>MARKER-a</think>" + pact("public-a"),
            "b": pact("public-b"),
        }
    )
    out = ask(supervisor(agents("lead", "a", "b"), model=model, protocol=protocol, history=history))
    assert (out["answer"], out["stop"], len(model.requests)) == ("42", "answered", 4)
    assert ("TASK-a" in seen_by(model, "a"), "TASK-b" in seen_by(model, "a")) == (True, False)
    assert all(text in seen_by(model, "lead") for text in ("public-a", "public-b"))
    assert ("MARKER-a" in seen_by(model, "lead")) == ("MARKER-lead" in seen_by(model, "a")) == (protocol == "full")
    assert_adds_up(out["channel"].ledger)


def test_workers_run_at_once_and_read_only_their_inbox():
    script = ["- **To A:** first\n  in detail\n- To b: second", "To a: third", "All done."]
    model = ScriptedModel({"lead": script, "a": pact("from-a"), "b": pact("from-b")})
    team = [Agent("lead"), Agent("a", "LONG", description="Knows ships."), Agent("b", "Counts things.")]
    out = supervisor(team, model=model).invoke({"question": "q"})
    assert [(m.turn, m.sender, m.to) for m in out["channel"].messages] == [
        (1, "lead", ("a",)), (1, "lead", ("b",)), (2, "a", ("lead",)), (2, "b", ("lead",)),
        (3, "lead", ("a",)), (4, "a", ("lead",)), (5, "lead", ()),
    ]  # fmt: skip
    assert (out["channel"].messages[0].result, out["answer"]) == ("first\n  in detail", "All done.")
    assert "from-b" not in seen_by(model, "a")
    assert "- a: Knows ships.\n- b: Counts things." in seen_by(model, "lead")
    first, second, third = model.requests_by["lead"]
    assert (second[: len(first)], third[: len(second)]) == (first, second)
    assert second[2].text == "To a: first\n  in detail\nTo b: second"


@pytest.mark.parametrize("protocol", ["pact", "full", "conclusion"])
def test_an_answer_is_forwarded_word_for_word_without_being_rewritten(protocol):
    essay = "A long essay.\n\n" + "More words. " * 200 + "The end."
    reply = "<think>SECRET</think>" + (pact(essay) if protocol == "pact" else essay)
    model = ScriptedModel({"lead": ["To writer: write", "Forward: writer"], "writer": reply})
    out = supervisor(agents("lead", "writer"), model=model, protocol=protocol).invoke({"question": "q"})
    assert out["answer"] == essay
    assert out["channel"].ledger.agents[0].output_tokens == 5


@pytest.mark.parametrize(
    ("mistake", "told"),
    [
        ("To ghost: x\nTo a: y", "no worker named 'ghost'. Your workers are: a"),
        ("Forward: ghost", "no worker named 'ghost'"),
        ("Forward: a", "a has not replied yet"),
    ],
)
@pytest.mark.parametrize("history", ["inbox", "last"])
def test_a_supervisor_is_told_its_mistake_and_tries_again(mistake, told, history):
    model = ScriptedModel({"lead": [mistake, "To a: x", "Forward: a"], "a": [pact("done")]})
    out = supervisor(agents("lead", "a"), model=model, history=history).invoke({"question": "q"})
    assert (senders(out), out["answer"]) == (["lead", "lead", "a", "lead"], "done")
    assert told in text_of(model.requests_by["lead"][1])


@pytest.mark.parametrize("order", ["To ghost: x", "To a: again"])
@pytest.mark.parametrize("turns", [1, 4, 5])
def test_a_supervisor_that_never_answers_ends_at_the_limit(order, turns):
    model = ScriptedModel({"lead": order, "a": pact()})
    out = supervisor(agents("lead", "a"), model=model, turns=turns).invoke({"question": "q"})
    assert (out["stop"], out["answer"], len(model.requests)) == ("turn_limit", "", turns)


@pytest.mark.parametrize("prose", ["To be brief: yes.", "Final Answer: Write this.\nTo Anna: thanks"])
def test_prose_is_not_taken_for_an_order(prose):
    out = supervisor(agents("lead", "a"), model=ScriptedModel([prose])).invoke({"question": "q"})
    assert out["answer"] == prose.removeprefix("Final Answer: ")


def test_functions_and_teams_can_be_workers():
    def count(state):
        """Counts words."""
        return str(len(state["channel"].messages[0].text.split()))

    model = ScriptedModel({"lead": ["To count: a b c\nTo squad: TASK", "Forward: count"], "x": pact(answer="inner")})
    out = supervisor([Agent("lead"), count, pipeline(agents("x"), name="squad")], model=model).invoke({"question": "q"})
    assert out["answer"] == "3"
    assert "- count: Counts words.\n- squad: A team of x." in seen_by(model, "lead")
    assert "TASK" in seen_by(model, "x")
    assert ("squad", "lead") in edges(out)


def test_it_needs_an_agent_to_lead_and_a_worker():
    for team in (agents("alone"), [print, Agent("a")]):
        with pytest.raises(InputError, match="an Agent that leads"):
            supervisor(team)


def test_the_handoffs_example():
    script = {"reception": [calls("hand_to_billing"), pact("Wants a refund.")], "billing": pact(answer="Refunded.")}
    model = ScriptedModel(script)
    team = runpy.run_path(str(ROOT / "graphs/handoffs.py"))["team"]
    team.model = model
    out = team.compile().invoke({"messages": [("user", "I was charged twice.")]})
    assert (senders(out), out["messages"][-1].text) == (["reception", "billing"], "Refunded.")
    assert "Wants a refund." in seen_by(model, "billing")


WORKERS = ("w1", "w2", "research_agent")


def led_by(*lines):
    model = ScriptedModel({"lead": list(lines), **{name: pact(f"from {name}") for name in WORKERS}})
    return supervisor(agents("lead", *WORKERS), model=model).invoke({"question": "q"})


@pytest.mark.parametrize(
    ("order", "workers"),
    [
        ("To w1 and w2", ["w1", "w2"]),
        ("To w1, w2", ["w1", "w2"]),
        ("**To W1, w2, and the research agent**", sorted(WORKERS)),
        ("To all workers", sorted(WORKERS)),
        ("To the w1", ["w1"]),
        ("Delegate to worker w2", ["w2"]),
        ("To research agent", ["research_agent"]),
        ("To ResearchAgent", ["research_agent"]),
    ],
)
def test_an_order_that_is_nearly_right_is_understood(order, workers):
    out = led_by(f"{order}: look\nclosely", "Final Answer: done")
    assert sorted(senders(out)[len(workers) : -1]) == workers
    assert ({m.text for m in out["channel"].messages[: len(workers)]}, out["answer"]) == ({"look\nclosely"}, "done")


@pytest.mark.parametrize("order", ["Forward: w1's answer", "Forward: the latest reply from W1.", "Forward w1’s report"])
def test_a_forward_that_is_nearly_right_is_understood(order):
    assert led_by("To w1: look", order)["answer"] == "from w1"


@pytest.mark.parametrize(
    "order",
    [
        "To w1 and ghost: look",
        "To data analyst: look",
        "I will delegate.\nTo the legal team: look",
        "I will delegate.\nTo w1 (urgently): look",
        "To w1, please look",
        "Forward: the best of them",
        "Forward: w1 and w2",
    ],
)
def test_an_order_that_is_not_understood_is_never_the_answer(order):
    out = led_by(order, "Final Answer: done")
    assert (senders(out), out["channel"].messages[0].malformed, out["answer"]) == (["lead", "lead"], True, "done")


@pytest.mark.parametrize(
    "prose", ["Forward rates rose.", "It is easy.\nTo make tea: boil water.", "To sum up: w1 is right."]
)
def test_prose_that_resembles_an_order_is_the_answer(prose):
    assert led_by(prose)["answer"] == prose


def test_a_reply_to_an_earlier_question_cannot_be_forwarded():
    script = {"lead": ["To a: x", "Forward: a", "Forward: a", "To a: y", "Forward: a"], "a": [pact("old"), pact("new")]}
    team = supervisor(agents("lead", "a"), model=ScriptedModel(script), checkpointer=InMemorySaver())
    thread = {"configurable": {"thread_id": "1"}}
    assert [team.invoke({"question": question}, thread)["answer"] for question in "12"] == ["old", "new"]
