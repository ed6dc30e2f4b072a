"""LangChain's messages to and from OpenAI's chat-completions format, in the dialects that servers speak."""

import json
import re
import uuid
from collections.abc import Collection, Sequence
from typing import Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    InvalidToolCall,
    ToolCall,
    ToolMessage,
    convert_to_openai_messages,
)
from langchain_core.messages.ai import UsageMetadata
from langchain_core.messages.tool import invalid_tool_call, tool_call

from pactgraph.base.json_text import parse_json
from pactgraph.errors import InputError
from pactgraph.models.attachments import sent_by_user
from pactgraph.models.thinking import ECHO

REASONING = ("reasoning_content", "reasoning")
SIGNATURE = "extra_content"
"""Gemini's thought signature, on a message or a tool call."""
ECHOED = (*REASONING, "reasoning_details", SIGNATURE)
"""The fields of a reply that its model wants back, beside the results of the tools that it called."""
MALFORMED = (AttributeError, LookupError, TypeError, ValueError)
"""What the readers here raise on data of the wrong shape."""

_ROLES = {"human": "user", "system": "system"}
_LEADING_THOUGHT = re.compile(r"\A\s*<think>.*?(?:</think>\s*|\Z)", re.DOTALL)


class ReportedError(Exception):
    """The server sent an error, the only argument, in the body of a successful response."""


def write_messages(
    messages: Sequence[BaseMessage], model: str = "", unsupported: Collection[str] = ()
) -> list[dict[str, Any]]:
    """Messages as a request holds them. Reasoning is left out, except that of `model`'s own tool calls."""
    return [
        _write_reply(message, model, unsupported) if isinstance(message, AIMessage) else _write_message(message)
        for message in sent_by_user(messages)
    ]


def _write_message(message: BaseMessage) -> dict[str, Any]:
    if message.type in _ROLES and isinstance(message.content, str) and not message.name:
        return {"role": _ROLES[message.type], "content": message.content}
    try:
        written: dict[str, Any] = convert_to_openai_messages([message])[0]
    except ValueError as error:
        cause = str(error).partition("\n")[0][:200]
        raise InputError(f"An attachment cannot be sent to an OpenAI-compatible server. {cause}") from None
    if isinstance(message, ToolMessage):
        written.pop("name", None)  # not in the API, and strict servers refuse it
    return written


def _write_reply(message: AIMessage, model: str, unsupported: Collection[str]) -> dict[str, Any]:
    whole = message.content if isinstance(message.content, str) else message.text
    if not (message.tool_calls or message.invalid_tool_calls):
        return {"role": "assistant", "content": _LEADING_THOUGHT.sub("", whole)}
    # An invalid call goes back too, or its result would have no call; without its arguments, which servers parse.
    calls = [(call["id"], call["name"], call["args"]) for call in message.tool_calls]
    calls += [(call["id"], call["name"] or "unknown", {}) for call in message.invalid_tool_calls]
    written: list[dict[str, Any]] = [
        {"id": id_, "type": "function", "function": {"name": name, "arguments": json.dumps(args, ensure_ascii=False)}}
        for id_, name, args in calls
    ]
    echo = message.response_metadata.get(ECHO)
    if not echo or echo["model"] != model:
        return {"role": "assistant", "content": _LEADING_THOUGHT.sub("", whole) or None, "tool_calls": written}
    signatures = {} if SIGNATURE in unsupported else dict(echo["signatures"])
    written = [call | {SIGNATURE: signatures.pop(call["id"])} if call["id"] in signatures else call for call in written]
    # Gemini looks for the signature on the first call, and an invalid call has lost its place.
    written.sort(key=lambda call: SIGNATURE not in call)
    fields = {name: value for name, value in echo["fields"].items() if name not in unsupported}
    return {"role": "assistant", "content": whole or None, "tool_calls": written, **fields}


