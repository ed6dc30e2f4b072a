"""The user's own prices, as they are given in Python and on the command line."""

import math
import os
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any

from pactgraph.base.files import read_text
from pactgraph.base.json_text import parse_json
from pactgraph.errors import InputError
from pactgraph.models.prices.rates import NAMES, REQUIRED, Prices

Pricing = Prices | Mapping[str, Prices] | Mapping[str, float] | Mapping[str, Mapping[str, float]]

OTHERS = "*"
_MAX_BYTES = 10 * 2**20
_EXAMPLE = "input=3,output=15,cached=0.3"


def check_amount(max_cost: object) -> float:
    number = float(max_cost) if isinstance(max_cost, Decimal) else max_cost
    if isinstance(number, bool) or not isinstance(number, int | float) or not 0 < number < math.inf:
        raise InputError(f"max_cost must be an amount above 0, such as 0.5, not {max_cost!r:.40}.")
    return float(number)


def prices_by_model(given: object) -> dict[str, Prices]:
    """From a `Pricing`."""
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
    if unknown := [name for name in given if name not in NAMES]:
        raise InputError(f"Unknown price {unknown[0]!r:.40}. The prices are: {', '.join(NAMES)}.")
    if missing := [name for name in REQUIRED if name not in given]:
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
        return prices_by_model(parse_json(text, object_pairs_hook=_without_repeats))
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
