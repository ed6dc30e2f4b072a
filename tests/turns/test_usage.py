"""The ledger against a server's own count, and the budget."""

import asyncio
import threading

import pytest
from langchain_core.language_models.fake_chat_models import FakeListChatModel
from langchain_core.messages import AIMessage
from langchain_openai import ChatOpenAI
from scripts import agents, assert_adds_up, calls, edges, pact, senders
from stub_server import StubServer, sse

from pactgraph import Agent, ScriptedModel, debate, dialogue, load_model, pipeline, preset


@pytest.mark.parametrize("client", ["openai", "vllm", "ChatOpenAI"])
@pytest.mark.parametrize("name", ["pact", "coa", "textmas", "debate"])
def test_agents_share_a_client_and_each_call_is_counted_once(ask, name, client):
    with StubServer(lambda body: {"content": pact(), "reasoning": "hm " * 9}) as server:
        if client == "ChatOpenAI":
            model = ChatOpenAI(model="m", base_url=server.url, api_key="unused")
        else:
            model = load_model(f"{client}:m@{server.url}")
        ledger = ask(preset(name, model=model, documents=["One.", "Two."]))["channel"].ledger
    usage = ledger.usage
    assert (usage.calls, usage.input_tokens, usage.output_tokens, usage.estimated_calls) == (
        server.usage["calls"], server.usage["prompt_tokens"], server.usage["completion_tokens"], 0,
    )  # fmt: skip
    assert ledger.split == "length"
    assert_adds_up(ledger)


def test_runs_at_once_keep_their_own_ledgers():
    team = debate(agents("a", "b"), model=ScriptedModel(pact(answer="x")), turns=2)

    async def many():
        return await asyncio.gather(*(team.ainvoke({"question": "word " * n}) for n in range(1, 9)))

    totals = [out["channel"].ledger.usage.input_tokens for out in asyncio.run(many())]
    assert totals == [totals[0] + 4 * n for n in range(8)]


@pytest.mark.parametrize("streaming", [False, True])
def test_a_streamed_graph_does_not_add_up_cumulative_usage(streaming):
    def reply(body):
        if not body.get("stream"):
            return {"content": "a b", "usage": {"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 12}}
        return sse(
            *(
                {"choices": [{"index": 0, "delta": {"role": "assistant", "content": word}}],
                 "usage": {"prompt_tokens": 10, "completion_tokens": n, "total_tokens": 10 + n}}
                for n, word in enumerate(["a", " b"], 1)
            )
        )  # fmt: skip

    with StubServer(reply) as server:
        options = {"streaming": True} if streaming else {}
        model = ChatOpenAI(model="m", base_url=server.url, api_key="unused", stream_usage=True, **options)
        team = pipeline(agents("a"), model=model, protocol="conclusion")
        *_, (_, last) = team.stream({"question": "q"}, stream_mode=["messages", "values"])
    assert last["channel"].ledger.usage.total_tokens == 12


def test_a_model_without_usage_gets_an_estimate_that_is_marked():
    out = pipeline(agents("a", "b"), model=FakeListChatModel(responses=[pact()])).invoke({"question": "q"})
    ledger = out["channel"].ledger
    assert ledger.usage.estimated_calls == 2
    assert ledger.usage.input_tokens > edges(out)["a", "b"].read_tokens > 0
    assert "estimates" in str(ledger)
    assert_adds_up(ledger)


@pytest.mark.parametrize(("reported", "total"), [(1000, 1000), (100, 1000)])
def test_input_always_includes_cached_tokens(reported, total):
    details = {"cache_read": 800, "cache_creation": 100}
    usage = {"input_tokens": reported, "output_tokens": 5, "total_tokens": 0, "input_token_details": details}
    out = pipeline(agents("a"), model=ScriptedModel(AIMessage(pact(), usage_metadata=usage))).invoke({"question": "q"})
    counted = out["channel"].ledger.usage
    assert (counted.input_tokens, counted.cached_tokens, counted.cache_write_tokens) == (total, 800, 100)


def test_concise_alone_switches_thinking_off():
    for protocol in ("concise", "pact", "conclusion"):
        with StubServer(lambda body: pact()) as server:
            pipeline(agents("a"), model=f"vllm:m@{server.url}", protocol=protocol).invoke({"question": "q"})
        assert ("chat_template_kwargs" in server.requests[0]) == (protocol == "concise")


@pytest.mark.parametrize("budget", [1, 150, 400, 900])
@pytest.mark.parametrize("template", [dialogue, debate])
def test_the_budget_is_a_cap_even_for_parallel_turns(ask, template, budget):
    model = ScriptedModel(pact("word " * 40))
    out = ask(template(agents(*"abcd"), model=model, turns=40, budget=budget))
    ledger = out["channel"].ledger
    assert (out["stop"], out["answer"]) == ("budget", "")
    assert ledger.usage.total_tokens <= budget
    assert ledger.usage.calls == len(model.requests)
    assert bool(senders(out)) == (budget > 1)
    assert_adds_up(ledger)


def test_a_budget_that_suffices_changes_nothing(ask):
    free = ask(debate(agents(*"abc"), model=ScriptedModel(pact(answer="x"))))
    capped = ask(debate(agents(*"abc"), model=ScriptedModel(pact(answer="x")), budget=3000))
    assert capped == free


def test_the_budget_stops_a_tool_loop_and_keeps_its_tokens():
    model = ScriptedModel(calls("again"))

    def again() -> str:
        return "more " * 50

    out = pipeline([Agent("a", tools=[again])], model=model, budget=600).invoke({"question": "q"})
    assert out["stop"] == "budget"
    assert 1 < out["channel"].ledger.usage.calls == len(model.requests) < 10


def test_the_budget_covers_a_nested_team(ask):
    model = ScriptedModel(pact())
    inner = dialogue(agents("x", "y"), model=model, turns=40, name="inner")
    out = ask(pipeline([Agent("a"), inner], model=model, budget=700))
    assert out["stop"] == "budget"
    assert 400 < out["channel"].ledger.usage.total_tokens <= 700
    assert out["channel"].ledger.usage.calls == len(model.requests)


@pytest.mark.parametrize("nested", [False, True])
def test_a_roomy_budget_leaves_parallel_turns_parallel(nested):
    everyone = threading.Barrier(4, timeout=20)
    model = ScriptedModel(lambda messages: everyone.wait() * "" or pact(answer="x"))
    members = [pipeline(agents("x"), name=name) for name in "abcd"] if nested else agents(*"abcd")
    out = debate(members, model=model, budget=8000, turns=2).invoke({"question": "q"}, {"max_concurrency": 4})
    assert (out["answer"], out["stop"]) == ("x", "answered")


def test_a_reply_that_outgrows_its_share_of_the_budget_is_written_again(ask):
    long = "word " * 2500
    model = ScriptedModel({"a": pact(long, answer="x"), **dict.fromkeys("bcd", pact(answer="x"))})
    out = ask(debate(agents(*"abcd"), model=model, budget=8000, turns=1))
    assert (out["stop"], out["channel"].messages[0].result) == ("answered", long.strip())
    assert out["channel"].ledger.usage.calls == len(model.requests)
    assert out["channel"].ledger.usage.total_tokens <= 8000
