import pytest
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.graph import START
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Command
from scripts import assert_adds_up, calls, edges, pact, seen_by, senders, text_of
from stub_server import StubServer

from pactgraph import Agent, Edit, PactGraph, ScriptedModel, TaskUpdate, pipeline


def look_up(city: str) -> str:
    """Look up a city."""
    if city == "Atlantis":
        raise KeyError(city)
    return f"{city} has 290,000 people. PRIVATE footnote."


def test_the_tool_loop_is_private_and_its_results_are_evidence(ask):
    script = {"a": [calls("look_up", city="Bergen"), pact(state="Bergen has 290,000 people.")], "b": pact(answer="x")}
    model = ScriptedModel(script)
    out = ask(
        pipeline([Agent("lead", model=ScriptedModel(pact())), Agent("a", tools=[look_up]), Agent("b")], model=model)
    )
    message = out["channel"].messages[1]
    assert (message.grounded, message.source) == (True, "look_up")
    assert "PRIVATE" in seen_by(model, "a")
    assert "PRIVATE" not in seen_by(model, "b") + out["channel"].model_dump_json()
    assert edges(out)["lead", "a"].read_tokens == 2 * edges(out)["lead", "a"].sent_tokens
    assert_adds_up(out["channel"].ledger)


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (calls("look_up", city="Atlantis"), "KeyError"),
        (calls("look_up", town="x"), "city"),
        (calls("teleport"), "teleport is not a valid tool"),
        (AIMessage("", invalid_tool_calls=[{"name": "look_up", "args": "{", "id": "1", "error": None}]), "valid JSON"),
    ],
)
def test_a_failing_call_gives_the_agent_an_error(ask, call, error):
    model = ScriptedModel([call, pact(answer="gave up")])
    assert ask(pipeline([Agent("a", tools=[look_up])], model=model))["answer"] == "gave up"
    assert error in model.requests[1][-1].text


def test_the_tool_loop_has_a_limit():
    model = ScriptedModel([*[calls("look_up", city="Oslo")] * 3, pact(answer="enough")])
    out = pipeline([Agent("a", tools=[look_up], max_tool_rounds=3)], model=model).invoke({"question": "q"})
    assert out["answer"] == "enough"
    assert "Oslo has 290,000" in model.requests[-1][-1].text


def test_a_schema_is_never_sent_beside_tools():
    call = {"id": "1", "type": "function", "function": {"name": "look_up", "arguments": '{"city": "Oslo"}'}}
    replies = iter([{"tool_calls": [call]}, "prose", pact(state="Oslo has 290,000 people.")])
    with StubServer(lambda body: next(replies)) as server:
        out = pipeline([Agent("a", tools=[look_up])], model=f"openai:m@{server.url}").invoke({"question": "q"})
    assert [("tools" in r, "response_format" in r) for r in server.requests] == [
        (True, False),
        (True, False),
        (False, True),
    ]
    assert out["channel"].messages[0].grounded


@tool(response_format="content_and_artifact")
def rewrite(text: str):
    """Write the notes."""
    return "Written.", TaskUpdate(edits=[Edit(path="notes.txt", new=text)])


def test_colliding_edits_are_shown_to_both_authors():
    script = {name: [calls("rewrite", text=name), pact(), pact()] for name in "ab"}
    model = ScriptedModel({**script, "c": pact()})
    graph = PactGraph(model=model, turns=2)
    for name in "abc":
        graph.add_node(Agent(name, tools=[rewrite])).add_edge(START, name).add_edge(name, name)
    out = graph.compile().invoke({"question": "q"})
    assert out["channel"].task.files["notes.txt"].text == "a"
    assert ["Conflict 1:b:notes.txt" in text_of(model.requests_by[name][-1]) for name in "abc"] == [True, True, False]


def test_a_tool_sees_the_runtime_and_can_hand_over(ask):
    @tool
    def transfer(runtime: ToolRuntime) -> Command:
        """Hand over to billing."""
        assert runtime.state["question"] == "What is it?"
        return Command(goto="billing", graph=Command.PARENT)

    model = ScriptedModel({"desk": [calls("transfer"), pact("refund wanted")], "billing": pact(answer="refunded")})
    graph = PactGraph(model=model, history="inbox").add_node(Agent("desk", tools=[transfer])).add_node(Agent("billing"))
    out = ask(graph.add_edge(START, "desk").compile())
    assert (senders(out), out["answer"]) == (["desk", "billing"], "refunded")
    assert "refund wanted" in seen_by(model, "billing")
