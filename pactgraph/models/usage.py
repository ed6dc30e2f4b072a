"""Read what any chat model returns: its reply with the reasoning set apart, its usage, and what that cost."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage

from pactgraph.base.text import well_formed
from pactgraph.ledger import Usage
from pactgraph.models.finish import is_cut_off
from pactgraph.models.prices.price_list import PriceList, billed
from pactgraph.models.prices.rates import cost_at
from pactgraph.models.prices.table import HostedModel, Terms
from pactgraph.protocols.reply import Reply, split_reasoning

_TIERS = ("priority", "flex")
"""The service tiers whose names LangChain puts before the keys of a call's usage."""
_URLS = ("base_url", "openai_api_base", "azure_endpoint", "anthropic_api_url", "api_base")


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
    """The usage that the model reported for one call, if it reported any. A hit in LangChain's cache has no call."""
    usage: Mapping[str, Any] = message.usage_metadata or {}
    if usage.get("total_cost") == 0:
        return Usage()
    if not usage or not (usage["input_tokens"] or usage["output_tokens"]):
        return None
    details = usage.get("input_token_details", {})
    # Anthropic's client files cache writes under their lifetimes when the server breaks them down.
    by_lifetime = sum(tokens or 0 for name, tokens in details.items() if name.startswith("ephemeral_"))
    cached, written = _detail(details, "cache_read"), _detail(details, "cache_creation") or by_lifetime
    beside = cached + written if cached + written > usage["input_tokens"] else 0
    return Usage(
        calls=1,
        input_tokens=usage["input_tokens"] + beside,
        cached_tokens=cached,
        cache_write_tokens=written,
        output_tokens=usage["output_tokens"],
        reasoning_tokens=_detail(usage.get("output_token_details", {}), "reasoning"),
    )


def _detail(details: Mapping[str, Any], name: str) -> int:
    return details.get(name) or sum(tokens or 0 for key, tokens in details.items() if key.endswith(f"_{name}"))


def schema_name(schema: Any) -> str:
    """The name of the tool that a schema describes, in any provider's format."""
    if not isinstance(schema, Mapping):
        return str(getattr(schema, "name", None) or getattr(schema, "__name__", "tool"))
    described = schema.get("function") or schema.get("toolSpec") or schema
    return str(described.get("name") or schema.get("type") or "tool")


def url_in(settings: Mapping[str, Any]) -> str:
    """The server that a chat model's fields name, if they name one."""
    return next((url for field in _URLS if isinstance(url := settings.get(field), str) and url), "")


def service_tier_in(settings: Mapping[str, Any]) -> str:
    """The service tier that a chat model's fields ask for, if they ask for one."""
    places = (settings, settings.get("extra_body") or {}, settings.get("model_kwargs") or {})
    return next((str(each[key]) for each in places for key in ("service_tier", "speed") if each.get(key)), "")


def terms_of(usage: Usage, message: AIMessage) -> Terms:
    """What the price of the call that `message` answers depends on."""
    about, counted = message.response_metadata, message.usage_metadata
    details: Mapping[str, Any] = counted.get("input_token_details", {}) if counted else {}
    raw = given if isinstance(given := about.get("usage"), Mapping) else {}
    tier = next((name for name in _TIERS if name in details), about.get("service_tier") or raw.get("speed") or "")
    hour = (details.get("ephemeral_1h_input_tokens") or 0) / (usage.cache_write_tokens or 1)
    return Terms(usage.input_tokens, str(tier), min(1.0, hour))


def priced(usage: Usage, message: AIMessage, model: HostedModel, price_list: PriceList) -> Usage:
    """The usage of the call that `message` answers, with its cost if the price is known."""
    if not usage.calls:
        return usage
    about, terms = message.response_metadata, terms_of(usage, message)
    prices = price_list.prices_for(model, terms)
    # A deployment or a router has a name of its own, and its reply names the model.
    if prices is None and isinstance(served := about.get("model_name") or about.get("model"), str):
        prices = price_list.prices_for(model._replace(name=served), terms)
    return usage if prices is None else billed(usage, cost_at(prices, usage))
