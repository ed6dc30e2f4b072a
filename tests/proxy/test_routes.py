"""Messages and Responses through the live proxy, with the providers' own clients."""

import json
import logging
import sys
from pathlib import Path

import anthropic
import httpx
import openai
import pytest
from folders import ROOT
from genai_prices import Usage, calc_price
from histories import output
from proxied import proxy_command, proxy_to, until
from strict_apis import MARK, StrictUpstream, as_messages, as_responses
from stub_server import Raw, StubServer

from pactgraph.cli import main

STEPS = 24
SHARED = ROOT.parent / "shared"
APIS = {"messages": as_messages, "responses": as_responses}


def reads_files(request, number):
    return ("bash", {"command": f"cat step_{number}.txt"}) if number < STEPS else "Done."


def assert_folded_and_never_refused(upstream):
    assert (len(upstream.accepted), upstream.refused) == (STEPS + 1, [])
    assert json.dumps(upstream.accepted[-1]).count("[cut ") >= STEPS // 2


@pytest.mark.parametrize("streamed", [False, True])
def test_anthropics_sdk_finishes_a_run_with_thinking(streamed):
    with StrictUpstream(reads_files) as upstream, proxy_to(upstream.url) as url:
        client = anthropic.Anthropic(base_url=url.removesuffix("/v1"), api_key="key", max_retries=0)
        messages = [{"role": "user", "content": "Fix it."}]
        while True:
            request = {
                "model": "claude-sonnet-5-5",
                "system": "You fix bugs.",
                "messages": messages,
                "cache_control": MARK,
            }
            client.messages.count_tokens(**request)
            if streamed:
                with client.beta.messages.stream(**request, max_tokens=99, betas=["some-beta"]) as stream:
                    reply = stream.get_final_message()
            else:
                reply = client.messages.create(**request, max_tokens=99)
            if reply.stop_reason != "tool_use":
                break
            result = {"type": "tool_result", "tool_use_id": reply.content[-1].id, "content": output(len(messages))}
            messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": [result]}]
    assert_folded_and_never_refused(upstream)
    assert [each["messages"] for each in upstream.counted] == [each["messages"] for each in upstream.accepted]
    assert sum('"thinking"' in json.dumps(each) for each in upstream.accepted) > STEPS // 2


@pytest.mark.parametrize("streamed", [False, True])
def test_openais_sdk_finishes_a_run_over_responses(streamed):
    with StrictUpstream(reads_files) as upstream, proxy_to(upstream.url) as url:
        client, items = (
            openai.OpenAI(base_url=url, api_key="key", max_retries=0),
            [{"role": "user", "content": "Fix it."}],
        )
        while True:
            client.responses.input_tokens.count(model="gpt-6-sol", input=items)
            reply = client.responses.create(model="gpt-6-sol", input=items, stream=streamed)
            made = ([*reply][-1].response if streamed else reply).output
            if made[-1].type == "message":
                break
            items += [
                *made,
                {"type": "function_call_output", "call_id": made[-1].call_id, "output": output(len(items))},
            ]
    assert_folded_and_never_refused(upstream)
    assert [each["input"] for each in upstream.counted] == [each["input"] for each in upstream.accepted]


def test_the_cost_is_from_the_providers_own_usage(tmp_path):
    requests = [(route, make(20) | {"stream": streamed}) for route, make in APIS.items() for streamed in (False, True)]
    requests.append(("responses", {"model": "gpt-6-sol", "previous_response_id": "resp_1", "input": "Go on."}))
    long_text = "A long reply. " * 5000
    with StrictUpstream(lambda *_: long_text) as upstream, proxy_command(tmp_path, upstream.url, "--json") as proxy:
        for route, request in requests:
            assert httpx.post(f"{proxy.url}/{route}", json=request).status_code == 200
        httpx.post(f"{proxy.url}/messages/count_tokens", json=as_messages(20))
    *lines, counting = map(json.loads, proxy.out.read_text().splitlines())
    counted = Usage(input_tokens=10_000, cache_read_tokens=9000, cache_write_tokens=990, output_tokens=50)
    costs = [float(calc_price(counted, request["model"]).total_price) for _, request in requests]
    assert [line["cost"] for line in lines] == pytest.approx(costs)
    assert (upstream.accepted[-1], lines[-1]["unchanged"]) == (requests[-1][1], "the history is on the server")
    assert "cost" not in counting
    assert f"upstream counted 50,250 tokens, cost ${sum(costs):.4f}" in proxy.log.read_text().splitlines()[-1]


@pytest.mark.parametrize("route", APIS)
@pytest.mark.parametrize("always", [False, True])
def test_a_rewrite_that_is_refused_is_followed_by_the_original_once(route, always, caplog):
    seen, request = [], APIS[route](20)

    def refuse(body):
        seen.append(body)
        return Raw(400, {"error": {"message": f"No {len(seen)}."}}) if always or body != request else {"ok": True}

    with (
        caplog.at_level(logging.INFO),
        StubServer(routes={f"/v1/{route}": refuse}) as upstream,
        proxy_to(upstream.url) as url,
    ):
        reply = httpx.post(f"{url}/{route}", json=request)
        until(lambda: "refused the rewritten request with 400, so the original was sent" in caplog.text)
        assert reply.json() == ({"error": {"message": "No 2."}} if always else {"ok": True})
        assert (len(seen), seen[1]) == (2, request)
        httpx.post(f"{url}/{route}", json=APIS[route](2))
    assert len(seen) == 3