def read_reply(data: Any, model: str) -> AIMessage:
    if data.get("error"):
        raise ReportedError(data)
    if (choice := data["choices"][0]).get("error"):
        raise ReportedError(choice)
    message, sent = choice["message"], choice["message"].get("tool_calls") or ()
    text, reasoning = read_text(message)
    calls = list(map(_read_call, sent))
    fields = {name: message[name] for name in ECHOED if message.get(name) is not None}
    signatures = {call["id"]: raw[SIGNATURE] for call, raw in zip(calls, sent, strict=True) if raw.get(SIGNATURE)}
    metadata = {"finish_reason": choice.get("finish_reason"), "model_name": data.get("model") or model}
    if calls or fields:
        metadata[ECHO] = {"model": model, "fields": fields, "signatures": signatures}
    metadata |= {key: data[key] for key in ("system_fingerprint", "service_tier") if data.get(key)}
    extras = {"reasoning_content": reasoning, "refusal": message.get("refusal")}
    return AIMessage(
        content=text,
        additional_kwargs={key: value for key, value in extras.items() if value},
        tool_calls=[call for call in calls if call["type"] == "tool_call"],
        invalid_tool_calls=[call for call in calls if call["type"] == "invalid_tool_call"],
        response_metadata=metadata,
        usage_metadata=read_usage(data.get("usage")),
    )


def read_text(message: dict[str, Any]) -> tuple[str, str]:
    """The public text and the reasoning of a message, or of a stream's piece of one."""
    content = message.get("content") or ""
    reasoning = _join(message.get("reasoning") or message.get("reasoning_content"))
    if isinstance(content, list):
        reasoning += "".join(_join(part.get("thinking") or part) for part in content if _is_thought(part))
        content = [part for part in content if not _is_thought(part)]
    return _join(content), reasoning


def _is_thought(part: Any) -> bool:
    return isinstance(part, dict) and (
        "thinking" in part or str(part.get("type")).startswith(("reasoning", "thinking"))
    )


def _join(parts: Any) -> str:
    if isinstance(parts, list):
        return "".join(map(_join, parts))
    return _join(parts.get("text")) if isinstance(parts, dict) else str(parts or "")


def _read_call(call: dict[str, Any]) -> ToolCall | InvalidToolCall:
    name, arguments = call["function"].get("name") or "", read_arguments(call["function"])
    id_ = str(call.get("id") or f"call_{uuid.uuid4().hex[:12]}")
    try:
        args = parse_json(arguments.strip() or "{}", strict=False)
    except ValueError as error:
        return invalid_tool_call(name=name, args=arguments, id=id_, error=f"The arguments are not JSON: {error}.")
    if not isinstance(args, dict):
        return invalid_tool_call(name=name, args=arguments, id=id_, error="The arguments are not a JSON object.")
    return tool_call(name=name, args=args, id=id_)


def read_arguments(function: dict[str, Any]) -> str:
    arguments = function.get("arguments") or ""
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def read_usage(usage: Any) -> UsageMetadata | None:
    """Usage with cached tokens inside the input and reasoning inside the output, wherever the server put them."""
    prompt, output = _count(usage, "prompt_tokens", "input_tokens"), _count(usage, "completion_tokens", "output_tokens")
    if prompt is None or output is None:
        return None
    # What the total has beyond its two parts was reported beside them.
    surplus = (_count(usage, "total_tokens") or 0) - prompt - output
    of_input = usage.get("prompt_tokens_details") or usage.get("input_tokens_details")
    inside = _count(of_input, "cached_tokens")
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
    if written := created or _count(of_input, "cache_write_tokens"):
        counted["input_token_details"]["cache_creation"] = written
    if hour := _count(usage.get("cache_creation"), "ephemeral_1h_input_tokens"):
        counted["input_token_details"]["ephemeral_1h_input_tokens"] = hour  # type: ignore[typeddict-unknown-key]
    if reasoning:
        counted["output_token_details"] = {"reasoning": reasoning}
    return counted


def _count(data: Any, *keys: str) -> int | None:
    values = (data.get(key) for key in keys) if isinstance(data, dict) else ()
    return next((int(value) for value in values if isinstance(value, int | float) and 0 <= value < 2**53), None)


def usage_only(body: bytes) -> AIMessage | None:
    """What a response that holds no reply says that it cost."""
    try:
        usage = read_usage(parse_json(body).get("usage"))
    except MALFORMED:
        return None
    return AIMessage("", usage_metadata=usage) if usage else None
