"""Graphs of any shape, with LangGraph's own verbs."""

import operator
from dataclasses import dataclass
from typing import Annotated, Literal, TypedDict

import pytest
from langgraph.graph import END, START, StateGraph
from langgraph.runtime import Runtime
from langgraph.types import Command, Send
from pydantic import BaseModel
from scripts import agents, assert_adds_up, edges, pact, seen_by, senders, text_of

from pactgraph import Agent, Edit, InputError, PactGraph, PactMessage, ScriptedModel, Step, TaskUpdate, debate, pipeline


def graph_of(model, *nodes, **settings):
    graph = PactGraph(model=model, **settings)
    for node in nodes:
        graph.add_node(Agent(node) if isinstance(node, str) else node)
    return graph.add_edge(START, next(iter(graph.nodes)))


def test_a_coder_and_a_test_function_loop_until_the_tests_pass(ask):
    model = ScriptedModel([pact("try 1"), pact("try 2")])

    def tests(state):
        passed = state["channel"].messages[-1].result == "try 2"
        return PactMessage(action="Ran the tests", state="1 passed" if passed else "1 failed", result=str(passed))

    graph = graph_of(model, "coder", tests).add_edge("coder", "tests", protocol="pact")
    graph.add_conditional_edges(
        "tests",
        lambda state: state["channel"].messages[-1].result == "True",
        {True: END, False: "coder"},
        protocol="pact",
    )
    out = ask(graph.compile())
    assert (senders(out), out["answer"], out["stop"]) == (["coder", "tests"] * 2, "True", "answered")
    message = out["channel"].messages[1]
    assert (message.id, message.turn, message.to) == ("2:tests", 2, ("coder",))
    assert "[tests]\nAction: Ran the tests\nState: 1 failed" in text_of(model.requests[1])
    assert (edges(out)["coder", "tests"].messages, edges(out)["coder", "tests"].read_tokens) == (2, 0)


def test_each_reader_gets_its_own_edges_message_and_others_the_default():
    model = ScriptedModel({"a": ["<think>SECRET</think>" + pact("fact")], **dict.fromkeys("bcd", pact())})
    graph = graph_of(model, *"abcd")
    graph.add_edge("a", "b", protocol="full").add_edge("a", "c").add_edge("c", "d")
    out = graph.compile().invoke({"question": "q"})
    assert [(m.protocol, m.to) for m in out["channel"].messages if m.sender == "a"] == [
        ("pact", ("c", "d")),
        ("full", ("b",)),
    ]
    assert ["SECRET" in seen_by(model, name) for name in "bcd"] == [True, False, False]
    assert [seen_by(model, name).count("Result: fact") for name in "bcd"] == [1, 1, 1]
    assert edges(out)["a", "b"].protocol == "full"


@pytest.mark.parametrize(("first", "second"), [("pact", "summary"), ("concise", "full"), ("pact", "pact:result")])
def test_protocols_that_need_two_generations_are_refused(first, second):
    graph = graph_of(ScriptedModel("x"), *"abc", history="last")
    graph.add_edge("a", "b", protocol=first).add_edge("a", "c", protocol=second)
    with pytest.raises(InputError, match="different generations") as error:
        graph.compile()
    assert f"a -> b ({first})" in str(error.value)
    assert f"a -> c ({second})" in str(error.value)


@pytest.mark.parametrize("history", ["all", "last", "inbox"])
def test_command_routes_and_its_target_may_read(ask, history):
    def router(state):
        return Command(goto="b", update=PactMessage(result="over to you"))

    model = ScriptedModel(pact(answer="done"))
    out = ask(graph_of(model, router, "a", "b", history=history).compile())
    assert (senders(out), out["answer"]) == (["router", "b"], "done")
    assert "over to you" in seen_by(model, "b")


def test_command_to_end_still_answers(ask):
    async def finish(state) -> Command[Literal["__end__"]]:
        return Command(goto=END, update={"channel": "early"})

    def finish_sync(state):
        return Command(goto=END, update={"channel": "early"})

    from langchain_core.runnables import RunnableLambda

    out = ask(graph_of(None, RunnableLambda(finish_sync, finish, name="finish")).compile())
    assert (out["answer"], out["stop"]) == ("early", "answered")


