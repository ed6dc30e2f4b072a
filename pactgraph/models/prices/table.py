"""Providers' published prices in US dollars, from the table that comes with genai-prices. Nothing is fetched."""

from collections.abc import Iterator
from datetime import UTC, datetime
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from pactgraph.models.prices.rates import Prices

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

_SELF_HOSTED = ("local", "vllm", "ollama")


class HostedModel(NamedTuple):
    """A model, and whatever is known of who serves it."""

    name: str
    provider: str = ""
    """As LangChain names it in traces."""
    url: str = ""


class Terms(NamedTuple):
    """What a call's price depends on, besides its model."""

    input_tokens: int = 0
    service_tier: str = ""
    hour_share: float = 0.0
    """The share of its cache writes that last an hour."""
    time: datetime | None = None
    """By default now."""


def published(model: HostedModel, terms: Terms) -> Prices | None:
    """None if the table has no price per token for this model."""
    if (listed := _listed(model)) is None:
        return None
    tier = terms.service_tier
    row = listed.get_prices(terms.time or datetime.now(UTC), {"service_tier": tier, "speed": tier} if tier else None)
    kinds = ("input", "output", "cache_read", "cache_write", "cache_write_1h")
    read, written, cached, write, hour = (_rate(vars(row).get(f"{kind}_mtok"), terms.input_tokens) for kind in kinds)
    if read is None or written is None:
        return None
    if write is not None and hour is not None:
        write += (hour - write) * terms.hour_share
    return _prices(read, written, cached, write)


@lru_cache(maxsize=1024)
def _prices(read: float, written: float, cached: float | None, write: float | None) -> Prices:
    return Prices(input=read, output=written, cached=cached, cache_write=write)


def _rate(price: Any, input_tokens: int) -> float | None:
    """Past a tier's start, all of a call's tokens have that tier's price."""
    if hasattr(price, "tiers"):
        price = next((tier.price for tier in reversed(price.tiers) if input_tokens > tier.start), price.base)
    return None if price is None else float(price)


@lru_cache(maxsize=1024)
def _listed(model: HostedModel) -> "ModelInfo | None":
    if model.provider in _SELF_HOSTED:
        return None
    # It takes a third of a second to import.
    from genai_prices import Usage, calc_price

    for seller in _sellers(model):
        try:
            return calc_price(Usage(input_tokens=0), model.name.removeprefix("models/"), **seller).model
        except LookupError:
            continue
    return None


def _sellers(model: HostedModel) -> Iterator[dict[str, Any]]:
    """Whose price list to look in. Behind a gateway, only the model's name tells."""
    if model.url:
        yield {"provider_api_url": model.url}
    if model.provider:
        yield {"provider_id": model.provider}
    # A hub's id names weights that anyone may serve, at any price.
    if "/" not in model.name:
        yield {}
