import operator
from typing import Annotated

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.graph import START

from pactgraph import Agent, PactGraph, ScriptedModel, TeamState

THREAD = {"configurable": {"thread_id": "nul"}}


class Notes(TeamState, total=False):
    note: str
    log: Annotated[str, operator.add]


def assert_nul_is_kept(saver):
    graph = PactGraph(Notes, model=ScriptedModel("Final Answer: c\0d"), protocol="conclusion")
    team = graph.add_node("a", Agent("a")).add_edge(START, "a").compile(saver)
    team.invoke({"question": "plain", "note": "plain", "log": "\0"}, THREAD)
    team.invoke({"question": "a\0b", "note": "\0", "log": "e"}, THREAD)
    state = team.get_state(THREAD).values
    assert [state[key] for key in ("question", "answer", "note", "log")] == ["a\0b", "c\0d", "\0", "\0e"]


def test_no_checkpoint_holds_a_bare_text_with_nul():
    assert_nul_is_kept(saver := InMemorySaver())
    values = [value for saved in saver.list(THREAD) for value in saved.checkpoint["channel_values"].values()]
    texts = [value for value in values if isinstance(value, str)]
    assert "plain" in texts
    assert "\0" not in "".join(texts)


@pytest.mark.slow
def test_postgres_stores_nul(postgres):
    with PostgresSaver.from_conn_string(postgres) as saver:
        saver.setup()
        assert_nul_is_kept(saver)
