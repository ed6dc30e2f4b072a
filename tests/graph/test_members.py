"""What holds for every kind of agent: plain, with middleware, and a LangChain agent."""

import json
import operator
from typing import Annotated

import anthropic
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    ModelCallLimitMiddleware,
    PIIMiddleware,
    ToolCallLimitMiddleware,
    ToolRetryMiddleware,
    wrap_model_call,
)
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from langchain_core.messages import ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Command, interrupt
from pydantic import BaseModel
from scripts import agents, assert_adds_up, calls, pact, text_of
from stub_server import Raw, StubServer

from pactgraph import Agent, ModelError, PactGraph, ScriptedModel, TeamState, as_tool, load_model, pipeline
from pactgraph.measure import Measure

THREAD = {"configurable": {"thread_id": "1"}}
every_kind = pytest.mark.parametrize("kind", ["plain", "middleware", "langchain"])
with_middleware = pytest.mark.parametrize("kind", ["middleware", "langchain"])


def member(kind, model, tools=(), middleware=None):
    if kind == "langchain":
        return create_agent(model, list(tools), middleware=middleware or (), name="a")
    middleware = middleware or ([PIIMiddleware("ip")] if kind == "middleware" else ())
    return Agent("a", model=model, tools=tools, middleware=middleware)


def look() -> str:
    """Look."""
    return "seen"


def assert_has_every_call(out, *models):
    requests, ledger = [request for model in models for request in model.requests], out["channel"].ledger
    assert ledger.usage.calls == len(requests)
    assert ledger.usage.input_tokens == sum(len(text_of(request).split()) for request in requests)
    assert_adds_up(ledger)


@every_kind
@pytest.mark.parametrize("calling", ["model", "team", "tool"])
def test_what_a_tool_spends_is_in_the_ledger_once(ask, kind, calling):
    inner, outer = ScriptedModel(pact()), ScriptedModel([calls("digest"), pact(answer="done")])

    def digest() -> str:
        """Digest."""
        if calling == "team":
            return pipeline(agents("x", "y"), model=inner).invoke({"question": "q"})["answer"]
        return as_tool(Agent("x"), model=inner).invoke("q") if calling == "tool" else inner.invoke("one two").text

    out = ask(pipeline([member(kind, outer, [digest])]))
    assert_has_every_call(out, inner, outer)
    assert [agent.name for agent in out["channel"].ledger.agents] == ["a", "digest"]


@every_kind
def test_what_a_tool_spends_counts_against_the_budget(kind):
    def digest() -> str:
        """Digest."""
        return ScriptedModel("short").invoke("word " * 1000).text

    team = pipeline([member(kind, ScriptedModel([calls("digest"), pact()]), [digest])], budget=1000)
    assert team.invoke({"question": "q"})["stop"] == "budget"


@every_kind
def test_a_subagent_that_fails_is_still_paid_for(ask, kind):
    inner = ScriptedModel([calls("look"), RuntimeError("down")])
    outer = ScriptedModel([calls("helper", task="x"), pact(answer="done")])
    out = ask(pipeline([member(kind, outer, [as_tool(Agent("helper", tools=[look]), model=inner)])]))
    inner.requests.pop()
    assert_has_every_call(out, inner, outer)


def test_measure_has_the_calls_of_a_turn_that_a_tool_interrupted():
    def confirm() -> str:
        return interrupt("Sure?")

    model, measure = ScriptedModel([calls("confirm"), pact()]), Measure()
    team = pipeline([Agent("a", tools=[confirm])], model=model, checkpointer=InMemorySaver())
    for given in {"question": "q"}, Command(resume="yes"):
        out = team.invoke(given, {**THREAD, "callbacks": [measure]})
    assert (out["channel"].ledger.usage.calls, measure.ledger.usage.calls) == (2, 2)


@every_kind
def test_a_tool_can_pause_the_run(kind):
    def confirm() -> str:
        """Confirm."""
        return interrupt("Sure?")

    model = ScriptedModel([calls("confirm"), pact(answer="done")])
    team = pipeline([member(kind, model, [confirm])], checkpointer=InMemorySaver())
    assert team.invoke({"question": "q"}, THREAD)["__interrupt__"][0].value == "Sure?"
    assert team.invoke(Command(resume="yes"), THREAD)["answer"] == "done"


def test_a_team_out_of_budget_tells_whoever_called_it():
    squad = pipeline(agents("x"), model=ScriptedModel(pact()), budget=1, name="squad")
    assert as_tool(squad).invoke("q") == "Error: squad gave no answer. The team stopped without an answer (budget)."
    reader = ScriptedModel(pact())
    pipeline([squad, Agent("b")], model=reader).invoke({"question": "q"})
    assert "without an answer (budget)" in text_of(reader.requests[0])


class Shop(TeamState, total=False):
    customer: str
    basket: Annotated[list[str], operator.add]


@every_kind
def test_tools_read_and_write_the_users_keys(ask, kind):
    def add(item: str, runtime: ToolRuntime) -> Command:
        """Add an item."""
        said = ToolMessage(f"{runtime.state['customer']} {runtime.state['basket']}", tool_call_id=runtime.tool_call_id)
        return Command(update={"basket": [item], "customer": item, "messages": [said]})

    second = calls("add", item="jam")
    second.tool_calls[0]["id"] = "second"
    model = ScriptedModel([calls("add", item="tea"), second, pact()])
    team = PactGraph(Shop).add_node(member(kind, model, [add])).add_edge(START, "a").compile()
    out = ask(team, {"question": "q", "customer": "Kari", "basket": ["bread"]})
    assert [request[-1].text for request in model.requests[1:]] == ["Kari ['bread']", "tea ['bread', 'tea']"]
    assert (out["customer"], out["basket"], out["messages"]) == ("jam", ["bread", "tea", "jam"], [])


