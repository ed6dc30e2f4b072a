"""Read a chat completion that comes as server-sent events."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.messages.tool import tool_call_chunk

from pactgraph.base.json_text import parse_json
from pactgraph.models.server.wire import (
    REASONING,
    SIGNATURE,
    ReportedError,
    read_arguments,
    read_reply,
    read_text,
    read_usage,
)

_LINE_END = re.compile(rb"\r\n|\n|\r")


class EventParser:
    """Splits a body into the JSON of its events, however the network has cut it up.

    It is written here because servers bend the standard: some omit the blank line after an event, which makes a
    conforming parser drop the last one, and some report a failure in an `error:` field, which it would ignore.
    """

    def __init__(self) -> None:
        self.done = False
        self.latest = b""
        """The latest event, for the message if it cannot be read."""
        self._line: list[bytes] = []
        self._data: list[bytes] = []
        """The lines of an event that takes several."""
        self._after_return = False

    def feed(self, data: bytes) -> Iterator[Any]:
        if not data:
            return
        # Split as bytes: text would also split at U+2028 and its like, which JSON leaves unescaped.
        *ends, rest = _LINE_END.split(data.removeprefix(b"\n") if self._after_return else data)
        self._after_return = data.endswith(b"\r")
        for end in ends:
            line, self._line = b"".join([*self._line, end]), []
            yield from self._read_line(line.removeprefix(b"\xef\xbb\xbf").strip())
        self._line.append(rest)

    def _read_line(self, line: bytes) -> Iterator[Any]:
        kind, _, value = line.partition(b":")
        if kind == b"error":
            self.latest = value
            raise ReportedError(parse_json(value))
        if kind == b"data" and value.strip() == b"[DONE]":
            self.done = True
        elif kind == b"data" and self._data:
            self._data.append(value)
        elif kind == b"data" and value:
            self.latest = value
            try:
                event = parse_json(value)
            except ValueError:
                self._data.append(value)
            else:
                yield event
        elif not line and self._data:
            self.latest, self._data = b"\n".join(self._data), []
            yield parse_json(self.latest)


@dataclass
class _CallPieces:
    id: Any
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    signature: Any = None

    def joined(self) -> dict[str, Any]:
        function = {"name": self.name, "arguments": "".join(self.arguments)}
        return {"id": self.id, "function": function, SIGNATURE: self.signature}


class StreamReader:
    """Assembles a reply. Text passes through as it comes; tool calls and usage wait for `last_chunk`."""

    def __init__(self, model: str) -> None:
        self.events = EventParser()
        self._model = model
        self._about: dict[str, Any] = {}
        self._texts: dict[str, list[str]] = defaultdict(list)
        self._details: list[list[dict[str, Any]]] = []
        """For each of OpenRouter's reasoning details, its pieces."""
        self._signature: Any = None
        self._calls: list[_CallPieces] = []
        self._call_at: dict[Any, _CallPieces] = {}
        self._finish_reason: str | None = None
        self._usage: Any = None

    @property
    def finished(self) -> bool:
        return self.events.done or bool(self._finish_reason)

    def feed(self, data: bytes) -> Iterator[AIMessageChunk]:
        return filter(None, map(self._read_event, self.events.feed(data)))

    def reply(self) -> AIMessage:
        """The whole reply so far. It can be had also after `feed` has failed."""
        message: dict[str, Any] = {key: "".join(pieces) for key, pieces in self._texts.items()}
        message["tool_calls"] = [call.joined() for call in self._calls]
        message |= {"reasoning_details": list(map(_joined_detail, self._details)) or None, SIGNATURE: self._signature}
        choice = {"message": message, "finish_reason": self._finish_reason}
        return read_reply({**self._about, "choices": [choice], "usage": self._usage}, self._model)

    def _read_event(self, event: dict[str, Any]) -> AIMessageChunk | None:
        self._about |= {key: event[key] for key in ("model", "system_fingerprint", "service_tier") if event.get(key)}
        if read_usage(event.get("usage")):
            self._usage = event["usage"]  # a running total, where it is repeated
        if event.get("error"):
            raise ReportedError(event)
        if not event.get("choices") or (choice := event["choices"][0]).get("index"):
            return None
        if choice.get("error"):
            raise ReportedError(choice)
        self._finish_reason = choice.get("finish_reason") or self._finish_reason
        delta = choice.get("delta") or {}
        for piece in delta.get("tool_calls") or ():
            self._extend_call(piece)
        for piece in delta.get("reasoning_details") or ():
            self._extend_detail(piece)
        self._signature = delta.get(SIGNATURE) or self._signature
        if refusal := delta.get("refusal"):
            self._texts["refusal"].append(str(refusal))
        text, reasoning = read_text(delta)
        self._texts["content"].append(text)
        # Under the server's own names for it, as that is how it goes back.
        for key in [key for key in REASONING if delta.get(key) is not None] or REASONING[: bool(reasoning)]:
            self._texts[key].append(reasoning)
        if not text and not reasoning:
            return None
        return AIMessageChunk(content=text, additional_kwargs={"reasoning_content": reasoning} if reasoning else {})

    def _extend_call(self, piece: dict[str, Any]) -> None:
        call, function = self._call_at.get(piece.get("index")), piece.get("function") or {}
        # Some servers give every call the same index, or none: a name under a new id starts a call too.
        if call is None or (function.get("name") and piece.get("id") and piece["id"] != call.id):
            call = self._call_at[piece.get("index")] = _CallPieces(piece.get("id"))
            self._calls.append(call)
        call.name = str(function.get("name") or call.name)
        call.signature = piece.get(SIGNATURE) or call.signature
        call.arguments.append(read_arguments(function))

    def _extend_detail(self, piece: dict[str, Any]) -> None:
        """Text comes in pieces, with its signature in the last. Encrypted data comes whole."""
        place, last = (piece.get("type"), piece.get("index")), self._details[-1][0] if self._details else None
        if last is None or "data" in piece or place != (last.get("type"), last.get("index")):
            self._details.append([])
        self._details[-1].append(piece)


def _joined_detail(pieces: list[dict[str, Any]]) -> dict[str, Any]:
    detail = pieces[0] | {key: value for piece in pieces[1:] for key, value in piece.items() if value}
    for key in detail.keys() & {"text", "summary"}:
        detail[key] = "".join(str(piece.get(key) or "") for piece in pieces)
    return detail


def last_chunk(reply: AIMessage, *, with_text: bool) -> AIMessageChunk:
    """The end of a stream: what `reply` holds besides its text, or all of it if nothing has been streamed."""
    calls = [(call["id"], call["name"], json.dumps(call["args"])) for call in reply.tool_calls]
    # LangChain completes cut-off JSON in a chunk, and the tool would run on half its arguments. The prefix stops that.
    calls += [(call["id"], call["name"] or "", f"invalid: {call['args']}") for call in reply.invalid_tool_calls]
    return AIMessageChunk(
        content=reply.content if with_text else "",
        additional_kwargs={
            key: value for key, value in reply.additional_kwargs.items() if with_text or key == "refusal"
        },
        tool_call_chunks=[
            tool_call_chunk(id=id_, name=name, args=args, index=n) for n, (id_, name, args) in enumerate(calls)
        ],
        response_metadata=reply.response_metadata,
        usage_metadata=reply.usage_metadata,
        chunk_position="last",
    )
