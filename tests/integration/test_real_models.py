"""Models that think and call tools, on any engine. Each variable holds a model string:

PACTGRAPH_TEST_THINKER=local:HuggingFaceTB/SmolLM3-3B \
PACTGRAPH_TEST_TOOL_CALLER=vllm:ibm-granite/granite-3.3-2b-instruct@http://127.0.0.1:8000/v1 \
    pytest -s tests/integration/test_real_models.py

With PACTGRAPH_TEST_RECORD=FOLDER the raw replies are saved, in the form of tests/fixtures/real_replies/.
"""

import json
import os
from contextlib import contextmanager
from pathlib import Path

import httpx2
import pytest
from real_teams import NO_THINKING, call_a_tool, counted, think_across_edges
from stub_server import Raw, StubServer

from pactgraph import load_model


@contextmanager
def relayed(spec, replies):
    """The same model behind a relay, which keeps the server's responses as they came."""
    name, _, url = spec.partition("@")
    root = url.rstrip("/").removesuffix("/v1")

    def forward(path, body):
        response = httpx2.request("POST" if body else "GET", root + path, json=body, timeout=None)
        if path.endswith("/chat/completions") and response.is_success:
            replies.append(response.text)
        return Raw(response.status_code, response.content, {"Content-Type": response.headers["Content-Type"]})

    paths = ("/v1/chat/completions", "/v1/models", "/tokenize")
    with StubServer(routes={path: lambda body, path=path: forward(path, body) for path in paths}) as relay:
        yield f"{name}@{relay.url}", {"timeout": 3600}


@contextmanager
def watched(spec, replies):
    """A local model, of which each reply is kept, with a count of the tokens that its network was given and chose."""
    from pactgraph.models.local.decoding import Decoding

    run = Decoding.run

    def run_and_keep(self, emit):
        prompt = len(self._sequence.tokens)
        decoded = yield from run(self, emit)
        ids = self._sequence.tokens[prompt:]
        replies.append({"prompt_tokens": prompt, "completion_tokens": len(ids), "text": self._weights.decode(ids)})
        return decoded

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Decoding, "run", run_and_keep)
        yield spec, {}


def check(variable, team):
    """Run a team, and compare its ledger with the engine's own count."""
    if not (spec := os.environ.get(variable)):
        pytest.skip(f"needs a real model: set {variable}")
    replies = []
    try:
        with (watched if spec.startswith("local:") else relayed)(spec, replies) as (name, settings):
            usage = team(lambda **more: load_model(name, temperature=0, max_tokens=1024, **settings, **more)).usage
    finally:
        if folder := os.environ.get("PACTGRAPH_TEST_RECORD"):
            record = json.dumps({"model": spec.partition("@")[0], "replies": replies}, indent=1, ensure_ascii=False)
            Path(folder, f"{variable.removeprefix('PACTGRAPH_TEST_').lower()}.json").write_text(record + "\n")
    print("The engine's calls, input tokens and output tokens:", counted(replies))
    assert (usage.calls, usage.input_tokens, usage.output_tokens) == counted(replies)
    assert usage.estimated_calls == 0


def test_reasoning_crosses_only_a_full_edge():
    # The readers do not think, which would triple the time and show nothing more.
    check("PACTGRAPH_TEST_THINKER", lambda model: think_across_edges(model(), model(extra_body=NO_THINKING)))


def test_a_tool_is_called_and_its_result_used():
    check("PACTGRAPH_TEST_TOOL_CALLER", lambda model: call_a_tool(model()))
