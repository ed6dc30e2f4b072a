"""The most that a call can cost, worked out before it is made."""

import re
from collections.abc import Callable, Iterable

from pactgraph.base.text import cached_by_size
from pactgraph.models.prices.price_list import PriceList
from pactgraph.models.prices.rates import MILLION
from pactgraph.models.prices.table import HostedModel, Terms
from pactgraph.turns.budget import Quote

ASSUMED_CAP = 4096
"""The longest reply of a model that states no cap."""

FRAME_TOKENS = 8
TOOL_PROMPT_TOKENS = 600
"""For the words that a provider adds to a request with tools."""
_PIECE = re.compile(r"[A-Z]?[a-z]{1,4}|[A-Z]{1,2}|[^ ]| {2,4}")


def most_tokens(texts: Iterable[str], count: Callable[[str], int | None]) -> int:
    return sum(FRAME_TOKENS + (_most_tokens(text) if (n := count(text)) is None else n) for text in texts)


def money_quote(tokens: int, model: HostedModel, service_tier: str, price_list: PriceList) -> Quote:
    """No token is taken to be cached, and all to be written to the cache, if that costs more."""
    prices = price_list.required(model, Terms(tokens, service_tier, hour_share=1))
    highest = max(prices.input, prices.cached or 0, prices.cache_write or 0)
    return Quote(tokens, tokens * highest / MILLION, prices.output / MILLION)


@cached_by_size(4_000_000)
def _most_tokens(text: str) -> int:
    """Digits, identifiers and other scripts take far more tokens for their length than English does."""
    return max(len(_PIECE.findall(text)), len(text) // 3) + (len(text.encode(errors="replace")) - len(text)) // 2
