import asyncio
import copy
import json
import threading

import httpx2
import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from server_calls import FORM, KEY, TOOL, WAYS, astream, call, delta, script
from stub_server import Raw, StubServer, sse

from pactgraph.errors import InputError, ModelError
from pactgraph.models.server import ServerModel, endpoint, transport
from pactgraph.models.server.address import Address


@pytest.fixture(autouse=True)
def clean_settings(monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL", "PACTGRAPH_TIMEOUT"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(endpoint, "FIRST_BACKOFF", 0.0)


@pytest.fixture(params=WAYS)
def ask(request):
    return WAYS[request.param]


@pytest.mark.parametrize("key", ["reasoning", "reasoning_content"])
def test_a_reply_keeps_its_text_reasoning_and_usage(ask, key):
    with StubServer(lambda body: {"content": "It is 391, héllo.", key: "17 times 23 is 391"}) as stub:
        reply = ask(ServerModel("stub", stub.url))
    assert reply.content == "It is 391, héllo."
    assert reply.additional_kwargs == {"reasoning_content": "17 times 23 is 391"}
    assert (reply.response_metadata["finish_reason"], reply.response_metadata["model_name"]) == ("stop", "stub")
    assert (reply.usage_metadata["input_tokens"], reply.usage_metadata["output_tokens"]) == (1, 9)


def test_a_cap_inside_the_reasoning_gives_empty_content(ask):
    with StubServer(lambda body: {"reasoning": "so far", "finish_reason": "length", "usage": None}) as stub:
        reply = ask(ServerModel("stub", stub.url))
    assert (reply.content, reply.response_metadata["finish_reason"], reply.usage_metadata) == ("", "length", None)


def test_cut_off_arguments_make_an_invalid_call(ask):
    calls = [call("look", '{"path": "a.py"}'), call("look", '{"path": "/ho', "c2"), call("ls", "", "c3")]
    with StubServer(lambda body: {"tool_calls": calls}) as stub:
        reply = ask(ServerModel("stub", stub.url).bind_tools([TOOL]))
    assert [(c["id"], c["args"]) for c in reply.tool_calls] == [("c1", {"path": "a.py"}), ("c3", {})]
    assert [c["id"] for c in reply.invalid_tool_calls] == ["c2"]


def test_streamed_calls_that_share_an_index_stay_apart():
    events = [delta(tool_calls=[{**call("look", f'{{"n": {n}}}', f"c{n}"), "index": 0}]) for n in (1, 2)]
    with StubServer(lambda body: sse(*events)) as stub:
        assert [c["args"] for c in WAYS["stream"](ServerModel("stub", stub.url)).tool_calls] == [{"n": 1}, {"n": 2}]


def test_a_request_holds_every_call_and_no_reasoning():
    earlier = AIMessage(
        "<think>MARKER</think>\n",
        additional_kwargs={"reasoning_content": "MARKER"},
        tool_calls=[{"id": "c1", "name": "look", "args": {"q": "é"}}],
        invalid_tool_calls=[{"id": "c2", "name": "look", "args": "{oops"}],
    )
    blocks = AIMessage([{"type": "reasoning", "reasoning": "MARKER"}, {"type": "text", "text": "Done."}])
    messages = [SystemMessage("s"), HumanMessage("u"), earlier, ToolMessage("r", tool_call_id="c1", name="x"), blocks]
    with StubServer() as stub:
        ServerModel("stub", stub.url, temperature=0, extra_body={"seed": 1}).invoke(messages, stop=["."], max_tokens=9)
    calls = [call("look", '{"q": "é"}'), call("look", "{}", "c2")]
    assert stub.requests[0].pop("messages") == [
        {"role": "system", "content": "s"},
        {"role": "user", "content": "u"},
        {"role": "assistant", "content": None, "tool_calls": calls},
        {"role": "tool", "content": "r", "tool_call_id": "c1"},
        {"role": "assistant", "content": "Done."},
    ]
    caps = {"max_tokens": 9, "max_completion_tokens": 9}
    assert stub.requests == [{"model": "stub", "temperature": 0, "stop": ["."], "seed": 1, **caps}]


@pytest.mark.parametrize(
    ("usage", "total", "cached"),
    [
        ({"prompt_tokens": 100, "prompt_tokens_details": {"cached_tokens": 60}}, 100, 60),
        ({"prompt_tokens": 100, "prompt_tokens_details": None, "completion_tokens_details": None}, 100, 0),
        ({"prompt_tokens": 100, "prompt_tokens_details": {"cached_tokens": None}}, 100, 0),
        ({"prompt_tokens": 10, "prompt_tokens_details": {"cached_tokens": 90}}, 100, 90),
        ({"prompt_tokens": 70, "prompt_tokens_details": {"cached_tokens": 30}, "total_tokens": 105}, 100, 30),
        ({"prompt_tokens": 70, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 10}, 100, 20),
        ({"input_tokens": 10, "cache_read_input_tokens": 90}, 100, 90),
        (
            {"prompt_tokens": 100, "cache_read_input_tokens": 60, "prompt_tokens_details": {"cached_tokens": 60}},
            100,
            60,
        ),
        ({"prompt_tokens": 100, "prompt_cache_hit_tokens": 64, "prompt_cache_miss_tokens": 36}, 100, 64),
        ({"prompt_tokens": 64, "prompt_cache_hit_tokens": 36, "prompt_cache_miss_tokens": 64}, 100, 36),
    ],
)
def test_input_tokens_include_cached_ones(usage, total, cached):
    with StubServer(lambda body: {"content": "ok", "usage": {**usage, "completion_tokens": 5}}) as stub:
        counted = ServerModel("stub", stub.url).invoke("hi").usage_metadata
    assert (counted["input_tokens"], counted["input_token_details"]["cache_read"]) == (total, cached)
    assert (counted["output_tokens"], counted["total_tokens"]) == (5, total + 5)


@pytest.mark.parametrize("way", ["stream", "astream"])
def test_cumulative_usage_in_a_stream_counts_once(way):
    events = [{**delta(content="a"), "usage": {"prompt_tokens": 10, "completion_tokens": n}} for n in (1, 2, 3)]
    with StubServer(lambda body: sse(*events, delta("stop"))) as stub:
        reply = WAYS[way](ServerModel("stub", stub.url))
    assert (reply.content, reply.usage_metadata["total_tokens"]) == ("aaa", 13)


def test_a_stream_survives_comments_crlf_and_unicode_line_breaks():
    event = json.dumps(delta("stop", content="a\u2028b"), ensure_ascii=False)
    raw = Raw(200, f": ping\r\n\r\ndata:{event}", {"Content-Type": "text/event-stream; charset=utf-8"})
    with StubServer(lambda body: raw) as stub:
        assert WAYS["stream"](ServerModel("stub", stub.url)).content == "a\u2028b"


def test_a_server_that_cannot_stream_still_answers(ask):
    with StubServer(lambda body: Raw(200, {"choices": [{"message": {"content": "whole"}}]})) as stub:
        assert ask(ServerModel("stub", stub.url)).content == "whole"


@pytest.mark.parametrize("way", ["stream", "astream"])
@pytest.mark.parametrize(
    ("raw", "words"),
    [
        (sse(delta(content="half"), done=False), "ended early"),
        (sse(delta(content="half"), {"error": {"message": "engine died"}}), "engine died"),
        (Raw(200, "data: {oops\n\n", {"Content-Type": "text/event-stream"}), "oops"),
    ],
)
def test_a_broken_stream_is_an_error(way, raw, words):
    with StubServer(lambda body: raw) as stub, pytest.raises(ModelError, match=words):
        WAYS[way](ServerModel("stub", stub.url))
    assert len(stub.requests) == 1


def test_many_calls_at_once_in_successive_loops_each_get_their_own_reply():
    everyone = threading.Barrier(120, timeout=60)

    def reply(body):
        everyone.wait()
        return body["messages"][0]["content"]

    async def burst(model):
        return await asyncio.gather(*(model.ainvoke(str(n)) for n in range(120)))

    with StubServer(reply) as stub:
        model = ServerModel("stub", stub.url)
        replies = asyncio.run(burst(model)) + asyncio.run(burst(model))
    assert [reply.content for reply in replies] == [str(n) for n in range(120)] * 2
    assert sum(reply.usage_metadata["output_tokens"] for reply in replies) == stub.usage["completion_tokens"]


def test_calls_reuse_a_connection():
    async def twice(model):
        await model.ainvoke("hi")
        await astream(model, "hi")
        await model.ainvoke("hi")

    with StubServer() as stub:
        model = ServerModel("stub", stub.url)
        for way in ("invoke", "stream", "invoke"):
            WAYS[way](copy.deepcopy(model))
        asyncio.run(twice(model))
    assert len(stub.connections) == 2


def test_openai_itself_gets_one_spelling_of_the_cap(monkeypatch):
    sent = []

    def answer(request):
        sent.append(request)
        return httpx2.Response(200, json={"choices": [{"message": {"content": "ok"}}]})

    monkeypatch.setattr(transport, "_pool", lambda proxy: httpx2.MockTransport(answer))
    monkeypatch.setenv("OPENAI_API_KEY", f"{KEY}\n")
    ServerModel("gpt-5", max_tokens=7).invoke("hi")
    assert sent[0].url == "https://api.openai.com/v1/chat/completions"
    assert sent[0].headers["authorization"] == f"Bearer {KEY}"
    assert {k: v for k, v in json.loads(sent[0].content).items() if "max" in k} == {"max_completion_tokens": 7}


@pytest.mark.parametrize(
    ("given", "base"),
    [
        ("http://host:81", "http://host:81/v1"),
        (" http://host/v1/ ", "http://host/v1"),
        ("https://host/api/v2/chat/completions", "https://host/api/v2"),
        ("http://[::1]:81/", "http://[::1]:81/v1"),
    ],
)
def test_the_base_url_is_tidied(given, base, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", given)
    assert ServerModel(model_name="stub").base_url == base


@pytest.mark.parametrize(
    "url",
    ["host:81", "ftp://host", "http://", "http://host:x", "http://host:99999", "http://a b", "http://u:1/hush@host"],
)
def test_a_bad_url_is_an_input_error(url):
    with pytest.raises(InputError, match="not a valid server URL") as caught:
        ServerModel("stub", url)
    assert "hush" not in str(caught.value)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({}, "OpenAI needs an API key"),
        ({"api_key": "two\nlines"}, "line break"),
        ({"api_key": KEY, "timeout": "soon"}, "timeout"),
        ({"api_key": KEY, "max_tokens": 0}, "max_tokens"),
    ],
)
def test_bad_settings_are_input_errors(fields, words):
    with pytest.raises(InputError, match=words):
        ServerModel("stub", **fields)


