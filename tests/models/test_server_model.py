import asyncio
import base64
import copy
import json
import logging
import socket
import threading
import time
import traceback

import httpx2
import pytest
from langchain_core.load import dumps
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from stub_server import Raw, StubServer, sse

from pactgraph.errors import ContextError, InputError, ModelError
from pactgraph.models.server import ServerModel, endpoint, transport
from pactgraph.models.server.address import Address
from pactgraph.protocols.form import Field, Form

FORM = Form((Field("result", "Result"),))
TOOL = {"type": "function", "function": {"name": "look", "parameters": {"type": "object", "properties": {}}}}
KEY = "secret-key-0123456789"


@pytest.fixture(autouse=True)
def clean_settings(monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL", "PACTGRAPH_TIMEOUT"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(endpoint, "FIRST_BACKOFF", 0.0)


def _sum(chunks):
    return sum(chunks[1:], chunks[0])


async def _astream(model, prompt, **options):
    return _sum([chunk async for chunk in model.astream(prompt, **options)])


WAYS = {
    "invoke": lambda model, prompt="hi", **options: model.invoke(prompt, **options),
    "ainvoke": lambda model, prompt="hi", **options: asyncio.run(model.ainvoke(prompt, **options)),
    "stream": lambda model, prompt="hi", **options: _sum(list(model.stream(prompt, **options))),
    "astream": lambda model, prompt="hi", **options: asyncio.run(_astream(model, prompt, **options)),
}


@pytest.fixture(params=WAYS)
def ask(request):
    return WAYS[request.param]


def script(*replies):
    """Give these replies in turn, then the last one for ever."""
    queue = list(replies)
    return lambda body: queue.pop(0) if len(queue) > 1 else queue[0]


def error(message, status=400, headers=None, **fields):
    return Raw(status, {"error": {"message": message, **fields}}, headers or {})


def call(name, arguments, id_="c1"):
    return {"id": id_, "type": "function", "function": {"name": name, "arguments": arguments}}


def delta(finish=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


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
        await _astream(model, "hi")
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
    ("name", "refusal"),
    [
        ("max_tokens", error("Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")),
        ("max_completion_tokens", error("Unrecognized request argument supplied: max_completion_tokens")),
        ("chat_template_kwargs", error("Unknown parameter.", param="chat_template_kwargs")),
        ("response_format", error("This response_format type is unavailable now")),
        (
            "stream_options",
            Raw(422, {"detail": [{"loc": ["body", "stream_options"], "msg": "Extra inputs are not permitted"}]}),
        ),
    ],
)
def test_an_unsupported_parameter_is_dropped_for_good(name, refusal):
    with StubServer(lambda body: refusal if name in body else "ok") as stub:
        model = ServerModel("stub", stub.url)
        for _ in range(2):
            assert WAYS["stream"](model, form=FORM, repair=True, thinking=False).content == "ok"
    assert len(stub.requests) == 3
    assert set(stub.requests[0]) - set(stub.requests[2]) == {name}


def test_the_last_cap_is_never_dropped():
    def reply(body):
        return error(f"Unknown parameter: {'max_tokens' if 'max_tokens' in body else 'max_completion_tokens'}")

    with StubServer(reply) as stub, pytest.raises(ModelError, match="Unknown parameter: max_completion_tokens"):
        ServerModel("stub", stub.url).invoke("hi")
    assert len(stub.requests) == 2


def test_a_schema_that_the_server_rejects_is_dropped_for_that_call_only():
    with StubServer(script(error("Invalid schema for response_format 'reply': too many enum values"), "ok")) as stub:
        model = ServerModel("stub", stub.url)
        model.invoke("hi", form=FORM, repair=True)
        model.invoke("hi", form=FORM, repair=True)
    assert ["response_format" in body for body in stub.requests] == [True, False, True]


LIMIT = "This model's maximum context length is 4096 tokens"


@pytest.mark.parametrize(
    ("message", "cap"),
    [
        (f"{LIMIT}. However, you requested 6000 tokens (1000 in the messages, 5000 in the completion).", 3096),
        (f"'max_tokens' is too large: 5000. {LIMIT} and your request has 1000 input tokens (5000 > 4096 - 1000)", 3096),
        ("input length and `max_tokens` exceed context limit: 1000 + 5000 > 4096, decrease input length", 3096),
        ("`inputs` tokens + `max_new_tokens` must be <= 4096. Given: 1000 `inputs` tokens and 5000", 3096),
        (f"{LIMIT}. However, you requested 5000 output tokens and your prompt contains at least 2 input tokens", 2047),
        ("max_completion_tokens=5000 cannot be greater than max_model_len=4096. Please request fewer", 4096),
        ("max_tokens is too large: 5000. This model supports at most 2048 completion tokens, whereas", 2048),
        ("Invalid max_tokens value, the valid range of max_tokens is [1, 2048]", 2048),
        ("`max_tokens` must be less than or equal to `2048`, which is less than the `context_window`", 2048),
    ],
)
def test_a_cap_that_cannot_fit_is_lowered(message, cap):
    with StubServer(script(error(message), "ok")) as stub:
        assert ServerModel("stub", stub.url, max_tokens=5000).invoke("hi").content == "ok"
    assert [(body["max_tokens"], body["max_completion_tokens"]) for body in stub.requests] == [(5000, 5000), (cap, cap)]


def test_an_output_limit_is_remembered():
    refusal = error("This model supports at most 100 completion tokens")
    with StubServer(lambda body: refusal if body["max_tokens"] > 100 else "ok") as stub:
        model = ServerModel("stub", stub.url)
        model.invoke("hi")
        model.invoke("hi")
    assert [body["max_tokens"] for body in stub.requests] == [4096, 100, 100]


@pytest.mark.parametrize(
    ("refusal", "words"),
    [
        (error(f"{LIMIT}. However, your prompt contains at least 4097 input tokens"), "at least 4097 tokens.*4096"),
        (error(f"{LIMIT}. However, your messages resulted in 5000 tokens."), "of 5000 tokens.*4096"),
        (error(f"{LIMIT}. However, you requested 5100 tokens (5000 in the messages, 100 in the completion)"), "5000"),
        (error("too big", 500, type="exceed_context_size_error", n_prompt_tokens=5000, n_ctx=4096), "5000.*4096"),
        (error("prompt is too long: 5000 tokens > 4096 maximum"), "5000.*4096"),
        (error(f"{LIMIT}. However, your prompt contains 500150 characters"), "500150 characters.*4096"),
        (error("max_tokens must be at least 1, got 0.", param="max_tokens"), "The prompt does not fit"),
        (error("Too long.", code="context_length_exceeded"), "The prompt does not fit"),
    ],
)
def test_a_prompt_over_the_context_is_a_context_error(refusal, words):
    with StubServer(lambda body: refusal) as stub, pytest.raises(ContextError, match=words):
        ServerModel("stub", stub.url).invoke("hi")
    assert len(stub.requests) == 1


def test_passing_failures_are_retried_with_a_warning_each(ask, caplog):
    with StubServer(script(error("slow down", 429), Raw(503, "busy"), "ok")) as stub:
        assert ask(ServerModel("stub", stub.url)).content == "ok"
    assert [(r.name, r.levelname) for r in caplog.records] == [("pactgraph", "WARNING")] * 2
    assert "HTTP 429; retry 1 of 2" in caplog.messages[0]


def test_waits_grow_and_honour_retry_after(monkeypatch):
    waits = []
    monkeypatch.setattr(endpoint, "FIRST_BACKOFF", 1.0)
    monkeypatch.setattr(time, "sleep", waits.append)
    with StubServer(script(Raw(500), Raw(500), Raw(429, "", {"Retry-After": "17"}), "ok")) as stub:
        ServerModel("stub", stub.url, max_retries=3).invoke("hi")
    assert waits == [pytest.approx(1, rel=0.25), pytest.approx(2, rel=0.25), 17]


@pytest.mark.parametrize(
    ("raw", "requests", "words"),
    [
        (error("bad temperature"), 1, r"refused the request \(HTTP 400: bad temperature\)"),
        (error("who?", 401), 1, r"wants an API key.*OPENAI_API_KEY"),
        (error("no", 403), 1, "HTTP 403"),
        (Raw(404, "404 page not found"), 1, "no chat API.*/v1"),
        (Raw(308, "", {"Location": "/elsewhere"}), 1, "redirects to /elsewhere"),
        (error("boom", 500), 3, r"failed \(HTTP 500: boom\)"),
        (Raw(502, "<html><title>Bad Gateway</title><body>" + "x" * 999), 3, "web page titled 'Bad Gateway'"),
        (error("slow down", 429), 3, "limiting requests"),
        (error("pay up", 429, code="insufficient_quota"), 1, "quota"),
        (error("tomorrow", 429, {"Retry-After": "86400"}), 1, "wait of 86400 s"),
        (error("later", 503, {"Retry-After": "Fri, 01 Jan 2100 00:00:00 GMT"}), 1, "asks for a wait"),
        (Raw(200, "<!doctype html><p>Welcome"), 1, "did not answer with a chat completion.*web page"),
        (Raw(200, b"\xff\x00\x1b[2J"), 1, "did not answer with a chat completion"),
        (Raw(200, {"choices": []}), 1, "did not answer with a chat completion"),
        (Raw(200, [1]), 1, "did not answer with a chat completion"),
        (error("upstream died", 200), 1, "upstream died"),
        (Raw(0), 2, "broke off"),
    ],
)
def test_a_failure_is_one_short_line(ask, raw, requests, words):
    with StubServer(lambda body: raw) as stub, pytest.raises(ModelError, match=words) as caught:
        ask(ServerModel("stub", stub.url))
    assert len(stub.requests) == requests
    assert str(caught.value).isprintable() and len(str(caught.value)) < 300


def test_an_unknown_model_lists_what_is_served():
    refusal = error("The model `typo` does not exist.", 404)
    with StubServer(lambda body: refusal) as stub, pytest.raises(ModelError, match=r"no model 'typo'.*serves: stub"):
        ServerModel("typo", stub.url).invoke("hi")
    assert stub.paths == ["/v1/chat/completions", "/v1/models"]


def test_a_server_that_is_down_is_not_retried(ask, caplog):
    with socket.socket() as bound:  # bound but not listening: refused, and nothing else can take the port
        bound.bind(("127.0.0.1", 0))
        with pytest.raises(ModelError, match=r"Cannot connect.*running"):
            ask(ServerModel("stub", f"http://127.0.0.1:{bound.getsockname()[1]}"))
    assert not caplog.records


def test_a_slow_server_is_retried_once(ask, monkeypatch, caplog):
    monkeypatch.setenv("PACTGRAPH_TIMEOUT", "0.05")
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(ModelError, match=r"nothing for 0\.05 s"):
        ask(ServerModel("stub", f"http://127.0.0.1:{silent.getsockname()[1]}", max_retries=5))
    assert len(caplog.records) == 1


@pytest.mark.parametrize("status", [200, 400, 401, 500])
def test_secrets_appear_nowhere(status, caplog):
    caplog.set_level(logging.DEBUG)
    basic = base64.b64encode(b"ann:p@ss-word").decode()
    echo = f"Bad key {KEY}, sk-abcd****wxyz, p@ss-word, Basic {basic}, in-the-query"
    with StubServer(lambda body: error(echo, status)) as stub:
        url = stub.url.replace("//", "//ann:p%40ss-word@") + "?key=in-the-query"
        model = ServerModel("stub", url, api_key=KEY)
        with pytest.raises(ModelError, match="Bad key") as caught:
            model.invoke("hi")
    assert stub.headers[0]["Authorization"] == f"Basic {basic}"
    assert stub.paths[0] == "/v1/chat/completions?key=in-the-query"
    views = [model, model.model_dump(), model.model_dump_json(), dumps(model), model._identifying_params, caplog.text]
    shown = repr(views) + "".join(traceback.format_exception(caught.value))
    assert [secret for secret in (KEY, "wxyz", "ss-word", basic, "in-the-query") if secret in shown] == []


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
        ("auto", [False, True, True]),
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
