"""Prices per million tokens, and what usage costs at them."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from decimal import Decimal
from typing import Any

from pactgraph.base.files import read_text
from pactgraph.base.json_text import parse_json
from pactgraph.errors import InputError
from pactgraph.ledger import Usage

OTHERS = "*"
_MILLION = 1_000_000
_MAX_PRICE = 1e15
_MAX_BYTES = 10 * 2**20
_EXAMPLE = "input=3,output=15,cached=0.3"


@dataclass(frozen=True, kw_only=True)
class Prices:
    """What a million tokens cost, so that a report can show money.

    Args:
        input: The price of input that is not cached.
        output: The price of output, reasoning included.
        cached: The price of input read from the provider's cache. By default it is `input`.
        cache_write: The price of input written to that cache. By default it is `input`.

    Example:
        >>> from pactgraph.report import Prices
        >>> Prices(input=3, output=15, cached=0.3)
        Prices(input=3.0, output=15.0, cached=0.3, cache_write=None)
    """

    input: float
    output: float
    cached: float | None = None
    cache_write: float | None = None

    def __post_init__(self) -> None:
        for name in _NAMES:
            value = getattr(self, name)
            if value is None and name not in _REQUIRED:
                continue
            number = float(value) if isinstance(value, Decimal) else value
            if isinstance(number, bool) or not isinstance(number, int | float) or not 0 <= number < _MAX_PRICE:
                raise InputError(f"The {name} price must be a number of at least 0, such as 0.3, not {value!r:.40}.")
            object.__setattr__(self, name, float(number))


_NAMES = tuple(field.name for field in fields(Prices))
_REQUIRED = ("input", "output")

Pricing = Prices | Mapping[str, Prices] | Mapping[str, float] | Mapping[str, Mapping[str, float]]


@dataclass(frozen=True)
class Cost:
    """Money. Tokens on a model with no price are counted apart, so that they never pass for free."""

    input: float = 0.0
    """Input that was neither read from the cache nor written to it."""
    cached: float = 0.0
    cache_write: float = 0.0
    output: float = 0.0
    unpriced_tokens: int = 0

    @property
    def priced(self) -> float:
        return self.input + self.cached + self.cache_write + self.output

    @property
    def total(self) -> float | None:
        return None if self.unpriced_tokens else self.priced

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(*(getattr(self, field.name) + getattr(other, field.name) for field in fields(self)))

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "total": self.total}


class PriceList:
    def __init__(self, prices: Pricing, currency: str) -> None:
        self.by_model, self.currency = _by_model(prices), currency

    def prices_for(self, model: str) -> Prices | None:
        return self.by_model.get(model) or self.by_model.get(OTHERS)

    def cost(self, model: str, usage: Usage) -> Cost:
        prices = self.prices_for(model)
        if prices is None:
            return Cost(unpriced_tokens=usage.total_tokens)
        fresh = max(0, usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens)
        cached, cache_write = (prices.input if own is None else own for own in (prices.cached, prices.cache_write))
        return Cost(
            input=fresh * prices.input / _MILLION,
            cached=usage.cached_tokens * cached / _MILLION,
            cache_write=usage.cache_write_tokens * cache_write / _MILLION,
            output=usage.output_tokens * prices.output / _MILLION,
        )

    def share(self, model: str, usage: Usage, tokens: int) -> Cost:
        """What `tokens` of this input cost. Servers do not say which tokens were cached, so all get the same mix."""
        if self.prices_for(model) is None:
            return Cost(unpriced_tokens=tokens)
        cost, part = self.cost(model, usage), tokens / usage.input_tokens if usage.input_tokens else 0.0
        return Cost(cost.input * part, cost.cached * part, cost.cache_write * part)


def _by_model(given: object) -> dict[str, Prices]:
    if isinstance(given, Prices):
        return {OTHERS: given}
    if not isinstance(given, Mapping) or not given:
        raise InputError(
            'Prices are per million tokens, as {"input": 3, "output": 15} for all models or '
            f'{{"MODEL": {{"input": 3, "output": 15}}}} for each, not {given!r:.60}.'
        )
    if not any(isinstance(value, Prices | Mapping) for value in given.values()):
        return {OTHERS: _prices(given)}
    by_model = {}
    for model, value in given.items():
        try:
            by_model[str(model)] = _prices(value)
        except InputError as error:
            raise InputError(f"For the model {model!r:.80}: {error}") from None
    return by_model


def _prices(given: object) -> Prices:
    if isinstance(given, Prices):
        return given
    if not isinstance(given, Mapping):
        raise InputError(f'Give its prices as {{"input": 3, "output": 15}}, not {given!r:.40}.')
    if unknown := [name for name in given if name not in _NAMES]:
        raise InputError(f"Unknown price {unknown[0]!r:.40}. The prices are: {', '.join(_NAMES)}.")
    if missing := [name for name in _REQUIRED if name not in given]:
        raise InputError(f"The {missing[0]} price is missing. Give input and output, and 0 for what is free.")
    return Prices(**given)


def parse_prices(specs: Iterable[str]) -> dict[str, Prices]:
    """From `--prices` values: each is `[MODEL:]input=N,output=N,...`, a JSON object, or a JSON file."""
    by_model: dict[str, Prices] = {}
    for spec in specs:
        for model, prices in _parse(spec).items():
            if by_model.setdefault(model, prices) != prices:
                whose = "all models" if model == OTHERS else f"the model {model!r}"
                raise InputError(f"--prices gives two price lists for {whose}. Keep one.")
    return by_model


def _parse(spec: str) -> dict[str, Prices]:
    if spec.lstrip().startswith("{"):
        return _from_json(spec, "--prices")
    if is_file(spec):
        return _from_json(read_text(spec, "the price list", _MAX_BYTES), f"The price list {spec}")
    # Model names may hold colons, and prices do not.
    model, _, pairs = spec.rpartition(":")
    given: dict[str, float] = {}
    for pair in filter(str.strip, pairs.split(",")):
        name, equals, value = (part.strip() for part in pair.partition("="))
        try:
            number = float(value)
        except ValueError:
            fault = f"{value!r:.40} is not a number" if equals else f"{name!r:.40} is not NAME=NUMBER"
            raise InputError(
                f"--prices: {fault}. Write a JSON file's name, or prices per million tokens "
                f"with a decimal point and no currency sign: [MODEL:]{_EXAMPLE}."
            ) from None
        if given.setdefault(name.lower().replace("-", "_"), number) is not number:
            raise InputError(f"--prices gives the {name} price twice. Keep one.")
    return {model.strip() or OTHERS: _prices(given)}


def is_file(spec: str) -> bool:
    """Whether a `--prices` value names a file, which need not exist."""
    if spec.lstrip().startswith("{"):
        return False
    looks_like_one = spec.lower().endswith(".json") or ("=" not in spec and bool(set(spec) & set("/\\")))
    return looks_like_one or os.path.exists(spec)  # noqa: PTH110 (Path.exists raises on a very long name)


def _from_json(text: str, what: str) -> dict[str, Prices]:
    try:
        return _by_model(parse_json(text, object_pairs_hook=_without_repeats))
    except InputError as error:
        raise InputError(f"{what}: {error}") from None
    except ValueError as error:
        raise InputError(f'{what} is not valid JSON ({error}). Write it as {{"input": 3, "output": 15}}.') from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found and found[key] != value:
            raise InputError(f"{key!r:.80} is given twice. Keep one.")
        found[key] = value
    return found
