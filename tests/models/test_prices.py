"""A call costs what its provider bills for it."""

from datetime import UTC, datetime

import pytest
from billing import ANSWER
from genai_prices import Usage as Counted
from genai_prices import calc_price
from langchain_core.caches import InMemoryCache
from langchain_core.messages import AIMessage
from langchain_openai import ChatOpenAI
from stub_server import Raw, StubServer

from pactgraph import Agent, InputError, Measure, Prices, ScriptedModel, pipeline
from pactgraph.models.prices.table import HostedModel, Terms, published

USAGE = {
    "prompt_tokens": 10_000,
    "completion_tokens": 200,
    "prompt_tokens_details": {"cached_tokens": 6000, "cache_write_tokens": 3000},
    "completion_tokens_details": {"reasoning_tokens": 150},
}


def ledger_of(model, **settings):
    return pipeline([Agent("a")], model=model, **settings).invoke({"question": "Where?"})["channel"].ledger


def listed(model, context=None, **counts):
    return pytest.approx(float(calc_price(Counted(**counts), model, price_context=context).total_price))


def answering(usage, **fields):
    choice = {"index": 0, "message": {"role": "assistant", "content": ANSWER}, "finish_reason": "stop"}
    return StubServer(lambda body: Raw(200, {"model": body["model"], "choices": [choice], "usage": usage, **fields}))


@pytest.mark.parametrize("tier", ["default", "flex", "priority"])
@pytest.mark.parametrize("client", ["ours", "langchain"])
def test_cache_reads_and_writes_are_priced_in_every_service_tier(client, tier):
    with answering(USAGE, service_tier=tier) as stub:
        model = f"openai:gpt-6-sol@{stub.url}"
        ledger = ledger_of(model if client == "ours" else ChatOpenAI(model="gpt-6-sol", base_url=stub.url, api_key="k"))
    usage = ledger.usage
    assert (usage.cached_tokens, usage.cache_write_tokens, usage.reasoning_tokens) == (6000, 3000, 150)
    counts = {"input_tokens": 10_000, "cache_read_tokens": 6000, "cache_write_tokens": 3000, "output_tokens": 200}
    assert ledger.cost == listed("gpt-6-sol", {"service_tier": tier}, **counts)


def test_the_tier_of_a_long_prompt_is_chosen_for_each_call_and_not_for_their_sum():
    def reply(read):
        return AIMessage(ANSWER, usage_metadata={"input_tokens": read, "output_tokens": 10, "total_tokens": read + 10})

    def cost(*sizes):
        model = ScriptedModel(list(map(reply, sizes)), model_name="gpt-6-sol")
        agents = [Agent(f"a{n}") for n in range(len(sizes))]
        return pipeline(agents, model=model).invoke({"question": "Where?"})["channel"].ledger.cost

    assert cost(400_000) == listed("gpt-6-sol", input_tokens=400_000, output_tokens=10)
    assert cost(200_000, 200_000) == pytest.approx(2 * cost(200_000))
    assert cost(400_000) > 1.5 * cost(200_000, 200_000)


def test_a_write_for_an_hour_costs_more():
    details = {"ephemeral_5m_input_tokens": 1000, "ephemeral_1h_input_tokens": 3000}
    usage = {"input_tokens": 5000, "output_tokens": 10, "total_tokens": 5010, "input_token_details": details}
    ledger = ledger_of(ScriptedModel(AIMessage(ANSWER, usage_metadata=usage), model_name="claude-sonnet-5"))
    counts = {"input_tokens": 5000, "cache_write_tokens": 4000, "cache_write_1h_tokens": 3000, "output_tokens": 10}
    assert ledger.cost == listed("claude-sonnet-5", **counts)


def test_a_deployment_is_priced_as_the_model_that_answered():
    with answering({"prompt_tokens": 1000, "completion_tokens": 10}, model="gpt-6-sol") as stub:
        assert ledger_of(f"openai:prod-east@{stub.url}").cost == listed(
            "gpt-6-sol", input_tokens=1000, output_tokens=10
        )


def test_a_price_that_changes_with_the_hour_is_that_of_the_call():
    model = HostedModel("deepseek-chat", "deepseek")
    day, night = (published(model, Terms(time=datetime(2026, 1, 5, hour, tzinfo=UTC))) for hour in (12, 20))
    assert day.input == 2 * night.input


@pytest.mark.parametrize(
    "model",
    [("mystery", "openai"), ("gpt-6-sol", "vllm"), ("mistral-small", "ollama"), ("deepseek-ai/DeepSeek-V3", "openai")],
)
def test_a_model_on_the_users_own_hardware_or_not_in_the_table_has_no_price(model):
    assert published(HostedModel(*model), Terms()) is None


def test_an_unknown_price_is_never_zero():
    known = ScriptedModel(ANSWER, model_name="gpt-6-sol")
    team = pipeline([Agent("a", model=known), Agent("b")], model=ScriptedModel(ANSWER))
    ledger = team.invoke({"question": "Where?"})["channel"].ledger
    assert (ledger.cost, ledger.edges[0].cost, ledger.agents[1].cost) == (None, None, None)
    assert ledger.agents[0].cost > 0
    assert " + unknown." in ledger.summary()
    assert "Cost: unknown." in ledger_of(ScriptedModel(ANSWER)).summary()


def test_given_prices_come_first_and_reach_nested_teams():
    model = ScriptedModel(ANSWER, model_name="gpt-6-sol")
    inner = pipeline([Agent("a")], model=model, name="inner", prices={"gpt-6-sol": Prices(input=9, output=9)})
    ledger = pipeline([inner], prices=Prices(input=1e6, output=0)).invoke({"question": "Where?"})["channel"].ledger
    assert ledger.cost == pytest.approx(ledger.usage.input_tokens)


def test_a_hit_in_langchains_cache_costs_nothing():
    with answering(USAGE) as stub:
        team = pipeline(
            [Agent("a")], model=ChatOpenAI(model="gpt-6-sol", base_url=stub.url, api_key="k", cache=InMemoryCache())
        )
        team.invoke({"question": "Where?"})
        measure = Measure()
        out = team.invoke({"question": "Where?"}, {"callbacks": [measure]})
    assert (out["answer"], len(stub.requests)) == ("Bergen", 1)
    assert [(each.usage.total_tokens, each.cost) for each in (out["channel"].ledger, measure.ledger)] == [(0, 0)] * 2


@pytest.mark.parametrize("amount", [0, -1, float("nan"), float("inf"), "1", True])
def test_a_cap_is_an_amount(amount):
    with pytest.raises(InputError, match="max_cost must be an amount above 0"):
        pipeline([Agent("a")], max_cost=amount)
