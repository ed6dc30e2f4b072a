"""`pactgraph proxy`, over real sockets."""

import asyncio
import gzip
import json
import logging
import socket
import sys
import threading
import time
from contextlib import ExitStack
from types import SimpleNamespace

import aiohttp
import httpx
import openai
import pytest
from collector import Collector
from histories import OPENING, history, requests_of
from proxied import proxy_command, proxy_to, serving, until
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.routing import Mount
from stub_server import Raw, StubServer

from pactgraph import rewrite_history
from pactgraph.cli import main
from pactgraph.compaction.rewrite import RewriteRule
from pactgraph.compaction.transcript import NotUnderstood

CHAT = {"model": "stub", "messages": history(20)}
EVENTS = [(b"content-type", b"text/event-stream")]


@pytest.fixture(scope="module")
def http():
    with httpx.Client(trust_env=False, timeout=60) as client:
        yield client


def upstream_that(answer):
    """An upstream scripted by `answer(request, write)`. The first write starts a stream, and None ends it."""

    async def app(scope, receive, send):
        started = []

        async def write(data):
            if not started:
                started.append(await send({"type": "http.response.start", "status": 200, "headers": EVENTS}))
            await send({"type": "http.response.body", "body": data or b"", "more_body": data is not None})

        request = Request(scope, receive)
        await request.body()
        await answer(request, write)

    return serving(SimpleNamespace(app=Starlette(routes=[Mount("", app)])))


async def echo(request, write):
    seen = {"method": request.method, "path": request.scope["raw_path"].decode(), "query": request.url.query}
    await write(json.dumps({**seen, "headers": dict(request.headers), "body": (await request.body()).hex()}).encode())
    await write(None)


def error_of(response):
    error = response.json()["error"]
    assert error.keys() == {"message", "type", "param", "code"}
    return response.status_code, error["code"]


@pytest.mark.parametrize("mode", ["fold", "paper"])
def test_openais_client_has_its_history_rewritten_and_all_else_passed_on(mode):
    image = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AA"}}]}
    messages, unknown = [*history(20), image], {"chat_template_kwargs": {"é": [2**70, 0.1, None]}}
    with StubServer(lambda body: "Fixed, at last.") as upstream, proxy_to(upstream.url, mode=mode) as url:
        client = openai.OpenAI(base_url=url, api_key="sk-the-callers")
        reply = client.chat.completions.create(model="stub", messages=messages, extra_body=unknown)
        chunks = client.chat.completions.create(model="stub", messages=messages, stream=True)
        assert "".join(c.choices[0].delta.content or "" for c in chunks) == "Fixed, at last."
        assert client.models.list().data[0].id == "stub"
    assert reply.choices[0].message.content == "Fixed, at last."
    assert upstream.requests[0] == {"model": "stub", "messages": rewrite_history(messages, mode=mode), **unknown}
    assert upstream.requests[1]["messages"] == upstream.requests[0]["messages"] != messages
    assert upstream.headers[0]["authorization"] == "Bearer sk-the-callers"


def test_other_routes_keep_their_method_path_query_headers_and_bytes(http):
    with upstream_that(echo) as upstream, proxy_to(upstream.replace("/v1", "/api/v1?api-version=1")) as url:
        headers = {"x-team": "a", "connection": "x-hop", "x-hop": "b"}
        seen = http.put(f"{url}/files/a%2Fb?x=%20", content=b"\xff{", headers=headers).json()
        assert http.get(url.replace("/v1", "/metrics")).json()["path"] == "/api/metrics"
        assert (
            http.post(url.replace("/v1", "/chat/completions"), json=CHAT).json()["path"] == "/api/v1/chat/completions"
        )
    assert [seen[key] for key in ("method", "path", "body")] == ["PUT", "/api/v1/files/a%2Fb", "ff7b"]
    assert seen["query"] == "api-version=1&x=%20"
    assert seen["headers"]["x-team"] == "a" and not {"x-hop", "content-type"} & seen["headers"].keys()


