"""Checked values from the nested fields of a row."""

from typing import Any

from pactgraph.base.text import well_formed
from pactgraph.calibration.nextstep.step import one_line
from pactgraph.evaluation.datasets.rows import BadRow

NAME_CHARS = 300


def objects(value: Any, what: str) -> list[dict[str, Any]]:
    if not isinstance(value, list) or not all(isinstance(each, dict) for each in value):
        raise BadRow(f"the {what} must be a list of objects, not {value!r:.60}")
    return value


def part(value: Any, *keys: str) -> Any:
    """What nested objects hold under these keys, or None."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def words(value: Any) -> str:
    """The text in a nested field, which may be null."""
    return well_formed(value).strip() if isinstance(value, str) else ""


def label(value: Any, what: str) -> str:
    """The name of a candidate or an action, as one line."""
    is_text = isinstance(value, str | int | float) and not isinstance(value, bool)
    name = one_line(well_formed(str(value))) if is_text else ""
    if not 0 < len(name) <= NAME_CHARS:
        raise BadRow(f"{what} must be a text of 1 to {NAME_CHARS} characters, not {value!r:.60}")
    return name
