"""A model's prompt cache: what a read and a write cost, and whether it is written only at marks."""

import re
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from pactgraph.errors import InputError
from pactgraph.models.prices.price_list import PUBLISHED, PriceList
from pactgraph.models.prices.rates import Prices
from pactgraph.models.prices.table import HostedModel, Terms

_LATEST = datetime(9000, 1, 1, tzinfo=UTC)
"""The newest list price, at no particular hour: a rewrite must not depend on the clock."""
_HOUR_WRITE = 2.0
_OPENAI_WITH_MARKS = re.compile(r"(?i)\bgpt-(?:5\.(?:[6-9]|\d\d)|[6-9])")


@dataclass(frozen=True)
class Cache:
    """Both prices are multiples of that of plain input."""

    read: float = 0.1
    write: float = 1.0

    @property
    def has_marks(self) -> bool:
        """Otherwise it finds any prefix. Every cache that charges for writing has them."""
        return self.write > 1

    def __str__(self) -> str:
        if self.read >= 1 and not self.has_marks:
            return "no discount for cached input"
        kind = "is written at marks" if self.has_marks else "matches any prefix"
        return f"a cache that {kind}, with reads at {self.read:g} and writes at {self.write:g} of the input price"


ANY_PREFIX, AT_MARKS = Cache(), Cache(write=1.25)


@dataclass(frozen=True)
class CachePrices:
    """What the user says of the cache. The rest comes from the model's prices."""

    read: float | None = None
    write: float | None = None
    price_list: PriceList = PUBLISHED

    def __post_init__(self) -> None:
        for name, value, least, most in (("cache_price", self.read, 0, 1), ("cache_write_price", self.write, 1, 10)):
            if value is not None and not (isinstance(value, int | float) and least <= value <= most):
                raise InputError(f"{name} is a multiple of the input price, from {least} to {most}, not {value!r:.40}.")

    def cache_of(self, model: HostedModel, usual: Cache = ANY_PREFIX, *, for_an_hour: bool = False) -> Cache:
        """`usual` is for a model of which nothing is known."""
        prices = self.price_list.prices_for(model, Terms(time=_LATEST)) if model.name else None
        if prices and prices.cached is None and prices is self.price_list.given_for(model.name):
            # Prices that say nothing of the cache do not switch it off.
            return replace(self, price_list=PUBLISHED).cache_of(model, usual, for_an_hour=for_an_hour)
        if prices and prices.input:
            read = 1 if prices.cached is None else min(1, prices.cached / prices.input)
            usual = Cache(round(read, 4), round(max(1, (prices.cache_write or 0) / prices.input), 4))
        elif "claude" in model.name.lower() or _OPENAI_WITH_MARKS.search(model.name):
            usual = AT_MARKS
        write = _HOUR_WRITE if for_an_hour and usual.has_marks else usual.write
        return Cache(usual.read if self.read is None else self.read, self.write or write)

    def applied_to(self, prices: Prices) -> Prices:
        """A model's prices, with what the user has said of its cache."""
        given = {"cached": self.read, "cache_write": self.write}
        return replace(prices, **{name: share * prices.input for name, share in given.items() if share is not None})


def takes_openais_marks(model: str) -> bool:
    return bool(_OPENAI_WITH_MARKS.search(model))