def test_a_proxy_is_used_except_for_this_machine(monkeypatch):
    monkeypatch.setenv("http_proxy", "http://proxy.invalid:81")
    monkeypatch.setenv("no_proxy", "near.invalid")
    proxies = [Address.parse(f"http://{host}").proxy for host in ("far.invalid", "near.invalid", "127.0.0.1")]
    assert proxies == ["http://proxy.invalid:81", None, None]


def test_traces_name_the_provider_and_model():
    params = ServerModel("stub", "http://host")._get_ls_params()
    assert (params["ls_provider"], params["ls_model_name"]) == ("openai", "stub")


def test_thinking_off_merges_with_the_extra_body():
    with StubServer() as stub:
        model = ServerModel("stub", stub.url, extra_body={"chat_template_kwargs": {"a": 1}})
        model.invoke("hi", thinking=False)
        model.invoke("hi")
    assert [body["chat_template_kwargs"] for body in stub.requests] == [{"a": 1, "enable_thinking": False}, {"a": 1}]


def constrained_passes(first_reply, ask=WAYS["invoke"], first=None, **fields):
    """Whether a first pass, its repair and the next first pass are constrained."""
    with StubServer(script(first_reply, "ok")) as stub:
        model = ServerModel("stub", stub.url, **fields)
        ask(model, form=FORM, **(first or {}))
        ask(model, form=FORM, repair=True)
        ask(model, form=FORM)
    for body in stub.requests:
        assert "response_format" not in body or body["response_format"]["json_schema"]["schema"] == FORM.json_schema()
    return ["response_format" in body for body in stub.requests]