@pytest.mark.parametrize(
    ("body", "measure_only", "logged"),
    [
        ({"messages": OPENING}, False, "0 of 0 turns rewritten"),
        (CHAT, True, "turns would be rewritten"),
        ({"messages": history(20)[:-1]}, False, "unchanged: message 40 has a call without a result"),
        ({"messages": "hello"}, False, "unchanged: the request has no list"),
        ({**CHAT, "top_p": float("inf")}, False, "unchanged: the request has a number that is not finite"),
        ([], False, "unchanged: the request has no list"),
    ],
)
def test_a_request_that_is_not_rewritten_goes_byte_for_byte(body, measure_only, logged, http, caplog):
    caplog.set_level(logging.INFO, "pactgraph.proxy")
    data = json.dumps(body, indent=3).encode()
    with upstream_that(echo) as upstream, proxy_to(upstream, measure_only=measure_only) as url:
        assert http.post(f"{url}/chat/completions", content=data).json()["body"] == data.hex()
    assert logged in caplog.text


@pytest.mark.parametrize(
    ("details", "logged"),
    [
        ({"prompt_tokens_details": None}, "cache not reported"),
        ({"prompt_tokens_details": {"cached_tokens": None}}, "cache not reported"),
        ({"prompt_tokens_details": {"cached_tokens": 0}}, "0 cached"),
        ({"prompt_cache_hit_tokens": 64}, "64 cached"),
    ],
)
def test_a_cache_that_is_not_reported_is_not_logged_as_missed(details, logged, http, caplog):
    caplog.set_level(logging.INFO, "pactgraph.proxy")
    reply = Raw(200, {"usage": {"prompt_tokens": 90, "completion_tokens": 1, **details}})
    with StubServer(lambda body: reply) as upstream, proxy_to(upstream.url) as url:
        http.post(f"{url}/chat/completions", json=CHAT)
    assert f"90 input tokens, {logged}" in caplog.text


def test_a_compressed_request_is_passed_on(http):
    data = gzip.compress(json.dumps(CHAT).encode())
    with upstream_that(echo) as upstream, proxy_to(upstream) as url:
        seen = http.post(f"{url}/chat/completions", content=data, headers={"content-encoding": "gzip"}).json()
    assert (seen["body"], seen["headers"]["content-encoding"]) == (data.hex(), "gzip")


def test_a_failed_rewrite_leaves_the_history_untouched(http, caplog, monkeypatch):
    monkeypatch.setattr(RewriteRule, "apply", lambda self, messages: {}["the content"])
    with StubServer() as upstream, proxy_to(upstream.url) as url:
        assert http.post(f"{url}/chat/completions", json=CHAT).status_code == 200
    assert upstream.requests == [CHAT]
    assert "the rewrite failed with KeyError" in caplog.text and "the content" not in caplog.text


def test_a_large_history_is_rewritten_too(http):
    messages = history(400)
    with StubServer() as upstream, proxy_to(upstream.url) as url:
        http.post(f"{url}/chat/completions", json={"messages": messages})
    assert upstream.requests[0]["messages"] == rewrite_history(messages) != messages


@pytest.mark.parametrize("status", [400, 401, 429, 500])
def test_an_upstream_error_keeps_its_status_headers_and_body(status, http):
    refusal = Raw(status, "<h1>no</h1>", {"Retry-After": "7", "Content-Type": "text/html", "Set-Cookie": "a=1"})
    with StubServer(lambda body: refusal) as upstream, proxy_to(upstream.url) as url:
        response = http.post(f"{url}/chat/completions", json=CHAT)
        http.cookies.clear()
        http.post(f"{url}/chat/completions", json=CHAT)
    assert (response.status_code, response.text, response.headers["retry-after"]) == (status, "<h1>no</h1>", "7")
    # After a 400, the original is sent too.
    assert len(upstream.requests) == (4 if status == 400 else 2) and "cookie" not in upstream.headers[-1]


def test_it_talks_to_the_configured_upstream_only(http):
    with StubServer() as other:
        moved = Raw(307, "", {"Location": f"{other.url}/chat/completions"})
        host = httpx.URL(other.url).netloc.decode()
        with StubServer(lambda body: moved) as upstream, proxy_to(upstream.url) as url:
            assert http.post(f"{url}/chat/completions", json=CHAT).status_code == 307
            http.get(f"{url}/models", headers={"host": host, "x-forwarded-host": host})
            for target in (f"{other.url}/models", f"//{host}/v1/models", f"@{host}/v1/models"):
                http.get(url, extensions={"target": target.encode()})
    assert not other.connections and "/v1/models" in upstream.paths


