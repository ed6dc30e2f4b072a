"""OpenAI's client, through the proxy, against a real vLLM: PACTGRAPH_TEST_VLLM_URL=http://127.0.0.1:8000/v1"""

import json
import os

import openai
import pytest
from histories import OPENING, turn
from proxied import proxy_command, until

URL = os.environ.get("PACTGRAPH_TEST_VLLM_URL", "").rstrip("/").removesuffix("/v1")
pytestmark = pytest.mark.skipif(not URL, reason="needs a real vLLM: set PACTGRAPH_TEST_VLLM_URL")

RESULT = "the quick brown fox jumps over the lazy dog\n" * 10
HISTORY = [*OPENING, *(message for n in range(8) for message in turn(n, said="Next.", result=RESULT))]


def test_openais_client_gets_replies_streams_and_errors(tmp_path):
    with proxy_command(tmp_path, f"{URL}/v1", "--json") as proxy:
        client = openai.OpenAI(base_url=proxy.url, api_key="unused", max_retries=0, timeout=900)
        request = {"model": client.models.list().data[0].id, "messages": HISTORY, "temperature": 0, "max_tokens": 6}
        reply = client.chat.completions.create(**request)
        chunks = list(client.chat.completions.create(**request, stream=True, stream_options={"include_usage": True}))
        # This route is passed through, so the server counts the history as it came.
        root = proxy.url.removesuffix("/v1")
        whole = client.post(f"{root}/tokenize", body={"messages": HISTORY}, cast_to=object)["count"]
        with pytest.raises(openai.NotFoundError, match="no-such-model"):
            client.chat.completions.create(**{**request, "model": "no-such-model"})
        until(lambda: proxy.out.read_text().count("\n") == 5)
    print(whole, reply.usage, proxy.log.read_text())
    assert reply.choices[0].message.content
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices)
    assert chunks[-1].usage.prompt_tokens == reply.usage.prompt_tokens < 0.9 * whole
    logged = [json.loads(line).get("input_tokens") for line in proxy.out.read_text().splitlines()]
    assert logged == [None, reply.usage.prompt_tokens, reply.usage.prompt_tokens, None, None]
