"""Prompts and replies as span attributes, in the JSON forms of OpenTelemetry's GenAI conventions."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from pactgraph.base.text import redacted_data

_ROLES = {"human": "user", "ai": "assistant", "AIMessageChunk": "assistant"}
_ENDINGS = {
    "stop": ("end_turn", "stop_sequence", "completed", "complete", "eos"),
    "length": ("max_tokens", "max_output_tokens", "model_context_window_exceeded"),
    "tool_call": ("tool_calls", "tool_use", "function_call"),
    "content_filter": ("refusal", "safety", "recitation", "blocklist", "prohibited_content", "content_filtered"),
    "error": ("abort", "failed", "malformed_function_call"),
}
"""The conventions' reasons for the end of a reply, each with providers' own words for it."""


def as_json(value: Any) -> str:
    return json.dumps(redacted_data(value), ensure_ascii=False)


def input_messages(messages: Sequence[BaseMessage]) -> str:
    return as_json([_shaped(message) for message in messages])


def output_messages(reply: AIMessage) -> str:
    """Viewers drop a reply that has no `finish_reason`, so one is inferred where the provider gave none."""
    given = reported_ending(reply).lower() or "stop"
    reason = next((name for name, words in _ENDINGS.items() if given in words), given)
    reason = "tool_call" if reason == "stop" and reply.tool_calls else reason
    return as_json([{**_shaped(reply), "finish_reason": reason}])


def reported_ending(reply: AIMessage) -> str:
    """Why the reply ended, in its provider's own word. Empty if it gave none."""
    told = reply.response_metadata
    incomplete = (told.get("incomplete_details") or {}).get("reason")
    return str(told.get("finish_reason") or told.get("stop_reason") or told.get("done_reason") or incomplete or "")


def _shaped(message: BaseMessage) -> dict[str, Any]:
    return {"role": _ROLES.get(message.type, message.type), "parts": [*_parts(message)]}


def _parts(message: BaseMessage) -> Iterator[dict[str, Any]]:
    if isinstance(message, ToolMessage):
        yield {"type": "tool_call_response", "id": message.tool_call_id, "response": str(message.text)}
    for block in message.content_blocks:
        if block["type"] == "text" and block["text"] and not isinstance(message, ToolMessage):
            yield {"type": "text", "content": block["text"]}
        elif block["type"] == "reasoning" and block.get("reasoning"):
            yield {"type": "reasoning", "content": block["reasoning"]}
        elif block["type"] in ("image", "audio", "video", "file"):
            # Only that it was there: its bytes would be in the span of every later call.
            yield {"type": block["type"]}
    for call in message.tool_calls if isinstance(message, AIMessage) else ():
        yield {"type": "tool_call", "id": call["id"], "name": call["name"], "arguments": call["args"]}