def test_malformed_and_oversized_bodies_are_refused_in_openais_shape(http):
    with StubServer() as upstream, proxy_to(upstream.url, max_body=2**20) as url:
        for body in (b"", b'{"messages": [', b'"\xff"', b"[" * 100_000):
            assert error_of(http.post(f"{url}/chat/completions", content=body)) == (400, "invalid_json")
        for body in (b" " * (2**20 + 1), iter([b" " * 2**19] * 3)):
            response = http.post(f"{url}/chat/completions", content=body)
            assert error_of(response) == (413, "request_too_large") and "1 MB" in response.text
        assert not upstream.paths
        assert http.post(f"{url}/chat/completions", json=CHAT).status_code == 200


def test_a_dead_upstream_is_a_502_and_a_silent_one_a_504(http):
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        with proxy_to(f"http://me:hunter2@127.0.0.1:{held.getsockname()[1]}/v1?key=hunter2", timeout=0.2) as url:
            refused = http.post(f"{url}/chat/completions", json=CHAT)
            held.listen()
            silent = http.post(f"{url}/chat/completions", json={"messages": OPENING})
    assert (error_of(refused), error_of(silent)) == ((502, "upstream_error"), (504, "upstream_timeout"))
    assert "hunter2" not in refused.text + silent.text
    with StubServer(lambda body: Raw(0)) as upstream, proxy_to(upstream.url) as url:
        assert error_of(http.post(f"{url}/chat/completions", json=CHAT)) == (502, "upstream_error")


def test_each_chunk_arrives_before_the_next_is_made(http):
    arrived = threading.Semaphore(0)

    async def answer(request, write):
        for n in range(3):
            await write(b"data: %d\n\n" % n)
            await asyncio.to_thread(arrived.acquire, timeout=30)
        await write(None)

    chunks = []
    with upstream_that(answer) as upstream, proxy_to(upstream) as url:  # noqa: SIM117
        with http.stream("POST", f"{url}/chat/completions", json=CHAT, timeout=20) as response:
            for chunk in response.iter_raw():
                chunks.append(chunk)
                arrived.release()
    assert chunks == [b"data: 0\n\n", b"data: 1\n\n", b"data: 2\n\n"]


def test_a_stream_that_breaks_off_is_an_error_and_not_a_short_reply():
    async def answer(request, write):
        await write(b'data: {"choices": []}\n\n')

    with (
        upstream_that(answer) as upstream,
        proxy_to(upstream) as url,
        pytest.raises(openai.APIError, match="broke off"),
    ):
        list(openai.OpenAI(base_url=url, api_key="x", max_retries=0).chat.completions.create(**CHAT, stream=True))


@pytest.mark.parametrize("streaming", [False, True])
def test_a_client_that_disconnects_cancels_the_upstream_call(streaming, caplog):
    asked, cancelled = threading.Event(), threading.Event()

    async def answer(request, write):
        if streaming:
            await write(b"data: 1\n\n")
        asked.set()
        assert (await request.receive())["type"] == "http.disconnect"
        cancelled.set()

    with upstream_that(answer) as upstream, proxy_to(upstream) as url:
        with socket.create_connection(("127.0.0.1", httpx.URL(url).port)) as client:
            client.sendall(b"POST /v1/chat/completions HTTP/1.1\r\nHost: x\r\nContent-Length: 2\r\n\r\n{}")
            assert asked.wait(30) and not cancelled.is_set()
            assert not streaming or client.recv(12) == b"HTTP/1.1 200"
        assert cancelled.wait(30)
    assert "the client disconnected" in caplog.text


def test_more_streams_than_a_default_pool_holds_are_open_at_once():
    everyone = asyncio.Barrier(120)

    async def answer(request, write):
        await everyone.wait()
        await write((await request.json())["model"].encode())
        await write(None)

    async def ask_all(url):
        async def ask(n):
            async with session.post(f"{url}/chat/completions", json={"model": str(n), "messages": OPENING}) as reply:
                return int(await reply.text())

        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
            return await asyncio.wait_for(asyncio.gather(*map(ask, range(120))), 30)

    with upstream_that(answer) as upstream, proxy_to(upstream) as url:
        assert asyncio.run(ask_all(url)) == list(range(120))


