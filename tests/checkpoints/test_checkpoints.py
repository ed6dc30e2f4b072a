import asyncio
import logging
import sqlite3
import time
import warnings

import pytest
from langchain.agents.middleware import ModelCallLimitMiddleware
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, Send, interrupt
from scripts import agents, pact, seen_by, senders, text_of

from pactgraph import (
    Agent,
    Edit,
    InputError,
    PactGraph,
    PactMessage,
    ScriptedModel,
    TaskUpdate,
    debate,
    dialogue,
    pipeline,
)
from pactgraph.channel import Turn

THREAD = {"configurable": {"thread_id": "t"}}


def editing_team(checkpointer):
    def edit(payload):
        old, new = payload
        return PactMessage(result=new, update=TaskUpdate(edits=[Edit(path="f", old=old, new=new, original="x\ny\n")]))

    def then(state):
        return edit(("x1", "x3"))

    model = ScriptedModel(pact(answer="42"))
    graph = (
        PactGraph(model=model).add_node(edit).add_node(then).add_node(debate(agents("z", "m"), model=model, turns=2))
    )
    graph.add_conditional_edges(START, lambda state: [Send("edit", p) for p in (["x", "x1"], ["x", "x2"], ["y", "y1"])])
    graph.add_node(Agent("a")).add_edge("edit", "then").add_edge("then", "debate").add_edge("then", "a")
    return graph.compile(checkpointer)


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("strict", [False, True])
def test_a_run_reloaded_from_sqlite_equals_the_live_one(tmp_path, caplog, strict, durability):
    def saver():
        serde = JsonPlusSerializer(allowed_msgpack_modules=None) if strict else None
        return SqliteSaver(sqlite3.connect(tmp_path / "db", check_same_thread=False), serde=serde)

    live = editing_team(saver()).invoke({"question": "q"}, THREAD, durability=durability)
    with caplog.at_level(logging.WARNING):
        loaded = editing_team(saver()).get_state(THREAD).values
    assert loaded == live
    assert (loaded["channel"].messages, loaded["channel"].ledger) == (live["channel"].messages, live["channel"].ledger)
    assert (live["channel"].task.files["f"].text, len(live["channel"].task.conflicts)) == ("x3\ny1\n", 1)
    assert not caplog.records


@pytest.mark.parametrize("strict", [False, True])
def test_a_snapshot_reloads_as_a_channel(strict):
    serde = JsonPlusSerializer(allowed_msgpack_modules=None) if strict else None
    team = dialogue(agents("a", "b"), model=ScriptedModel(pact()), checkpointer=InMemorySaver(serde=serde))
    team = team.copy({"channels": {**team.channels, "channel": team.channels["channel"].copy()}})
    team.channels["channel"].snapshot_frequency = 2
    live = team.invoke({"question": "q"}, THREAD)
    assert team.get_state(THREAD).values == live


@pytest.mark.parametrize("history", ["all", "last"])
def test_a_follow_up_starts_limits_and_answer_afresh(ask, history):
    model = ScriptedModel([pact(), pact(answer="Oslo"), pact(), pact("no idea")])
    team = dialogue(agents("a", "b"), model=model, turns=2, history=history, budget=400, checkpointer=InMemorySaver())
    assert ask(team, "Capital?", THREAD)["answer"] == "Oslo"
    out = ask(team, "And its size?", THREAD)
    assert (senders(out), out["answer"], out["stop"]) == (["a", "b", "user", "a", "b"], "no idea", "turn_limit")
    prompt = text_of(model.requests[2])
    assert prompt.index("Capital?") < prompt.rindex("Oslo") < prompt.index("And its size?")
    assert all(edge.sender != "user" for edge in out["channel"].ledger.edges)


def test_an_interrupt_resumes_without_paying_twice(ask):
    def approve(state):
        return PactMessage(result=interrupt("Go on?"))

    model = ScriptedModel([pact(), pact(answer="done")])
    team = pipeline([Agent("a"), approve, Agent("b")], model=model, checkpointer=InMemorySaver())
    paused = ask(team, "q", THREAD)
    assert (paused["__interrupt__"][0].value, paused["stop"]) == ("Go on?", None)
    out = ask(team, Command(resume="approved"), THREAD)
    assert (senders(out), out["answer"], len(model.requests)) == (["a", "approve", "b"], "done", 2)
    assert "approved" in seen_by(model, "b")


