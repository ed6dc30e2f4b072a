"""A server that is slow but making progress is waited for, and one that has stalled is not."""

import asyncio
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from server_calls import delta
from stub_server import StubServer

from pactgraph import ModelError
from pactgraph.base.effects import run
from pactgraph.models.server import ServerModel, endpoint
from pactgraph.models.server.backlog import Backlog, backlog_of

TIMEOUT = 1.0


@pytest.fixture(autouse=True)
def fresh_servers(monkeypatch):
    monkeypatch.setattr(endpoint, "FIRST_BACKOFF", 0.0)
    yield
    backlog_of.cache_clear()


@pytest.fixture(params=["sync", "async"])
def at_once(request):
    """Make `count` calls together, and give the text or the error of each."""

    async def gathered(model, count):
        return await asyncio.gather(*(model.ainvoke("hi") for _ in range(count)), return_exceptions=True)

    def burst(url, count):
        model = ServerModel("stub", url, timeout=TIMEOUT)
        if request.param == "async":
            results = asyncio.run(gathered(model, count))
        else:
            with ThreadPoolExecutor(count) as pool:
                calls = [pool.submit(model.invoke, "hi") for _ in range(count)]
            results = [call.exception() or call.result() for call in calls]
        return [getattr(result, "content", result) for result in results]

    return burst


@pytest.mark.slow
def test_requests_wait_in_a_queue_that_moves_and_none_is_sent_twice(at_once, caplog):
    one_at_a_time = threading.Lock()

    def reply(body):
        with one_at_a_time:
            time.sleep(TIMEOUT / 5)
        return "ok"

    with StubServer(reply) as stub:
        assert at_once(stub.url, 12) == ["ok"] * 12
    assert (len(stub.requests), caplog.records) == (12, [])


@contextmanager
def slow_writer(requests):
    """Each reply takes longer than the timeout, and only a stream shows that it is being written."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append(body := json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            if not body.get("stream"):
                self.rfile.read(1)  # until the client gives up
                return
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")
            usage = {"choices": [], "usage": {"prompt_tokens": 1, "completion_tokens": 5}}
            for event in [*[delta(content="a")] * 5, delta("stop"), usage]:
                time.sleep(TIMEOUT / 5)
                with suppress(ConnectionError):
                    self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())

    server = type("Server", (ThreadingHTTPServer,), {"request_queue_size": 64})(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    with server:
        yield f"http://127.0.0.1:{server.server_port}/v1"
        server.shutdown()


@pytest.mark.slow
def test_after_a_timeout_replies_are_streamed_so_that_progress_shows(at_once):
    requests = []
    with slow_writer(requests) as url:
        assert at_once(url, 8) == ["aaaaa"] * 8
        assert ServerModel("stub", url, timeout=TIMEOUT).invoke("hi").usage_metadata["output_tokens"] == 5
    assert [bool(body.get("stream")) for body in requests] == [False] * 8 + [True] * 9


@pytest.mark.slow
def test_a_stalled_server_is_not_sent_every_request_again(at_once):
    over = threading.Event()
    with StubServer(lambda body: over.wait() and "late") as stub:
        results = at_once(stub.url, 8)
        over.set()
    assert all(isinstance(result, ModelError) and "timed out" in str(result) for result in results)
    assert len(stub.requests) < 16


@pytest.mark.slow
def test_a_request_that_a_healthy_server_lost_times_out():
    over = threading.Event()
    with StubServer(lambda body: "ok" if body["messages"][0]["content"] == "hi" or over.wait() else "") as stub:
        model = ServerModel("stub", stub.url, timeout=TIMEOUT / 2, max_retries=0)
        with ThreadPoolExecutor(1) as pool:
            lost = pool.submit(model.invoke, "lost")
            for _ in range(400):
                if lost.done():
                    break
                model.invoke("hi")
                time.sleep(0.05)
            over.set()
    assert "timed out" in str(lost.exception())


def test_after_a_timeout_each_answer_lets_one_more_request_in():
    def admitted(backlog):
        return next(backlog.enter(60), None) is None

    backlog = Backlog()
    backlog.timed_out()
    slot = run(backlog.enter(60))
    assert not admitted(backlog)
    backlog.leave(slot, answered=True)
    assert [admitted(backlog) for _ in range(3)] == [True, True, False]