@pytest.mark.parametrize(
    ("enforce", "expected"),
    [
        ("auto", [False, True, False]),
        ("always", [True, True, True]),
        ("repair", [False, True, False]),
        ("never", [False, False, False]),
    ],
)
def test_when_a_model_that_does_not_think_is_constrained(ask, enforce, expected):
    assert constrained_passes("plain", ask, enforce=enforce) == expected


THOUGHT_UNSEEN = {"prompt_tokens": 1, "completion_tokens": 9, "completion_tokens_details": {"reasoning_tokens": 8}}


@pytest.mark.parametrize(
    "reply",
    [
        {"content": "a", "reasoning": "hm"},
        "some musing</think>a",
        {"content": "a", "usage": THOUGHT_UNSEEN},
        {"content": "cut off before any tag", "finish_reason": "length"},
    ],
)
def test_a_model_that_may_think_is_constrained_only_on_repairs(ask, reply):
    assert constrained_passes(reply, ask) == [False, True, False]


def test_a_reply_with_thinking_off_is_no_evidence():
    assert constrained_passes("plain", first={"thinking": False}) == [False, True, False]


def test_no_constraint_goes_beside_tools():
    with StubServer() as stub:
        ServerModel("stub", stub.url, enforce="always").bind_tools([TOOL]).invoke("hi", form=FORM, repair=True)
    assert stub.requests[0]["tools"] == [TOOL]
    assert "response_format" not in stub.requests[0]


def test_reasoning_that_vanishes_under_a_constraint_is_warned_of_once(caplog):
    with StubServer(lambda body: "{}" if "response_format" in body else "<think>hm</think>a") as stub:
        model = ServerModel("stub", stub.url, enforce="always")
        model.invoke("hi")
        model.invoke("hi", form=FORM, repair=True)
        model.invoke("hi", form=FORM, thinking=False)
        assert not caplog.records
        model.invoke("hi", form=FORM)
        model.invoke("hi", form=FORM)
    assert ["no reasoning" in message for message in caplog.messages] == [True]