def test_a_failed_run_resumes_from_its_last_turn(ask):
    model = ScriptedModel({"a": [pact(answer="1")], "b": [RuntimeError("down"), pact(answer="1")]})
    team = pipeline(agents("a", "b"), model=model, checkpointer=InMemorySaver())
    with pytest.raises(RuntimeError, match="down"):
        ask(team, "q", THREAD)
    assert senders(ask(team, None, THREAD)) == ["a", "b"]


def test_a_checkpoint_from_a_newer_format_is_refused():
    saver = InMemorySaver()
    team = pipeline(agents("a"), model=ScriptedModel(pact()), checkpointer=saver)
    team.invoke({"question": "q"}, THREAD)
    team.update_state(THREAD, {"channel": {**Turn(number=9, sender="a").as_write(), "version": 3}})
    stored = len(list(saver.list(THREAD)))
    with pytest.raises(InputError, match="format version 3"):
        team.invoke({"question": "again"}, THREAD)
    assert len(list(saver.list(THREAD))) == stored


@pytest.mark.parametrize("note", ["text", PactMessage(result="text")])
def test_writing_the_channel_from_outside_is_refused_and_harms_nothing(note):
    graph = PactGraph(model=ScriptedModel(pact())).add_sequence(agents("a", "b")).add_edge(START, "a")
    team = graph.compile(InMemorySaver(), interrupt_before=["b"])
    team.invoke({"question": "q"}, THREAD)
    with pytest.raises(InputError, match="from outside"):
        team.update_state(THREAD, {"channel": note})
    with pytest.raises(InputError, match="from outside"):
        team.invoke(Command(update={"channel": note}), THREAD)
    assert senders(team.invoke(None, THREAD)) == ["a", "b"]


class SlowSaver(InMemorySaver):
    stored = 0

    def put_writes(self, config, writes, *args):
        time.sleep(0.02)
        super().put_writes(config, writes, *args)
        self.stored += any(key == "channel" for key, _ in writes)

    async def aput_writes(self, config, writes, task_id, task_path=""):
        await asyncio.to_thread(self.put_writes, config, writes, task_id, task_path)


@pytest.mark.parametrize(("options", "expected"), [({}, [1, 2, 3]), ({"durability": "exit"}, [0, 0, 0])])
def test_by_default_a_turn_is_stored_before_the_next_starts(ask, options, expected):
    saver, seen = SlowSaver(), []
    model = ScriptedModel(lambda messages: seen.append(saver.stored) or pact())
    ask(pipeline(agents("a", "b", "c"), model=model, checkpointer=saver), "q", THREAD, **options)
    assert seen == expected


def test_members_without_checkpoints_of_their_own_run_in_a_checkpointed_team(ask):
    model = ScriptedModel(pact(answer="42"))
    plain = StateGraph(MessagesState).add_node("n", lambda state: {}).add_edge(START, "n").compile(checkpointer=False)

    def helper(state):
        return str(len(plain.invoke({"messages": ["hi"]})["messages"]))

    members = [Agent("a", middleware=[ModelCallLimitMiddleware(run_limit=5)]), helper]
    team = pipeline([*members, pipeline(agents("x"), checkpointer=False)], model=model, checkpointer=InMemorySaver())
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert ask(team, "q", THREAD)["answer"] == "42"
        team = pipeline(
            [members[0], pipeline(agents("x"), checkpointer=False)], model=model, checkpointer=InMemorySaver()
        )
        assert ask(team, "q", THREAD, durability="sync")["answer"] == "42"


def test_a_nested_team_stores_each_turn_before_the_next_too(ask):
    saver, seen = SlowSaver(), []
    model = ScriptedModel(lambda messages: seen.append(saver.stored) or pact())
    ask(pipeline([pipeline(agents("a", "b", "c"))], model=model, checkpointer=saver), "q", THREAD)
    assert seen == [2, 3, 4]
