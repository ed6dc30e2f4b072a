"""LangChain's messages to and from OpenAI's chat-completions format, in the dialects that servers speak."""

import json
import re
import uuid
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    BaseMessage,
    HumanMessage,
    InvalidToolCall,
    ToolCall,
    ToolMessage,
    convert_to_openai_messages,
)
from langchain_core.messages.ai import UsageMetadata
from langchain_core.messages.tool import invalid_tool_call, tool_call, tool_call_chunk

_ROLES = {"human": "user", "system": "system"}
_LEADING_THOUGHT = re.compile(r"\A\s*<think>.*?(?:</think>\s*|\Z)", re.DOTALL)

MALFORMED = (AttributeError, LookupError, TypeError, ValueError)
"""What the readers here raise on data of the wrong shape."""


class ReportedError(Exception):
    """The server sent an error, the only argument, in the body of a successful response."""


def write_messages(messages: Sequence[BaseMessage]) -> list[dict[str, Any]]:
    """A tool's message may hold only text, so its images and files follow the reply's results, from the user."""
    written: list[dict[str, Any]] = []
    for from_tools, group in groupby(messages, lambda message: isinstance(message, ToolMessage)):
        attached: list[Any] = []
        for message in group:
            blocks = message.content if from_tools and isinstance(message.content, list) else []
            if media := [b for b in blocks if isinstance(b, dict) and b.get("type") != "text"]:
                attached += [{"type": "text", "text": f"Attached by the tool {message.name or 'above'}:"}, *media]
                message = message.model_copy(update={"content": f"{message.text}\n(See the attachment below.)".strip()})
            written.append(write_message(message))
        written += [write_message(HumanMessage(attached))] if attached else []
    return written


def write_message(message: BaseMessage) -> dict[str, Any]:
    """A message as a request holds it. Reasoning is left out."""
    if message.type in _ROLES and isinstance(message.content, str) and not message.name:
        return {"role": _ROLES[message.type], "content": message.content}
    if isinstance(message, AIMessage):
        return _write_reply(message)
    written: dict[str, Any] = convert_to_openai_messages([message])[0]
    if isinstance(message, ToolMessage):
        written.pop("name", None)  # not in the API, and strict servers refuse it
    return written


def _write_reply(message: AIMessage) -> dict[str, Any]:
    text = _LEADING_THOUGHT.sub("", message.content if isinstance(message.content, str) else message.text)
    if not (message.tool_calls or message.invalid_tool_calls):
        return {"role": "assistant", "content": text}
    # An invalid call goes back too, or its result would have no call; without its arguments, which servers parse.
    calls = [(call["id"], call["name"], call["args"]) for call in message.tool_calls]
    calls += [(call["id"], call["name"] or "unknown", {}) for call in message.invalid_tool_calls]
    written = [
        {"id": id_, "type": "function", "function": {"name": name, "arguments": json.dumps(args, ensure_ascii=False)}}
        for id_, name, args in calls
    ]
    return {"role": "assistant", "content": text or None, "tool_calls": written}


def read_reply(data: Any, model: str) -> AIMessage:
    if data.get("error"):
        raise ReportedError(data)
    choice = data["choices"][0]
    text, reasoning = _read_text(choice["message"])
    calls = [_read_call(call) for call in choice["message"].get("tool_calls") or ()]
    return AIMessage(
        content=text,
        additional_kwargs={"reasoning_content": reasoning} if reasoning else {},
        tool_calls=[call for call in calls if call["type"] == "tool_call"],
        invalid_tool_calls=[call for call in calls if call["type"] == "invalid_tool_call"],
        response_metadata={"finish_reason": choice.get("finish_reason"), "model_name": data.get("model") or model},
        usage_metadata=read_usage(data.get("usage")),
    )


def _read_text(message: dict[str, Any]) -> tuple[str, str]:
    """The public text and the reasoning of a message, or of a stream's piece of one."""
    content = message.get("content") or message.get("refusal") or ""
    reasoning = _join(message.get("reasoning") or message.get("reasoning_content"))
    if isinstance(content, list):
        reasoning += "".join(_join(part.get("thinking")) for part in content if isinstance(part, dict))
    return _join(content), reasoning


def _join(parts: Any) -> str:
    if isinstance(parts, list):
        return "".join(map(_join, parts))
    return _join(parts.get("text")) if isinstance(parts, dict) else str(parts or "")


def _read_call(call: dict[str, Any]) -> ToolCall | InvalidToolCall:
    name, arguments = call["function"].get("name") or "", _arguments(call["function"])
    id_ = str(call.get("id") or f"call_{uuid.uuid4().hex[:12]}")
    try:
        args = json.loads(arguments.strip() or "{}", strict=False)
    except ValueError as error:
        return invalid_tool_call(name=name, args=arguments, id=id_, error=f"The arguments are not JSON: {error}.")
    if not isinstance(args, dict):
        return invalid_tool_call(name=name, args=arguments, id=id_, error="The arguments are not a JSON object.")
    return tool_call(name=name, args=args, id=id_)


