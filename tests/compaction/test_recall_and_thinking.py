"""In an agent's own process: the way back to what was cut, marks for Claude's cache, and its bound thinking."""

import json
import re

import pytest
from histories import FILLER, output
from langchain.agents import create_agent
from langchain.agents.middleware import ModelCallLimitMiddleware
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from langchain_core.messages import AIMessage
from strict_apis import StrictUpstream, marks_of
from stub_server import Raw

from pactgraph import Agent, HistoryMiddleware, InputError, ScriptedModel, load_model, pipeline

STEPS = 20
SECRET = f"{FILLER}the harbour master is called Ingrid\n{FILLER}"


def read(path: str) -> str:
    """Read a file."""
    return SECRET if path == "0" else output(path)


def calling(name, **arguments):
    return AIMessage(
        "", tool_calls=[{"name": name, "args": arguments, "id": f"call_{name}_{next(iter(arguments.values()))[:9]}"}]
    )


def run(kind, model, *layers):
    if kind == "create_agent":
        return (
            create_agent(model, [read], middleware=layers).invoke({"messages": [("user", "Who?")]})["messages"][-1].text
        )
    others = [ModelCallLimitMiddleware(run_limit=99)] if kind == "with other middleware" else []
    agent = Agent("a", tools=[read], middleware=[*layers, *others], max_tool_rounds=40)
    return pipeline([agent], model=model, protocol="full").invoke({"question": "Who?"})["answer"]


KINDS = ["create_agent", "own loop", "with other middleware"]


@pytest.mark.parametrize("kind", KINDS)
def test_recall_gives_back_what_was_cut_word_for_word(kind):
    def recall_the_first(messages):
        first = next(message.text for message in messages if message.type == "tool")
        assert "Ingrid" not in "".join(message.text for message in messages)
        return calling("recall", key=re.search(r'call recall with key "(\w+)"', first)[1])

    steps = [calling("read", path=str(n)) for n in range(STEPS)]
    model = ScriptedModel([*steps, calling("recall", key="nope"), recall_the_first, "Final Answer: Ingrid"])
    assert run(kind, model, HistoryMiddleware(recall=True)).endswith("Ingrid")
    assert "nothing was cut under the key 'nope'" in model.requests[-2][-1].text
    assert model.requests[-1][-1].text == SECRET


def test_recall_is_opt_in():
    assert not HistoryMiddleware().tools
    with pytest.raises(InputError, match="recall is for the mode fold"):
        HistoryMiddleware(mode="paper", recall=True)


def reads_files(request, number):
    return ("read", {"path": str(number)}) if number < STEPS and request.get("tools") else "Final Answer: Ingrid"


def claude(upstream):
    return load_model(f"anthropic:claude-sonnet-5-5@{upstream.url.removesuffix('/v1')}", api_key="key", max_tokens=999)


@pytest.mark.parametrize("kind", KINDS)
def test_claude_accepts_every_folded_request_and_finds_a_mark_at_the_edge(kind):
    caching = [AnthropicPromptCachingMiddleware(ttl="1h")] if kind == "create_agent" else []
    with StrictUpstream(reads_files) as upstream:
        assert run(kind, claude(upstream), *caching, HistoryMiddleware(cache_price=0.2)).endswith("Ingrid")
    last = upstream.accepted[-1]
    at_the_edge = [
        message
        for message in last["messages"]
        if "cache_control" in json.dumps(message) and "[cut " in json.dumps(message)
    ]
    assert (upstream.refused, bool(at_the_edge)) == ([], True)
    assert {mark.get("ttl") for mark in marks_of(last)} == {"1h" if caching else None}


@pytest.mark.parametrize("layers", [(), (HistoryMiddleware(),)], ids=["plain", "folded"])
def test_claude_accepts_the_requests_after_an_overflow(layers):
    def small_context(request, number):
        if (tokens := len(json.dumps(request)) // 4) > 3500:
            message = f"prompt is too long: {tokens} tokens > 3500 maximum"
            return Raw(400, {"type": "error", "error": {"type": "invalid_request_error", "message": message}})
        return reads_files(request, number)

    with StrictUpstream(small_context) as upstream:
        assert run("own loop", claude(upstream), *layers).endswith("Ingrid")
    assert (upstream.refused, "left out" in json.dumps(upstream.accepted[-1])) == ([], True)