@every_kind
def test_a_tool_that_raises_gives_the_agent_the_error(ask, kind):
    def broken() -> str:
        """Break."""
        raise KeyError("Atlantis")

    model = ScriptedModel([calls("broken"), pact(answer="gave up"), calls("broken")])
    agent = member(kind, model, [broken])
    assert ask(pipeline([agent]))["answer"] == "gave up"
    assert model.requests[1][-1].text == "Error: KeyError: 'Atlantis'"
    if kind == "langchain":
        with pytest.raises(KeyError):
            agent.invoke({"messages": [("user", "On its own, the graph is as it was.")]})


@with_middleware
def test_middleware_sees_a_tools_exception_first(ask, kind):
    outcomes = [lambda: 1 / 0, lambda: "second try"]

    def flaky() -> str:
        """Fail once."""
        return outcomes.pop(0)()

    model = ScriptedModel([calls("flaky"), pact()])
    ask(pipeline([member(kind, model, [flaky], [ToolRetryMiddleware(initial_delay=0, jitter=False)])]))
    assert model.requests[1][-1].text == "second try"


@with_middleware
def test_a_run_limit_holds_through_a_repair(ask, kind):
    model = ScriptedModel(calls("look"))
    team = pipeline(
        [member(kind, model, [look], [ModelCallLimitMiddleware(run_limit=2)])], checkpointer=InMemorySaver()
    )
    for made in 2, 4:
        out = ask(team, "q", THREAD)
        assert len(model.requests) == made
    assert "limits exceeded" in out["answer"]


@with_middleware
def test_thread_limits_hold_over_questions(ask, kind):
    model, looked = ScriptedModel([calls("count"), pact()] * 5), []

    def count() -> str:
        """Count."""
        looked.append(1)
        return "counted"

    limits = [ModelCallLimitMiddleware(thread_limit=6), ToolCallLimitMiddleware(thread_limit=2)]
    team = pipeline([member(kind, model, [count], limits)], checkpointer=InMemorySaver())
    for question in "1234":
        ask(team, question, THREAD)
    assert (len(model.requests), len(looked)) == (6, 2)
    ask(team, "q", {"configurable": {"thread_id": "another"}})
    assert (len(model.requests), len(looked)) == (8, 3)


@every_kind
def test_a_repair_is_scripted_under_its_agents_name(kind):
    model = ScriptedModel({"a": ["prose", pact("mended")]})
    assert pipeline([member(kind, model)]).invoke({"question": "q"})["answer"] == "mended"


class Count(BaseModel):
    n: int


@pytest.mark.parametrize("repair", ['{"n": 3}', '```json\n{"n": 3}\n```'])
@pytest.mark.parametrize(
    ("first", "state"),
    [(pact('{"n": "x"}', state="Seen.", answer='{"n": "x"}'), "Seen."), ("prose", ""), ('{"n": 3}', "")],
)
def test_a_repair_that_is_only_the_json_is_accepted(first, state, repair):
    out = pipeline([Agent("a", result_type=Count)], model=ScriptedModel([first, repair])).invoke({"question": "q"})
    message = out["channel"].messages[0]
    assert (message.result, message.malformed, message.state) == (Count(n=3), False, state)
    assert json.loads(out["answer"]) == {"n": 3}


def claude(server):
    return load_model(f"anthropic:claude-sonnet-5-5@{server.url.removesuffix('/v1')}", api_key="unused", max_retries=0)


@every_kind
def test_a_providers_error_is_a_model_error(ask, kind):
    refusal = Raw(400, {"type": "error", "error": {"type": "invalid_request_error", "message": "No credit."}})
    with StubServer(routes={"/v1/messages": lambda body: refusal}) as server:
        team = pipeline([member(kind, claude(server))])
        with pytest.raises(ModelError, match=r"claude-sonnet-5-5 failed.*No credit") as caught:
            ask(team)
    assert isinstance(caught.value.__cause__, anthropic.BadRequestError)


@with_middleware
def test_an_error_of_the_middleware_itself_stays_as_it_is(kind):
    @wrap_model_call
    def refuse(request, handler):
        raise PermissionError

    with pytest.raises(PermissionError):
        pipeline([member(kind, ScriptedModel([]), middleware=[refuse])]).invoke({"question": "q"})


def test_anthropic_is_asked_to_cache_under_middleware():
    bodies = []

    def messages(body):
        bodies.append(body)
        return {
            "id": "m",
            "type": "message",
            "role": "assistant",
            "model": body["model"],
            "stop_reason": "end_turn",
            "content": [{"type": "text", "text": pact()}],
            "usage": {"input_tokens": 1, "output_tokens": 1},
        }

    with StubServer(routes={"/v1/messages": messages}) as server:
        model = claude(server)
        for agent in (
            Agent("a", documents=["A document."]),
            Agent("a", documents=["A document."], middleware=[PIIMiddleware("ip")]),
            Agent("a", middleware=[AnthropicPromptCachingMiddleware(ttl="1h")]),
            create_agent(model, middleware=[AnthropicPromptCachingMiddleware()], name="a"),
        ):
            pipeline([agent], model=model).invoke({"question": "q"})
    plain, under_middleware, own, existing = bodies
    assert under_middleware == plain
    assert json.dumps(plain).count("cache_control") == 2
    assert json.dumps(own).count("cache_control") == json.dumps(own).count('"1h"') > 0
    assert "cache_control" in json.dumps(existing)
