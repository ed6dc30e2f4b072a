"""What `pauses.py` needs of LangGraph, apart from any team."""

from functools import partial
from typing import TypedDict

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from pactgraph import PactError
from pactgraph._langgraph import pauses
from pactgraph.base.effects import EffectsRunnable

THREAD = {"configurable": {"thread_id": "1"}}


class Found(TypedDict):
    found: list


def node(state, config):
    def task(n, config):
        journal.add("answer", f"{n}: {interrupt(n)}")
        yield from journal.save()

    journal = pauses.TurnJournal(config)
    yield from journal.open()
    journal.add("run", True)
    yield from journal.step(0, partial(pauses.run_tasks, 2, task, config))
    return {"found": [len(journal.restored["run"]), *journal.restored["answer"]]}


@pytest.fixture
def graph():
    return StateGraph(Found).add_node("n", EffectsRunnable("n", node)).add_edge(START, "n").compile(InMemorySaver())


def test_tasks_pause_apart_and_the_journal_outlives_each_pause(ask, graph):
    ids = {asked.value: asked.id for asked in ask(graph, {"found": []}, THREAD)["__interrupt__"]}
    assert [asked.id for asked in ask(graph, Command(resume={ids[1]: "b"}), THREAD)["__interrupt__"]] == [ids[0]]
    assert ask(graph, Command(resume="a"), THREAD) == {"found": [2, "1: b"]}


def test_a_journal_of_a_later_version_is_refused(graph, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(pauses, "VERSION", pauses.VERSION + 1)
        graph.invoke({"found": []}, THREAD)
    with pytest.raises(PactError, match="paused turn"):
        graph.invoke(None, THREAD)
