"""Replays what SmolLM3 and Granite wrote on each engine, as tests/integration/test_real_models.py saved it."""

import json
import re
from pathlib import Path

import pytest
from random_model import TEMPLATE, save_random_model
from real_teams import call_a_tool, counted, think_across_edges
from stub_server import Raw, StubServer

from pactgraph import load_model

FIXTURES = Path(__file__).parents[1] / "fixtures" / "real_replies"
TEAMS = {"thinker": lambda model: think_across_edges(model, model), "tool_caller": call_a_tool}


def recorded(engine, team):
    return json.loads((FIXTURES / engine / f"{team}.json").read_bytes())


@pytest.mark.parametrize("team", TEAMS)
@pytest.mark.parametrize("engine", ["vllm", "llama_cpp"])
def test_a_servers_replies(engine, team):
    record = recorded(engine, team)
    replies = iter(record["replies"])
    with StubServer(lambda body: Raw(200, next(replies), {"Content-Type": "application/json"})) as server:
        usage = TEAMS[team](load_model(f"{record['model']}@{server.url}")).usage
    assert (usage.calls, usage.input_tokens, usage.output_tokens) == counted(record["replies"])


@pytest.mark.parametrize("team", TEAMS)
def test_a_local_models_replies(tmp_path, team):
    """A random model, whose tokens are bytes and the real models' markers, is made to write them again."""
    torch = pytest.importorskip("torch")
    replies = [re.sub(r"<\|\w+\|>\Z", "", reply["text"]) for reply in recorded("local", team)["replies"]]
    folder = save_random_model(
        tmp_path,
        template="{% if tools %}<|tool_call|>{% endif %}" + TEMPLATE,
        tags=("<think>", "</think>"),
        special=("<|tool_call|>",),
        context=4096,
    )
    model = load_model(f"local:{folder}")
    weights, prompts = model._weights(), []

    def forward(tokens, seen):
        seen = [*(seen or ()), *tokens]
        prompt, mark, _ = weights.decode(seen).rpartition("assistant:")
        logits = torch.zeros(weights.vocab_size)
        if mark and not prompt.count("<|end|>") < weights.decode(seen).count("<|end|>"):
            prompts.extend({prompt} - {*prompts})
            wanted = [*weights.encode(prompt + mark + replies[prompts.index(prompt)]), *weights.end_tokens]
            logits[wanted[min(len(seen), len(wanted) - 1)]] = 20
        return logits, seen

    weights.forward = forward
    assert TEAMS[team](model).usage.calls == len(replies)
