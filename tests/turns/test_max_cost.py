"""A cap on the cost holds, and a run that meets it still answers."""

import asyncio
import json
import random
import threading

import pytest
from billing import ANSWER, LARGE, SMALL, BillingServer, calls_a_tool_once, tool_call
from langchain.agents import create_agent
from langchain.agents.middleware import ModelRetryMiddleware
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START
from langgraph.types import RetryPolicy
from stub_server import Raw

from pactgraph import (
    Agent,
    InputError,
    ModelError,
    PactGraph,
    Prices,
    ScriptedModel,
    Summary,
    as_tool,
    debate,
    dialogue,
    load_model,
    pipeline,
    preset,
    supervisor,
)
from pactgraph.cli import main

LONG = "Action: I think.\nState: none\nResult: " + "It may be here, or it may be there. " * 120


def talkative(body):
    """It answers only when it is asked to."""
    return ANSWER if "Final Answer" in body["messages"][-1]["content"] else LONG


def search(what: str) -> str:
    """Search the register."""
    return "The Tern was built in Bergen. " * 60


def keeps_searching(body):
    return tool_call("search", what="more") if body.get("tools") else ANSWER


def chain(count=8):
    return [Agent(f"a{n}") for n in range(count)]


def test_a_capped_pipeline_skips_to_its_last_agent(ask):
    with BillingServer(talkative) as server:
        out = ask(pipeline(chain(), model=server.model(), max_cost=0.05))
    senders = [message.sender for message in out["channel"].messages]
    assert (out["answer"], out["stop"], senders[-1]) == ("Bergen", "budget", "a7")
    assert 2 <= len(senders) < 8
    assert "or it may be there" in json.dumps(server.requests[-1])
    assert 0.025 < server.bill == pytest.approx(out["channel"].ledger.cost)
    assert server.bill <= 0.05


def test_a_cap_with_room_to_spare_changes_nothing():
    with BillingServer(talkative) as server:
        free = pipeline(chain(3), model=server.model()).invoke({"question": "Where?"})
        capped = pipeline(chain(3), model=server.model(), max_cost=2 * server.bill).invoke({"question": "Where?"})
    assert (capped["stop"], capped["channel"]) == ("answered", free["channel"])


@pytest.mark.parametrize("middleware", [[], [ModelRetryMiddleware(initial_delay=0)]], ids=["own loop", "create_agent"])
def test_an_agent_whose_tools_use_up_the_money_answers_from_what_they_found(ask, middleware):
    agent = Agent("clerk", tools=[search], max_tool_rounds=99, middleware=middleware)
    with BillingServer(keeps_searching) as server:
        out = ask(pipeline([agent], model=server.model(), max_cost=0.04))
    assert (out["answer"], out["stop"]) == ("Bergen", "budget")
    assert len(server.requests) > 3
    assert "built in Bergen" in json.dumps(server.requests[-1])
    assert server.bill <= 0.04


@pytest.mark.parametrize("last", [True, False])
def test_a_team_that_ends_in_a_nested_team_answers(last):
    with BillingServer(talkative) as server:
        inner = pipeline(chain(), name="inner")
        first = [Agent("opener")] if last else [Agent(f"b{n}") for n in range(8)]
        out = pipeline([*first, inner], model=server.model(), max_cost=0.05).invoke({"question": "Where?"})
    assert (out["answer"], out["stop"], out["channel"].ledger.agents[-1].name) == ("Bergen", "budget", "inner/a7")
    assert server.bill <= 0.05


def test_a_capped_run_streams_its_answer():
    with BillingServer(talkative) as server:
        team = pipeline(chain(), model=server.model(), max_cost=0.05)
        chunks = team.stream({"messages": [("user", "Where?")]}, stream_mode="messages")
        assert "Bergen" in "".join(chunk.text for chunk, _ in chunks)


def test_a_cap_below_any_call_spends_nothing():
    with BillingServer() as server:
        out = pipeline(chain(2), model=server.model(), max_cost=1e-5).invoke({"question": "Where?"})
    assert (out["answer"], out["stop"], server.requests) == ("", "budget", [])


def test_a_resumed_run_has_only_what_was_left_and_a_follow_up_has_it_all():
    def failing_once(body):
        return Raw(400, {"error": {"message": "No."}}) if len(server.requests) == 3 else talkative(body)

    with BillingServer(failing_once) as server:
        team = pipeline(chain(), model=server.model(), max_cost=0.06, checkpointer=InMemorySaver())
        thread = {"configurable": {"thread_id": "t"}}
        with pytest.raises(ModelError):
            team.invoke({"question": "Where?"}, thread)
        assert team.invoke(None, thread)["answer"] == "Bergen"
        first = server.bill
        assert team.invoke({"question": "And then?"}, thread)["answer"] == "Bergen"
    assert first <= 0.06 < server.bill <= first + 0.06


@pytest.mark.parametrize("place", ["agent", "nested", "summary", "reader"])
def test_an_unknown_price_is_refused_before_any_call(place):
    known, unknown = ScriptedModel(ANSWER, model_name=LARGE), ScriptedModel(ANSWER, model_name="mystery")
    last = {
        "agent": Agent("b", model=unknown),
        "nested": pipeline([Agent("b")], model=unknown),
        "reader": Agent("b", documents=["Text."], reading_budget=100, reader_model=unknown),
    }.get(place, Agent("b"))
    settings = {"model": known, "max_cost": 1, "protocol": Summary(model=unknown) if place == "summary" else "pact"}
    with pytest.raises(InputError, match=r"price of the model 'mystery' is unknown.*--prices"):
        pipeline([Agent("a"), last], **settings).invoke({"question": "Where?"})
    assert known.requests == unknown.requests == []
    priced = pipeline([Agent("a"), last], **settings, prices={"mystery": Prices(input=1, output=1)})
    assert priced.invoke({"question": "Where?"})["channel"].ledger.cost > 0


