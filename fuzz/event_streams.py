"""Fuzz the reader of server-sent events: python fuzz/event_streams.py -max_total_time=300"""

import json
import sys
from typing import Any

import atheris

with atheris.instrument_imports(include=["pactgraph.models.server.events", "pactgraph.models.server.wire"]):
    from pactgraph.models.server.events import StreamReader, last_chunk
    from pactgraph.models.server.wire import MALFORMED, ReportedError, write_messages

PIECES = (
    *("data: ", "data:", "error: ", "event: ", ": ping", "\n", "\n\n", "\r\n", "\r", "\ufeff", "[DONE]", "[" * 400),
    *('{"choices": [', '{"delta": ', '{"content": ', "}]}", "}}]}\n", '"a"', "null", "1e999", "NaN", "{}", "[]"),
)
KEYS = (
    *("content", "reasoning", "reasoning_content", "reasoning_details", "refusal", "extra_content", "tool_calls"),
    *("function", "name", "arguments", "id", "index", "type", "text", "summary", "data", "thinking", "error"),
    *("choices", "delta", "finish_reason", "model", "usage", "prompt_tokens", "completion_tokens", "total_tokens"),
)
LEAVES = (None, True, 0, 1, -1, 1e308, "", "a", "stop", "{", '"a": 1}', "{}", "\ud800", "\u2028")


def value_of(source: Any, depth: int = 0) -> Any:
    """Any JSON, with the API's own keys, so that mutations get past the parser."""
    kind, size = source.ConsumeIntInRange(0, 2) if depth < 5 else 0, source.ConsumeIntInRange(1, 3)
    if kind == 1:
        return [value_of(source, depth + 1) for _ in range(size)]
    if kind == 2:
        return {source.PickValueInList(list(KEYS)): value_of(source, depth + 1) for _ in range(size)}
    return source.PickValueInList(list(LEAVES))


def event(delta: Any) -> bytes:
    return b"data: %s\n\n" % json.dumps({"choices": [{"delta": delta}]}).encode()


def read(body: bytes, size: int) -> tuple[Any, ...]:
    """All that a caller learns from the body, when it comes `size` bytes at a time."""
    reader, streamed, failure = StreamReader("model"), [], None
    try:
        for piece in [*(body[n : n + size] for n in range(0, len(body), size)), b"\n\n"]:
            for chunk in reader.feed(piece):
                streamed.append(chunk.text)
    except (ReportedError, *MALFORMED) as error:
        failure = type(error)
    # Also after a failure, which is when the ledger needs it.
    reply = reader.reply()
    assert reply.content == "".join(streamed), "The reply is not what was streamed."
    write_messages([reply, last_chunk(reply, with_text=True)], "model")
    calls = [(call["name"], call["args"]) for call in (*reply.tool_calls, *reply.invalid_tool_calls)]
    return reply.content, repr(calls), reply.additional_kwargs, reply.usage_metadata, reader.finished, failure


def check(data: bytes) -> None:
    size, source = 1 + len(data) % 13, atheris.FuzzedDataProvider(data)
    raw = b"".join(bytes([byte]) if byte < 128 else PIECES[byte % len(PIECES)].encode() for byte in data)
    deltas = [{source.PickValueInList(list(KEYS[:7])): value_of(source)} for _ in range(1 + len(data) // 24)]
    shaped = b"".join(map(event, deltas)) + b"data: %s" % json.dumps(value_of(source)).encode()
    for body in (data, raw, shaped):
        assert read(body, size) == read(body, len(body) + 1), "It matters how the network cut the body up."

    text = data.decode(errors="replace")
    arguments = json.dumps({"text": text})
    pieces = [{"content": text[n : n + size]} for n in range(0, len(text), size)]
    calls = [
        {"index": 0, "function": {"name": "f", "arguments": part}} for part in (arguments[:size], arguments[size:])
    ]
    whole = read(b"".join(map(event, [*pieces, *({"tool_calls": [call]} for call in calls)])), 64)
    assert whole[:2] == (text, repr([("f", {"text": text})])), "A well-formed stream lost something."


if __name__ == "__main__":
    atheris.Setup([sys.argv[0], "-timeout=10", "-max_len=512", *sys.argv[1:]], check)
    atheris.Fuzz()
