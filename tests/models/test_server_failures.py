"""Refusals that a changed request gets past, retries, and the errors for what remains."""

import base64
import logging
import socket
import time
import traceback

import pytest
from langchain_core.load import dumps
from server_calls import FORM, KEY, WAYS, error, script
from stub_server import Raw, StubServer

from pactgraph.errors import ContextError, ModelError
from pactgraph.models.server import ServerModel, endpoint


@pytest.fixture(autouse=True)
def clean_settings(monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL", "PACTGRAPH_TIMEOUT"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(endpoint, "FIRST_BACKOFF", 0.0)


@pytest.fixture(params=WAYS)
def ask(request):
    return WAYS[request.param]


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