def test_a_burst_of_rewrites_holds_up_no_request_that_is_ready(monkeypatch):
    request = b'POST /v1/chat/completions HTTP/1.1\r\nHost: x\r\nContent-Length: 17\r\n\r\n{"messages": [1]}'
    all_sent, sent_on = threading.Event(), []

    def slow(self, messages):
        all_sent.wait(30)
        time.sleep(0.02)
        sent_on.append(len(upstream.paths))
        raise NotUnderstood

    monkeypatch.setattr(RewriteRule, "apply", slow)
    with StubServer(lambda body: Raw(200)) as upstream, proxy_to(upstream.url) as url, ExitStack() as stack:
        clients = [stack.enter_context(socket.create_connection(("127.0.0.1", httpx.URL(url).port))) for _ in range(40)]
        for client in clients:
            client.sendall(request)
        all_sent.set()
        assert all(client.recv(12) == b"HTTP/1.1 200" for client in clients)
    assert sent_on[-1] > 1


@pytest.mark.slow
def test_the_command_logs_and_traces_the_figures_of_replay_and_no_secrets(tmp_path, http, capsys):
    requests, caller = requests_of(history(16)), "ab" * 16
    with Collector() as collector, StubServer(lambda body: "a private reply") as upstream:  # noqa: SIM117
        with proxy_command(tmp_path, upstream.url, "--json", "--trace", collector.url) as proxy:
            for n, messages in enumerate(requests):
                headers = {"authorization": "Bearer hunter2"} | (
                    {} if n else {"traceparent": f"00-{caller}-{'c' * 16}-01"}
                )
                body = {
                    "model": "stub",
                    "messages": messages,
                    "stream": n % 2 == 0,
                    "stream_options": {"include_usage": True},
                }
                http.post(f"{proxy.url}/chat/completions?key=hunter2", json=body, headers=headers)
    assert proxy.url.startswith("http://127.0.0.1:") and proxy.process.returncode == 0
    said = proxy.log.read_text() + proxy.out.read_text() + collector.raw.decode("latin-1")
    assert not any(secret in said for secret in ("hunter2", "private reply", "till", "fox"))

    (tmp_path / "run.json").write_text(json.dumps([*requests[-1], {"role": "assistant", "content": "Done."}]))
    assert main(["replay", str(tmp_path / "run.json"), "--json"]) == 0
    replayed = json.loads(capsys.readouterr().out)["total"]
    before, fold = replayed["before"], replayed["fold"]
    assert f"Over 17 requests: sent {before['sent']:,} -> {fold['sent']:,} chars" in said
    assert f"billed {before['billed']:,} -> {fold['billed']:,} (-" in said
    lines = [json.loads(line) for line in proxy.out.read_text().splitlines()]
    assert sum(line["input_tokens"] for line in lines) == upstream.usage["prompt_tokens"]
    assert [span.tags["pactgraph.proxy.billed"] for span in collector.spans] == [line["billed"] for line in lines]
    nested, *own = collector.spans
    assert nested.trace == caller and "gen_ai.usage.input_tokens" not in nested.tags
    assert [span.tags["gen_ai.usage.input_tokens"] for span in own] == [line["input_tokens"] for line in lines[1:]]


@pytest.mark.slow
def test_stopping_lets_a_reply_in_flight_finish(tmp_path, http):
    def stop_first(body):
        proxy.process.terminate()
        until(lambda: refuses(httpx.URL(proxy.url).port))
        return "still here"

    def refuses(port):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port))

    with StubServer(stop_first) as upstream, proxy_command(tmp_path, upstream.url) as proxy:
        assert "still here" in http.post(f"{proxy.url}/chat/completions", json=CHAT).text
        assert proxy.process.wait(30) == 0


def test_bad_settings_are_named(capsys, monkeypatch):
    with StubServer() as upstream:
        port = str(httpx.URL(upstream.url).port)
        assert main(["proxy", "--upstream", upstream.url, "--port", port]) == 2
    assert main(["proxy", "--upstream", upstream.url, "--port", port]) == 2
    assert main(["proxy", "--upstream", "nowhere"]) == 2
    monkeypatch.setitem(sys.modules, "pactgraph.proxy.server", None)
    assert main(["proxy", "--upstream", upstream.url]) == 2
    causes = ("already in use", "the proxy itself", "not a valid server URL", "'.[proxy]'")
    assert all(cause in line for cause, line in zip(causes, capsys.readouterr().err.splitlines(), strict=True))
