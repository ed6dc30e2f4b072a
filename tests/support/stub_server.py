"""An OpenAI-compatible chat server on a loopback port, scripted by a function."""

import contextlib
import json
import socket
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Raw:
    """An HTTP answer sent as it is. `body` is bytes, text or JSON data. Status 0 hangs up without answering."""

    status: int
    body: object = ""
    headers: dict = field(default_factory=dict)


def sse(*events, done=True):
    """A stream of exactly these events, for the oddities that the default stream lacks."""
    lines = [f"data: {json.dumps(event)}\n\n" for event in events] + ["data: [DONE]\n\n"] * done
    return Raw(200, "".join(lines), {"Content-Type": "text/event-stream"})


def tokens(text):
    """The stub's tokenizer: four characters to a token, rounded up."""
    return (len(text) + 3) // 4


class StubServer:
    """Use as a context manager. `reply(body)` answers each chat request with one of:

    - a str: the content;
    - a dict: the assistant message, in which "finish_reason" and "usage" (None for no usage) override the defaults;
    - a `Raw`.

    `routes` maps other paths, such as "/tokenize", to a function of the body that returns JSON data or a `Raw`.
    """

    def __init__(self, reply=None, routes=None):
        self.reply = reply or (lambda body: "ok")
        self.routes = {"/v1/models": lambda body: {"data": [{"id": "stub"}]}, **(routes or {})}
        self.requests = []  # the bodies of chat requests
        self.headers = []  # their headers
        self.paths = []  # of every request, chat or not
        self.connections = []
        self.usage = {"calls": 0, "prompt_tokens": 0, "completion_tokens": 0, "cached_tokens": 0}
        self._lock = threading.Lock()

    def __enter__(self):
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.stub = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        self._thread = threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *exc):
        self._server.shutdown()
        self._server.server_close()
        self._thread.join()
        # Otherwise a client's pooled connection would go on being answered by a server that has stopped.
        for connection in self.connections:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _answer(self, path, body, headers):
        self.paths.append(path)
        path = path.partition("?")[0]
        if path in self.routes:
            answer = self.routes[path](body)
            return answer if isinstance(answer, Raw) else Raw(200, answer)
        if path != "/v1/chat/completions":
            return Raw(404, {"detail": "Not Found"})
        with self._lock:
            self.requests.append(body)
            self.headers.append(headers)
        answer = self.reply(body)
        return answer if isinstance(answer, Raw) else self._complete(body, answer)

    def _complete(self, body, answer):
        message = {"role": "assistant", "content": None, **({"content": answer} if isinstance(answer, str) else answer)}
        finish = message.pop("finish_reason", "tool_calls" if message.get("tool_calls") else "stop")
        usage = message.pop("usage") if "usage" in message else _usage(body, message)
        if body.get("stream") and not (body.get("stream_options") or {}).get("include_usage"):
            usage = None
        with self._lock:
            self.usage["calls"] += 1
            if usage:
                self.usage["prompt_tokens"] += usage.get("prompt_tokens") or 0
                self.usage["completion_tokens"] += usage.get("completion_tokens") or 0
                self.usage["cached_tokens"] += (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0
            head = {"id": f"chatcmpl-{self.usage['calls']}", "model": body.get("model")}
        if not body.get("stream"):
            choice = {"index": 0, "message": message, "finish_reason": finish}
            return Raw(200, {**head, "object": "chat.completion", "choices": [choice], "usage": usage})
        head["object"] = "chat.completion.chunk"
        events = [{**head, "choices": [{"index": 0, "delta": d, "finish_reason": None}]} for d in _deltas(message)]
        events.append({**head, "choices": [{"index": 0, "delta": {}, "finish_reason": finish}]})
        return sse(*events, *([{**head, "choices": [], "usage": usage}] if usage else []))


def _text(message):
    parts = [message.get(key) for key in ("reasoning", "reasoning_content", "content", "tool_calls")]
    return "".join(part if isinstance(part, str) else json.dumps(part) for part in parts if part)


def _usage(body, message):
    read, written = sum(tokens(_text(m)) for m in body["messages"]), tokens(_text(message))
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}


def _pieces(text):
    return [text[n : n + 8] for n in range(0, len(text or ""), 8)]


def _deltas(message):
    yield {"role": "assistant", "content": ""}
    for key in ("reasoning", "reasoning_content", "content"):
        yield from ({key: piece} for piece in _pieces(message.get(key)))
    for index, call in enumerate(message.get("tool_calls") or []):
        function = call["function"]
        yield {"tool_calls": [{**call, "index": index, "function": {"name": function["name"], "arguments": ""}}]}
        for piece in _pieces(function["arguments"]):
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.stub.connections.append(self.connection)
        with contextlib.suppress(ConnectionError):  # a client that timed out has gone
            super().handle()

    def do_POST(self):
        data = self.rfile.read(int(self.headers.get("Content-Length") or 0))
        raw = self.server.stub._answer(self.path, json.loads(data) if data else None, self.headers)
        if not raw.status:
            self.close_connection = True
            return
        body = raw.body if isinstance(raw.body, bytes | str) else json.dumps(raw.body)
        body = body.encode() if isinstance(body, str) else body
        self.send_response_only(raw.status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(body), **raw.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST

    def log_message(self, *args):
        pass