@pytest.mark.parametrize("route", APIS)
def test_a_history_that_is_not_understood_goes_upstream_as_it_came(route, caplog):
    request, seen = APIS[route](20), []
    del request["messages" if route == "messages" else "input"][3 if route == "messages" else 5]
    with (
        StubServer(routes={f"/v1/{route}": lambda body: seen.append(body) or {}}) as upstream,
        proxy_to(upstream.url) as url,
    ):
        httpx.post(f"{url}/{route}", json=request)
        until(lambda: "history sent unchanged" in caplog.text)
    assert seen == [request]


def test_the_proxys_own_errors_have_each_apis_shape():
    with StubServer() as gone:
        pass
    with proxy_to(gone.url, max_body=1000) as url:
        for body, status, kind in [
            (b"{", 400, "invalid_request_error"),
            (b" " * 2000, 413, "request_too_large"),
            (b"{}", 502, "api_error"),
        ]:
            reply = httpx.post(f"{url}/messages", content=body)
            assert (reply.status_code, reply.json()["type"], reply.json()["error"]["type"]) == (status, "error", kind)
            assert set(httpx.post(f"{url}/responses", content=body).json()["error"]) == {
                "message",
                "type",
                "param",
                "code",
            }
        assert (
            httpx.get(f"{url}/responses", headers={"Connection": "Upgrade", "Upgrade": "websocket"}).status_code == 426
        )


def replayed(capsys, *words):
    assert main(["replay", *map(str, words)]) == 0
    printed = capsys.readouterr().out
    return json.loads(printed) if "--json" in words else printed


@pytest.mark.parametrize("shape", ["messages", "responses", "items", "rollout"])
def test_replay_reads_each_api_and_gives_money(shape, tmp_path, capsys):
    run = as_responses(40)
    rollout = {"responses_create_params": {"input": run["input"][:1]}, "response": {"output": run["input"][1:]}}
    saved = {"messages": as_messages(40), "responses": run, "items": run["input"], "rollout": rollout}[shape]
    (path := tmp_path / "run.json").write_text(json.dumps(saved))
    found = replayed(capsys, path, "--model", "anthropic:claude-sonnet-5", "--json")
    before, fold = found["total"]["before"], found["total"]["fold"]
    assert (found["pays"], found["cache_price"], found["cache_write_price"], found["total"]["requests"]) == (
        True,
        0.1,
        1.25,
        40,
    )
    assert fold["cost"] < 0.8 * before["cost"] == pytest.approx(0.8 * before["billed"] / 4 * 2 / 1e6, rel=1e-4)
    assert "The proxy would pay on claude-sonnet-5: it would lower the bill for input by " in replayed(
        capsys, path, "--model", "claude-sonnet-5"
    )
    assert "The proxy would not pay" in replayed(capsys, path, "--cache-price", "0.005", "--cache-write-price", "2")
    assert main(["replay", str(path), "--model", "mystery"]) == 2


@pytest.mark.slow
@pytest.mark.skipif(
    not (SHARED / "tools").is_dir(), reason="needs the recorded runs and the cache's model in ../shared"
)
@pytest.mark.parametrize(("read", "most"), [(0.1, 0.7), (0.05, 0.85)])
def test_the_saving_on_recorded_runs_under_a_cache_with_marks(read, most, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(SHARED / "tools"), *sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    import breakpoint_cache
    import history_cost

    seen, bills = [], {}
    upstream = StubServer(routes={"/v1/messages": lambda body: seen.append(body) or {}})
    with upstream, proxy_command(tmp_path, upstream.url, "--cache-price", str(read)) as proxy, httpx.Client() as client:
        for name, messages in history_cost.load(Path(SHARED, "data", "trajectories")):
            caches, plain, ours = [breakpoint_cache.Cache(read) for _ in range(2)], 0, 0
            for n in (n for n, message in enumerate(messages) if message["role"] == "assistant"):
                request = {"model": "scripted", **breakpoint_cache.as_messages(messages[:n])}
                client.post(f"{proxy.url}/messages", json=request)
                breakpoint_cache.check(seen[-1])
                plain, ours = plain + caches[0].bill(request), ours + caches[1].bill(seen.pop())
            bills[name] = plain, ours
    shares = [ours / plain for plain, ours in bills.values()]
    total, odd, even = (
        sum(b for _, b in part) / sum(a for a, _ in part)
        for part in ([*bills.values()][n] for n in (slice(None), slice(0, None, 2), slice(1, None, 2)))
    )
    print(f"{total - 1:+.1%} ({odd - 1:+.1%} and {even - 1:+.1%} by halves), the worst run {max(shares) - 1:+.1%}")
    assert total <= most
    assert max(shares) <= 1.05