@pytest.mark.parametrize("amount", ["0.03", "$0.03", "0,03", " .03 USD"])
def test_the_command_says_that_it_was_capped(capsys, amount):
    with BillingServer(talkative) as server:
        assert main(["run", "pact", "Where?", "--model", server.model(), "--max-cost", amount]) == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert "Answer: Bergen Stopped at the cap of $0.0300. The answer is the best that it had by then." in printed
    assert f"Cost: ${server.bill:.4f}." in printed


@pytest.mark.parametrize("amount", ["1,000", "0", "-1", "nan", "€1"])
def test_an_amount_that_could_be_misread_is_refused(capsys, amount):
    with pytest.raises(SystemExit, match="2"):
        main(["run", "pact", "Where?", f"--max-cost={amount}"])
    assert "is not an amount of dollars above 0" in capsys.readouterr().err


def random_team(rng, server, cap):
    def model():
        return load_model(
            server.model(rng.choice([LARGE, SMALL])), max_tokens=rng.choice([200, 1000, 4096]), max_retries=0
        )

    def consult(question: str) -> str:
        """Ask another model."""
        return model().invoke(question).text

    def member(name, depth):
        kind = rng.choice(["plain", "documents", "tools", "middleware", "as tool", "foreign", *["team"] * 2 * depth])
        if kind == "team":
            return shape(
                [member(f"{name}{n}", depth - 1) for n in range(2)], name=name, max_cost=rng.choice([None, cap / 2])
            )
        if kind == "foreign":
            return create_agent(model(), [search], name=name)
        extra = {
            "documents": {"documents": [rng.choice(["word ", "8f3a91 ", "船は港に"]) * rng.randint(1, 2000)]},
            "tools": {"tools": [rng.choice([search, consult])]},
            "middleware": {"tools": [search], "middleware": [ModelRetryMiddleware(initial_delay=0)]},
            "as tool": {"tools": [as_tool(Agent("aide"), model=model())]},
        }
        return Agent(name, model=model(), **extra.get(kind, {}))

    def retried(members, **settings):
        name = settings.pop("name", "retried")
        graph = PactGraph(**settings)
        for each in members:
            graph.add_node(each, retry_policy=RetryPolicy(initial_interval=0, jitter=False, retry_on=ModelError))
            graph.add_edge(START, list(graph.nodes)[-1])
        return graph.compile(name=name)

    def shape(members, **settings):
        template = rng.choice([pipeline, dialogue, debate, retried, supervisor])
        lead = [Agent("lead", model=model())] * (template is supervisor)
        return template([*lead, *members], turns=3, protocol=rng.choice(["pact", "full"]), **settings)

    if rng.random() < 0.1:
        return preset("lean", documents=["A ship sailed. " * 4000], model=model(), reader_model=model(), max_cost=cap)
    return shape([member(f"m{n}", 1) for n in range(rng.randint(2, 3))], max_cost=cap)


@pytest.mark.parametrize("seed", [pytest.param(n, marks=[pytest.mark.slow] * (n >= 12)) for n in range(80)])
def test_no_run_goes_over_its_cap(seed):
    rng = random.Random(seed)
    cap = 10 ** rng.uniform(-2.7, -1)

    def erratic(body):
        dice = random.Random(json.dumps([seed, len(server.requests)])).random()
        if dice < 0.05:
            return Raw(500, {"error": {"message": "Try again."}})
        return (
            "Not in the format."
            if dice < 0.2
            else LONG * 9
            if dice < 0.4
            else LONG
            if dice < 0.7
            else calls_a_tool_once(body)
        )

    with BillingServer(erratic) as server:
        team, given = random_team(rng, server, cap), {"question": "Summarise all of the documents."}
        try:
            channel = (asyncio.run(team.ainvoke(given)) if seed % 2 else team.invoke(given))["channel"]
        except ModelError as error:
            channel = error.run.channel
    assert channel.ledger.usage.spent.priced <= server.bill * (1 + 1e-9)
    assert server.bill <= cap


@pytest.mark.parametrize(("cap", "requests"), [(0.02, 1), (1, 2)])
def test_a_reply_that_timed_out_is_taken_to_have_cost_its_most(cap, requests):
    ended, asked = threading.Event(), []

    def late_at_first(body):
        asked.append(body)
        return ANSWER if asked[1:] or not ended.wait(60) else LONG * 50

    with BillingServer(late_at_first) as server:
        model = load_model(server.model(), timeout=1)
        out = pipeline([Agent("a")], model=model, max_cost=cap).invoke({"question": "Where?"})
        ended.set()
    assert (len(asked), out["stop"]) == (requests, "budget" if requests == 1 else "answered")


def test_a_setting_that_would_pass_the_cap_is_refused():
    with BillingServer() as server, pytest.raises(InputError, match="extra setting n"):
        pipeline(chain(1), model=load_model(server.model(), extra_body={"n": 3}), max_cost=1).invoke({"question": "?"})
    assert not server.requests


def test_prices_may_name_a_model_by_its_model_string():
    prices = {f"openai:{LARGE}": Prices(input=1e6, output=0)}
    out = pipeline(chain(1), model=ScriptedModel(ANSWER, model_name=LARGE), prices=prices).invoke({"question": "?"})
    assert out["channel"].ledger.cost == pytest.approx(out["channel"].ledger.usage.input_tokens)