@pytest.mark.parametrize("history", ["all", "last"])
def test_send_runs_one_agent_many_times_in_a_step(ask, history):
    def echo(messages):
        return pact("did " + messages[-1].text.partition("Your task: ")[2].splitlines()[0])

    model = ScriptedModel({"lead": pact("go"), "worker": echo, "judge": pact(answer="ok")})
    graph = graph_of(model, "lead", "worker", "judge", history=history).add_edge("worker", "judge")
    payloads = [{"question": "alpha"}, "beta", {"topic": "gamma"}]
    graph.add_conditional_edges(
        "lead",
        lambda state: [*(Send("worker", p) for p in payloads), Send("worker", {**state, "question": "delta"})],
        ["worker"],
    )
    out = ask(graph.compile())
    results = [m.result for m in out["channel"].messages if m.sender == "worker"]
    assert results == ["did alpha", "did beta", "did topic: gamma", "did delta"]
    assert all(result in seen_by(model, "judge") for result in results)
    assert (edges(out)["lead", "worker"].messages, edges(out)["worker", "judge"].messages) == (1, 4)
    assert_adds_up(out["channel"].ledger)


def editor(name, old, new):
    def edit(state):
        edits = [Edit(path="f.py", old=old, new=new, original="x = 1\ny = 2\n")]
        return PactMessage(result="edited", update=TaskUpdate(edits=edits, plan=[Step(id=name, text="Edit")]))

    edit.__name__ = name
    return edit


def test_parallel_writes_merge_and_a_join_runs_once(ask):
    model = ScriptedModel(pact(answer="ok"))
    graph = graph_of(model, editor("a", "1", "10"), editor("b", "2", "20"), "c").add_edge(START, "b")
    out = ask(graph.add_edge(["a", "b"], "c").compile())
    assert (senders(out), out["channel"].task.files["f.py"].text) == (list("abc"), "x = 10\ny = 20\n")
    assert "Edited f.py" in seen_by(model, "c")
    assert "task so far" not in seen_by(model, "c")


def test_under_last_an_agent_reads_a_snapshot_of_the_task():
    model = ScriptedModel(pact())
    graph = graph_of(model, editor("a", "1", "10"), "b", "c", history="last").add_edge("a", "b").add_edge("b", "c")
    graph.compile().invoke({"question": "q"})
    assert "x = 10" in seen_by(model, "c")
    assert "Plan step a (todo): Edit" in seen_by(model, "c")


@pytest.mark.parametrize("joined", [False, True])
def test_a_loop_of_plain_edges_ends_at_the_limit(ask, joined):
    graph = graph_of(ScriptedModel(pact("so far")), "a", "b", turns=5).add_edge("a", "b")
    out = ask(graph.add_edge(["b"] if joined else "b", "a").compile())
    assert (senders(out), out["stop"], out["answer"]) == (list("ababa"), "turn_limit", "so far")


def test_a_loop_of_commands_ends_at_the_default_limit():
    def spin(state):
        return Command(goto="spin", update=PactMessage(result="again"))

    out = graph_of(None, spin).compile().invoke({"question": "q"})
    assert (len(senders(out)), out["stop"]) == (50, "turn_limit")


def test_the_answer_waits_for_the_users_deferred_node(ask):
    graph = graph_of(ScriptedModel({"a": pact(), "z": pact(answer="late")}), "a").add_node(Agent("z"), defer=True)
    app = graph.add_edge("a", "z").compile()
    assert ask(app)["answer"] == "late"
    assert [next(iter(u)) for u in app.stream({"question": "q"}) if "answer" in (u.get("__answer__") or {})] == [
        "__answer__"
    ]


class AsDict(TypedDict):
    notes: Annotated[list[str], operator.add]
    documents: list[int]


class AsModel(BaseModel):
    notes: Annotated[list[str], operator.add] = []
    documents: list[int] = []


@dataclass
class AsDataclass:
    notes: Annotated[list[str], operator.add]
    documents: list[int]


@dataclass
class Context:
    tenant: str


@pytest.mark.parametrize("schema", [AsDict, AsModel, AsDataclass])
def test_the_users_own_keys_and_context_are_kept(ask, schema):
    def note(state: schema, runtime: Runtime[Context]):
        return {"notes": [runtime.context.tenant], "channel": PactMessage(result="noted")}

    graph = graph_of(ScriptedModel(pact(answer="ok")), note, "a", state_schema=schema, context_schema=Context)
    graph.add_conditional_edges("note", lambda state: "a")
    out = ask(graph.compile(), {"question": "q", "notes": ["given"], "documents": [1]}, context=Context("acme"))
    assert (out["notes"], out["documents"], senders(out), out["answer"]) == (
        ["given", "acme"],
        [1],
        ["note", "a"],
        "ok",
    )


@pytest.mark.parametrize(
    ("output", "cause"), [({"channel": [1]}, "Put one PactMessage"), (PactMessage(result=object()), "not text, JSON")]
)
def test_a_function_that_returns_something_else_is_told(output, cause):
    graph = PactGraph().add_node("f", lambda state: output).add_edge(START, "f")
    with pytest.raises(InputError, match=cause):
        graph.compile().invoke({"question": "q"})


