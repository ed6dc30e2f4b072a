"""Parse JSON from outside the program. Too deep a value is a `ValueError`, like any other fault in it."""

import json
from typing import Any

MAX_DEPTH = 100
"""Python parses values that it then cannot copy, compare or write, so catching `RecursionError` is not enough."""
STORED_DEPTH = 300
"""For records and requests that only carry other values, which may be as deep as pydantic takes."""


class BoundedDecoder(json.JSONDecoder):
    def __init__(self, *, max_depth: int = MAX_DEPTH, **options: Any) -> None:
        super().__init__(**options)
        self.max_depth = max_depth

    def raw_decode(self, s: str, idx: int = 0) -> tuple[Any, int]:
        try:
            value, end = super().raw_decode(s, idx)
            if s.count("[", idx, end) + s.count("{", idx, end) <= self.max_depth or _fits(value, self.max_depth):
                return value, end
        except RecursionError:
            pass
        raise json.JSONDecodeError(f"Nested too deeply (over {self.max_depth} levels)", s, idx)


def parse_json(text: str | bytes, **options: Any) -> Any:
    """`json.loads`, with its options and `max_depth`."""
    return json.loads(text, cls=BoundedDecoder, **options)


def _fits(value: Any, depth: int) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    while level and depth:
        inside = (each.values() if isinstance(each, dict) else each for each in level)
        level, depth = [held for values in inside for held in values if isinstance(held, (dict, list))], depth - 1
    return not level