def _arguments(function: dict[str, Any]) -> str:
    arguments = function.get("arguments") or ""
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def read_usage(usage: Any) -> UsageMetadata | None:
    """Usage with cached tokens inside the input and reasoning inside the output, wherever the server put them."""
    prompt, output = _count(usage, "prompt_tokens", "input_tokens"), _count(usage, "completion_tokens", "output_tokens")
    if prompt is None or output is None:
        return None
    # What the total has beyond its two parts was reported beside them.
    surplus = (_count(usage, "total_tokens") or 0) - prompt - output
    inside = _count(usage.get("prompt_tokens_details") or usage.get("input_tokens_details"), "cached_tokens")
    read = _count(usage, "cache_read_input_tokens") or 0
    created = _count(usage, "cache_creation_input_tokens") or 0
    hit = _count(usage, "prompt_cache_hit_tokens", "cached_tokens") or 0
    cached = inside or read or hit
    if read or created:
        # Anthropic's fields are beside the input, unless a gateway has also restated them in OpenAI's way.
        if inside != read or read + created > prompt or surplus == read + created:
            prompt += read + created
    elif (missed := _count(usage, "prompt_cache_miss_tokens")) is not None:
        prompt = max(prompt, hit + missed)
    elif cached > prompt or surplus == cached:
        prompt += cached
    details = usage.get("completion_tokens_details") or usage.get("output_tokens_details")
    reasoning = _count(details, "reasoning_tokens") or _count(usage, "reasoning_tokens") or 0
    if reasoning > output or surplus == reasoning:
        output += reasoning
    if not prompt and not output:  # the placeholder of a server that does not count
        return None
    counted = UsageMetadata(input_tokens=prompt, output_tokens=output, total_tokens=prompt + output)
    counted["input_token_details"] = {"cache_read": cached}
    if created:
        counted["input_token_details"]["cache_creation"] = created
    if reasoning:
        counted["output_token_details"] = {"reasoning": reasoning}
    return counted


def _count(data: Any, *keys: str) -> int | None:
    values = (data.get(key) for key in keys) if isinstance(data, dict) else ()
    return next((int(value) for value in values if isinstance(value, int | float) and 0 <= value < 2**53), None)


class StreamReader:
    """Reads server-sent events. Text passes through as it comes; tool calls and usage wait for `last_chunk`.

    It is written here because servers bend the standard: some omit the blank line after an event, which makes a
    conforming parser drop the last one, and some report a failure in an `error:` field, which it would ignore.
    """

    def __init__(self, model: str) -> None:
        self.finished = False
        self.event = b""
        """The latest event, for the message if it cannot be read."""
        self._model = model
        self._rest = b""
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._calls: list[dict[str, Any]] = []
        self._call_at: dict[Any, dict[str, Any]] = {}
        self._finish_reason: str | None = None
        self._usage: Any = None

    def feed(self, data: bytes) -> Iterator[AIMessageChunk]:
        # Split as bytes: text would also split at U+2028 and its like, which JSON leaves unescaped.
        *lines, self._rest = (self._rest + data).split(b"\n")
        for line in lines:
            kind, _, self.event = line.strip().partition(b":")
            if kind == b"error":
                raise ReportedError(json.loads(self.event))
            if self.event.strip() == b"[DONE]":
                self.finished = True
            elif kind == b"data" and self.event and (chunk := self._read_event(json.loads(self.event))):
                yield chunk

    def reply(self) -> AIMessage:
        """The whole reply so far."""
        message = {"content": "".join(self._text), "reasoning": "".join(self._reasoning), "tool_calls": self._calls}
        choice = {"message": message, "finish_reason": self._finish_reason}
        return read_reply({"choices": [choice], "usage": self._usage}, self._model)

    def _read_event(self, event: dict[str, Any]) -> AIMessageChunk | None:
        if event.get("error"):
            raise ReportedError(event)
        self._model = event.get("model") or self._model
        if read_usage(event.get("usage")):
            self._usage = event["usage"]  # a running total, where it is repeated
        if not event.get("choices") or (choice := event["choices"][0]).get("index"):
            return None
        if choice.get("finish_reason"):
            self._finish_reason, self.finished = choice["finish_reason"], True
        delta = choice.get("delta") or {}
        for piece in delta.get("tool_calls") or ():
            self._extend_call(piece)
        text, reasoning = _read_text(delta)
        if not text and not reasoning:
            return None
        self._text.append(text)
        self._reasoning.append(reasoning)
        return AIMessageChunk(content=text, additional_kwargs={"reasoning_content": reasoning} if reasoning else {})

    def _extend_call(self, piece: dict[str, Any]) -> None:
        call, function = self._call_at.get(piece.get("index")), piece.get("function") or {}
        # Some servers give every call the same index, or none: a name under a new id starts a call too.
        if call is None or (function.get("name") and piece.get("id") and piece["id"] != call["id"]):
            call = self._call_at[piece.get("index")] = {"id": piece.get("id"), "function": {"arguments": ""}}
            self._calls.append(call)
        call["function"]["name"] = function.get("name") or call["function"].get("name")
        call["function"]["arguments"] += _arguments(function)


def last_chunk(reply: AIMessage, *, with_text: bool) -> AIMessageChunk:
    """The end of a stream: what `reply` holds besides its text, or all of it if nothing has been streamed."""
    calls = [(call["id"], call["name"], json.dumps(call["args"])) for call in reply.tool_calls]
    # LangChain completes cut-off JSON in a chunk, and the tool would run on half its arguments. The prefix stops that.
    calls += [(call["id"], call["name"] or "", f"invalid: {call['args']}") for call in reply.invalid_tool_calls]
    return AIMessageChunk(
        content=reply.content if with_text else "",
        additional_kwargs=reply.additional_kwargs if with_text else {},
        tool_call_chunks=[
            tool_call_chunk(id=id_, name=name, args=args, index=n) for n, (id_, name, args) in enumerate(calls)
        ],
        response_metadata=reply.response_metadata,
        usage_metadata=reply.usage_metadata,
        chunk_position="last",
    )