def test_a_function_may_return_the_state_it_was_given():
    graph = graph_of(ScriptedModel(pact(answer="ok")), "a").add_node("same", lambda state: state).add_edge("a", "same")
    assert senders(graph.compile().invoke({"question": "q"})) == ["a"]


def test_a_team_is_one_agent_of_another(ask):
    script = {
        "lead": pact("BRIEF"),
        "x": pact("INNER-x"),
        "y": pact("INNER-y", answer="sub"),
        "end": pact(answer="top"),
    }
    model = ScriptedModel(script)
    inner = pipeline([Agent("x"), editor("e", "1", "10"), Agent("y")], model=model, name="squad")
    out = ask(pipeline([Agent("lead"), editor("d", "2", "20"), inner, Agent("end")], model=model))
    assert (senders(out), out["answer"]) == (["lead", "d", "squad", "end"], "top")
    assert out["channel"].messages[2].result == "sub"
    assert seen_by(model, "y").count("BRIEF") == 1
    assert "INNER" not in seen_by(model, "end")
    assert out["channel"].task.files["f.py"].text == "x = 10\ny = 20\n"
    assert not out["channel"].task.conflicts
    assert {("lead", "squad/x"), ("squad/x", "squad/y"), ("squad", "end")} <= set(edges(out))
    assert out["channel"].ledger.usage.calls == len(model.requests) == 4
    assert_adds_up(out["channel"].ledger)


def test_teams_nest_deeply_and_run_in_parallel(ask):
    model = ScriptedModel(pact(answer="42"))
    core = pipeline(agents("x"), model=model, name="core")
    teams = [pipeline([Agent("m"), core], model=model, name=name) for name in ("red", "blue")]
    out = ask(debate(teams, turns=2))
    assert (senders(out), out["answer"]) == (["blue", "red"] * 2, "42")
    assert {("blue", "red/core/x"), ("red/m", "red/core/x")} <= set(edges(out))
    assert out["channel"].ledger.usage.calls == len(model.requests) == 8
    assert edges(out)["red/m", "red/core/x"].messages == 2
    assert_adds_up(out["channel"].ledger)


def test_a_team_is_a_node_of_a_plain_langgraph_graph(ask):
    class Outer(TypedDict):
        question: str
        answer: str

    outer = StateGraph(Outer).add_node("team", pipeline(agents("a"), model=ScriptedModel(pact(answer="42"))))
    assert ask(outer.add_edge(START, "team").compile())["answer"] == "42"


def test_the_diagram_shows_the_edges():
    diagram = pipeline(agents("a", "b"), model=ScriptedModel("x")).get_graph().draw_mermaid()
    assert "a --> b;" in diagram


def test_a_graph_without_a_start_or_with_a_missing_node_is_refused():
    with pytest.raises(InputError, match="no edge from START"):
        PactGraph().add_node(Agent("a")).compile()
    with pytest.raises(InputError, match="unknown node `ghost`"):
        graph_of(ScriptedModel("x"), "a").add_edge("a", "ghost").compile()


def test_a_nested_team_without_a_model_uses_the_outer_one():
    deep = pipeline([Agent("x"), pipeline(agents("y"), name="core")], name="squad")
    model = ScriptedModel(pact(answer="42"))
    pipeline([deep, Agent("z")], model=model).invoke({"question": "q"})
    assert list(model.requests_by) == ["x", "y", "z"]


@pytest.mark.parametrize("schema", [None, AsModel])
def test_a_function_sees_its_own_edges_message(schema):
    def relay(state):
        return (state.channel if schema else state["channel"]).messages[-1].text

    model = ScriptedModel({"a": "<think>SECRET</think>" + pact("fact"), "b": pact(), "c": pact()})
    graph = graph_of(model, "a", "b", relay, "c", history="last", state_schema=schema)
    graph.add_edge("a", "b", protocol="full").add_edge("a", "relay").add_edge("relay", "c")
    graph.compile().invoke({"question": "q"})
    assert "fact" in seen_by(model, "c")
    assert "SECRET" not in seen_by(model, "c")


def test_a_sequence_and_its_closing_function_run_within_the_limit():
    saved = []

    def save(state):
        saved.append(state["channel"].messages[-1].answer)

    graph = PactGraph(model=ScriptedModel(pact(answer="42")), turns=2).add_sequence([*agents("a", "b"), save])
    out = graph.add_edge(START, "a").compile().invoke({"question": "q"})
    assert (saved, out["answer"], out["stop"]) == (["42"], "42", "answered")
