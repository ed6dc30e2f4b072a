"""Against a real vLLM that nothing else is using: PACTGRAPH_TEST_VLLM_URL=http://127.0.0.1:8000/v1 make test

docs/development.md has the flags to start it with.
"""

import os
import re
from pathlib import Path

import httpx
import pytest
from scripts import assert_adds_up

from pactgraph import Agent, ModelError, load_model, pipeline, preset

URL = os.environ.get("PACTGRAPH_TEST_VLLM_URL", "").rstrip("/").removesuffix("/v1")
pytestmark = pytest.mark.skipif(not URL, reason="needs a real vLLM: set PACTGRAPH_TEST_VLLM_URL")

EXAMPLES = Path(__file__).parents[2] / "examples"
QUESTION = {"question": "In which city was the Halcyon Tern built?"}


def served(**settings):
    name = httpx.get(f"{URL}/v1/models").json()["data"][0]["id"]
    return load_model(f"vllm:{name}@{URL}/v1", temperature=0, **settings)


def counters():
    """The server's own count, which shares no code with the ledger."""
    text = httpx.get(f"{URL}/metrics").text
    names = ("request_success", "prompt_tokens", "generation_tokens", "prefix_cache_hits")
    return [sum(map(float, re.findall(rf"^vllm:{name}_total\S* (\S+)$", text, re.MULTILINE))) for name in names]


def run_and_compare(team, given):
    before = counters()
    channel = team.invoke(given)["channel"]
    usage = channel.ledger.usage
    spent = [after - earlier for earlier, after in zip(before, counters(), strict=True)]
    print(usage)
    assert [usage.calls, usage.input_tokens, usage.output_tokens, usage.cached_tokens] == spent
    assert_adds_up(channel.ledger)
    return channel


@pytest.mark.parametrize("name", ["pact", "textmas", "coa", "debate"])
def test_a_presets_ledger_equals_the_servers_count(name):
    documents = [EXAMPLES / "voyage.txt", EXAMPLES / "shipyards.txt"]
    model = served(max_tokens=160 if name == "pact" else 24)
    channel = run_and_compare(preset(name, documents=documents, model=model, early_stop=False), QUESTION)
    assert len(channel.messages) == (16 if name == "debate" else 4)
    assert channel.turns[-1].charges[0].usage.cached_tokens > 0
    if name == "pact":
        assert all(message.grounded and not message.malformed for message in channel.messages)


def test_an_agent_with_tools():
    asked = []

    def shipyard_of(ship: str) -> str:
        """Look up where a ship was built."""
        asked.append(ship)
        return "The Halcyon Tern was built in Bergen."

    # Named, because a very small model seldom calls a tool of its own accord.
    model = served(
        max_tokens=160, extra_body={"tool_choice": {"type": "function", "function": {"name": "shipyard_of"}}}
    )
    # SmolLM2's chat template does not show tools, so the instructions do.
    example = '{"name": "shipyard_of", "arguments": {"ship": "NAME"}}'
    agent = Agent(
        "clerk",
        f"Call your tool like this:\n<tool_call>\n{example}\n</tool_call>",
        tools=[shipyard_of],
        max_tool_rounds=1,
    )
    [message] = run_and_compare(pipeline([agent], model=model), QUESTION).messages
    assert asked
    assert (message.state, message.source) == ("The Halcyon Tern was built in Bergen.", "shipyard_of")


def test_a_prompt_over_the_context_is_named():
    size = httpx.get(f"{URL}/v1/models").json()["data"][0]["max_model_len"]
    with pytest.raises(ModelError, match=rf"{size}|{size:,}"):
        pipeline([Agent("a", documents=["word " * size])], model=served()).invoke(QUESTION)
