"""Claude's signed thinking. Newer models bind each block to all that precedes it, and refuse it if that has changed.

So whoever changes a history must leave out, for good, all the thinking that was written before the change.
"""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from langchain_core.messages import BaseMessage

FIELDS = ("content", "thinking_blocks", "reasoning_details")
"""Where a message may hold such blocks: in Anthropic's and LangChain's form, in LiteLLM's, and in OpenRouter's."""
ECHO = "pactgraph_echo"
"""In a reply's metadata: its model, its `ECHOED` fields, and the signatures of its calls."""

# The older Claude models bind nothing, and some insist on the thinking of a turn that is in progress.
_UNBOUND = re.compile(r"(?i)gemini|claude-(?:3|[a-z]+-4(?!\d)|[a-z]+-5(?![-.]\d(?!\d)))")
_SIGNATURE_FRAME = 400


def binds_thinking(model: str) -> bool:
    """A model that is not known is taken to, as leaving thinking out is never refused by those."""
    return not _UNBOUND.search(model)


def is_signed(block: Any) -> bool:
    if not isinstance(block, dict) or (kind := block.get("type")) == "text":
        return False
    if kind in ("thinking", "redacted_thinking", "reasoning_content"):
        return bool(_seal(block))
    anthropics = str(block.get("format")).startswith("anthropic")
    return anthropics or (kind == "reasoning" and "signature" in (block.get("extras") or ()))


def signed_size(message: Mapping[str, Any]) -> int:
    """About how many characters its signed thinking takes in a prompt. 0 if it has none."""
    size = 0
    for field in FIELDS:
        if isinstance(blocks := message.get(field), list):
            # The text may be a summary or be left out, and the signature holds all of it, in Base64.
            size += sum([max(1, (len(_seal(each)) - _SIGNATURE_FRAME) * 3 // 4) for each in blocks if is_signed(each)])
    return size


def without_signed(message: Mapping[str, Any]) -> dict[str, Any]:
    left = dict(message)
    for field in FIELDS:
        if isinstance(blocks := message.get(field), list) and any(map(is_signed, blocks)):
            if others := [block for block in blocks if not is_signed(block)]:
                left[field] = others
            elif field != "content":
                del left[field]
            else:
                # Providers refuse an empty message.
                left[field] = "" if message.get("tool_calls") else [{"type": "text", "text": "…"}]
    return left


def unsigned(message: "BaseMessage") -> "BaseMessage":
    """The same for one of LangChain's messages."""
    extras, metadata = without_signed(message.additional_kwargs), dict(message.response_metadata)
    if isinstance(echo := metadata.get(ECHO), dict):
        metadata[ECHO] = {**echo, "fields": without_signed(echo["fields"])}
    content = without_signed({"content": message.content, "tool_calls": getattr(message, "tool_calls", ())})["content"]
    return message.model_copy(update={"content": content, "additional_kwargs": extras, "response_metadata": metadata})


def _seal(block: dict[str, Any]) -> str:
    inner = block.get("reasoning_content") or block.get("extras")
    holder = inner if isinstance(inner, dict) else block
    return str(holder.get("signature") or holder.get("data") or holder.get("redacted_content") or "")
