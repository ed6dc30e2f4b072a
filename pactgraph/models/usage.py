"""Read what any chat model returns: its reply with the reasoning set apart, and its usage."""

import json
from collections.abc import Callable, Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage

from pactgraph.base.text import well_formed
from pactgraph.ledger import Usage
from pactgraph.models.finish import is_cut_off
from pactgraph.protocols.reply import Reply, split_reasoning


def read_reply(message: AIMessage) -> Reply:
    separate, cut_off = well_formed(reasoning_of(message)), is_cut_off(message)
    inline, text = split_reasoning(well_formed(message.text), separate=bool(separate), cut_off=cut_off)
    return Reply(text, "\n".join(filter(None, (separate, inline))), cut_off=cut_off)


def estimate_usage(texts: Sequence[str], message: AIMessage, size: Callable[[str], int]) -> Usage:
    reply, calls = read_reply(message), json.dumps(message.tool_calls) if message.tool_calls else ""
    return Usage(
        calls=1,
        estimated_calls=1,
        input_tokens=sum(map(size, texts)),
        output_tokens=size(reply.reasoning) + size(reply.text + calls),
        reasoning_tokens=size(reply.reasoning),
    )


def partial_usage(texts: Sequence[str], message: AIMessage, size: Callable[[str], int]) -> Usage | None:
    """What a reply cost that was broken off. Most servers report usage only at the end, so it is often estimated."""
    reported, estimate = read_usage(message), estimate_usage(texts, message, size)
    if reported and (reported.output_tokens or not estimate.output_tokens):
        return reported
    if reported:
        return reported + estimate.model_copy(update={"calls": 0, "input_tokens": 0})
    return estimate if estimate.output_tokens else None


def model_name(model: BaseChatModel) -> str:
    names = (getattr(model, field, None) for field in ("model_name", "model", "model_id"))
    return next((name for name in names if isinstance(name, str) and name), type(model).__name__)


def reasoning_of(message: AIMessage) -> str:
    """Reasoning that came apart from the content, in whichever field the provider uses."""
    for key in ("reasoning_content", "reasoning"):
        if isinstance(reasoning := message.additional_kwargs.get(key), str) and reasoning.strip():
            return reasoning.strip()
    if isinstance(message.content, str):
        return ""
    return "\n".join(block.get("reasoning", "") for block in message.content_blocks if block["type"] == "reasoning")


def read_usage(message: AIMessage) -> Usage | None:
    """The usage that the model reported for one call, if it reported any."""
    usage = message.usage_metadata
    if not usage or not (usage["input_tokens"] or usage["output_tokens"]):
        return None
    details: dict[str, Any] = dict(usage.get("input_token_details", {}))
    # Anthropic's client files cache writes under their lifetimes when the server breaks them down.
    by_lifetime = sum(tokens or 0 for name, tokens in details.items() if name.startswith("ephemeral_"))
    cached, written = details.get("cache_read") or 0, details.get("cache_creation") or by_lifetime
    beside = cached + written if cached + written > usage["input_tokens"] else 0
    return Usage(
        calls=1,
        input_tokens=usage["input_tokens"] + beside,
        cached_tokens=cached,
        cache_write_tokens=written,
        output_tokens=usage["output_tokens"],
        reasoning_tokens=usage.get("output_token_details", {}).get("reasoning") or 0,
    )
