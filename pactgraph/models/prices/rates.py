"""Prices per million tokens, and what usage costs at them."""

from dataclasses import dataclass, fields
from decimal import Decimal

from pactgraph.errors import InputError
from pactgraph.ledger import Cost, Usage

MILLION = 1_000_000
_MAX_PRICE = 1e15


@dataclass(frozen=True, kw_only=True)
class Prices:
    """What a million tokens cost, for a model whose price is not in the table, or differs from it.

    Args:
        input: The price of input that is not cached.
        output: The price of output, reasoning included.
        cached: The price of input read from the provider's cache. By default it is `input`.
        cache_write: The price of input written to that cache. By default it is `input`.

    Example:
        >>> from pactgraph import Prices
        >>> Prices(input=3, output=15, cached=0.3)
        Prices(input=3.0, output=15.0, cached=0.3, cache_write=None)
    """

    input: float
    output: float
    cached: float | None = None
    cache_write: float | None = None

    def __post_init__(self) -> None:
        for name in NAMES:
            value = getattr(self, name)
            if value is None and name not in REQUIRED:
                continue
            number = float(value) if isinstance(value, Decimal) else value
            if isinstance(number, bool) or not isinstance(number, int | float) or not 0 <= number < _MAX_PRICE:
                raise InputError(f"The {name} price must be a number of at least 0, such as 0.3, not {value!r:.40}.")
            object.__setattr__(self, name, float(number))


NAMES = tuple(field.name for field in fields(Prices))
REQUIRED = ("input", "output")


def cost_at(prices: Prices, usage: Usage) -> Cost:
    fresh = max(0, usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens)
    cached, cache_write = (prices.input if own is None else own for own in (prices.cached, prices.cache_write))
    return Cost(
        input=fresh * prices.input / MILLION,
        cached=usage.cached_tokens * cached / MILLION,
        cache_write=usage.cache_write_tokens * cache_write / MILLION,
        output=usage.output_tokens * prices.output / MILLION,
    )
