"""Images and files in a request: where an API takes them, and what to say when a model does not."""

import re
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage, ToolMessage

NOT_TAKEN = "The request had images or files attached. Use a model that reads their kind, or leave them out"

_ABOUT_ATTACHMENTS = re.compile(r"image|multi-?modal|\bvision\b|mmproj|audio|\bpdf\b|content.{0,30}string", re.I)
_TEXT = ("text", "thinking", "reasoning")


def attached(message: BaseMessage) -> list[Any]:
    """What a user's or a tool's message holds besides text."""
    if isinstance(message.content, str) or not isinstance(message, HumanMessage | ToolMessage):
        return []
    return [block for block in message.content if isinstance(block, dict) and block.get("type") not in _TEXT]


def link(url: str) -> dict[str, str]:
    """Text in place of an attachment that the model cannot fetch."""
    return {"type": "text", "text": f"(A link to {url})"}


def sent_by_user(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """In Chat Completions a tool's message holds only text, so its attachments follow the results, from the user."""
    moved: list[BaseMessage] = []
    for from_tools, group in groupby(messages, lambda message: isinstance(message, ToolMessage)):
        blocks: list[Any] = []
        for message in group:
            if from_tools and (media := attached(message)):
                blocks.append({"type": "text", "text": f"Attached by the tool {message.name or 'above'}:"})
                # The API takes a file's content, but not its address.
                blocks += [link(b["url"]) if b.get("type") == "file" and "url" in b else b for b in media]
                message = message.model_copy(update={"content": f"{message.text}\n(See the attachment below.)".strip()})
            moved.append(message)
        moved += [HumanMessage(blocks)] if blocks else []
    return moved


def are_blamed(said: str, messages: Sequence[BaseMessage]) -> bool:
    """Whether a refusal of these messages, in these words, is about their attachments."""
    return any(map(attached, messages)) and bool(_ABOUT_ATTACHMENTS.search(said))
