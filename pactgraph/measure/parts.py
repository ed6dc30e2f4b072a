"""The pieces of text in a message, a graph's state or a tool's result."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from itertools import islice
from typing import Any, Literal, NamedTuple

from langchain_core.documents import Document
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage, convert_to_messages
from langgraph.types import Command, Send
from pydantic import BaseModel

from pactgraph.channel import Channel
from pactgraph.message import USER
from pactgraph.models.usage import reasoning_of

Role = Literal["system", "human", "ai", "call", "tool", "value", "relayed"]
"""A message's type; `call` for a tool call; `relayed` for a message in a team's channel; `value` for other text."""

_ROLES: dict[str, Role] = {"system": "system", "developer": "system", "assistant": "ai"}
_ATTACHMENTS = {"image", "image_url", "input_image", "audio", "input_audio", "video", "file", "input_file", "document"}
_ATTACHMENT_CHARS = 3000
"""An image's tokens have nothing to do with its bytes, so it weighs as about a page of text."""
_FIELDS = ("action", "state", "result", "answer")
_MAX_DEPTH = 12
_MAX_VALUES = 50_000
"""A state may hold a table of any size. What is past this many values is not looked at."""


class Part(NamedTuple):
    text: str
    role: Role = "value"
    id: str = ""
    """Of the message, or of the tool call that it is or answers. With `name`, it tells equal texts apart."""
    name: str = ""
    attachment: bool = False

    @property
    def weight(self) -> int:
        return _ATTACHMENT_CHARS if self.attachment else len(self.text)


def of_message(message: BaseMessage) -> list[Part]:
    role: Role = _ROLES.get(getattr(message, "role", message.type), "human")
    handle, content = message.id or "", message.content
    if isinstance(message, AIMessage):
        role = "ai"
    elif isinstance(message, ToolMessage):
        role, handle = "tool", message.tool_call_id
    # Content itself keeps its hash, which `message.text` would lose by copying it.
    parts = [Part(content if isinstance(content, str) else str(message.text), role, handle, message.name or "")]
    if not isinstance(content, str):
        parts += [
            Part(f"attachment {hash(repr(block))}", role, handle, attachment=True)
            for block in content
            if isinstance(block, dict) and block.get("type") in _ATTACHMENTS
        ]
    if isinstance(message, AIMessage):
        parts += [] if isinstance(content, str) else [Part(reasoning_of(message), role, handle)]
        for call in (*message.tool_calls, *message.invalid_tool_calls):
            arguments = json.dumps(call["args"], ensure_ascii=False, default=str)
            parts.append(Part(f"{call['name']}({arguments})", "call", call["id"] or ""))
    return [part for part in parts if part.text]


def of_value(value: Any) -> Iterator[Part]:
    """Only plain containers are entered: iterating anything else could use it up, or run the app's code."""
    return (part for part in islice(_walk(value, 0, set()), _MAX_VALUES) if part and part.text)


def messages_in(value: Any) -> list[BaseMessage]:
    """The chat messages that a list holds or stands for, or none."""
    if isinstance(value, list | tuple):
        if all(isinstance(item, BaseMessage) for item in value):
            return list(value)
        if not any(isinstance(item, str) for item in value):
            with suppress(Exception):
                return convert_to_messages(value)
    return []


def _walk(value: Any, depth: int, entered: set[int]) -> Iterator[Part | None]:
    if isinstance(value, str):
        yield Part(value)
    elif isinstance(value, BaseMessage):
        yield from of_message(value)
    elif isinstance(value, Channel):
        said = (message for message in value.messages if message.sender != USER)
        yield from (Part(text, "relayed") for m in said for text in (m.action, m.state, m.text, m.answer or ""))
    elif depth > _MAX_DEPTH or id(value) in entered or not (items := _items(value)):
        yield None
    else:
        entered.add(id(value))
        for item in items:
            yield from _walk(item, depth + 1, entered)
        entered.remove(id(value))


def _items(value: Any) -> Any:
    if isinstance(value, list | tuple | set | frozenset):
        return list(islice(value, _MAX_VALUES))
    if isinstance(value, dict):
        return [_entry(key, item) for key, item in list(islice(value.items(), _MAX_VALUES))]
    if isinstance(value, Document):
        return [value.page_content, value.metadata]
    if isinstance(value, Command):
        return [value.update, value.resume, *(value.goto if isinstance(value.goto, list | tuple) else [value.goto])]
    if isinstance(value, Send):
        return [value.arg]
    if isinstance(value, BaseModel):
        return _items(vars(value))
    if is_dataclass(value) and not isinstance(value, type):
        return _items({field.name: getattr(value, field.name, None) for field in fields(value)})
    return None


def _entry(key: Any, item: Any) -> Any:
    if key == "messages":
        return messages_in(item) or item
    if key == "channel" and isinstance(item, Mapping) and "number" in item:
        # A team's write, most of which is bookkeeping.
        said = (message.get(field, "") for message in item.get("messages", ()) for field in _FIELDS)
        return [text if isinstance(text, str) else json.dumps(text, ensure_ascii=False) for text in said]
    return item
