"""Let the state hold any text. LangGraph's Postgres checkpointer stores a bare text as `jsonb`, which refuses NUL."""

from collections.abc import Mapping
from typing import Any

from langgraph.channels import BinaryOperatorAggregate, LastValue

_BOX = "__pactgraph_text__"


class _Boxing:
    """Such a text is stored in a dict, which every checkpointer keeps as bytes."""

    def checkpoint(self) -> Any:
        value = super().checkpoint()  # type: ignore[misc]
        return {_BOX: value} if isinstance(value, str) and "\0" in value else value

    def from_checkpoint(self, checkpoint: Any) -> Any:
        boxed = isinstance(checkpoint, dict) and _BOX in checkpoint
        return super().from_checkpoint(checkpoint[_BOX] if boxed else checkpoint)  # type: ignore[misc]


class _BoxingValue(_Boxing, LastValue[Any]):
    pass


class _BoxingAggregate(_Boxing, BinaryOperatorAggregate[Any]):
    pass


def storing_any_text(channels: Mapping[str, Any]) -> dict[str, Any]:
    """A graph's channels, with those for plain keys and for keys with a reducer replaced."""
    replaced = dict(channels)
    for key, channel in channels.items():
        if type(channel) is LastValue:
            replaced[key] = _BoxingValue(channel.typ)
        elif type(channel) is BinaryOperatorAggregate:
            replaced[key] = _BoxingAggregate(channel.typ, channel.operator)
        replaced[key].key = channel.key
    return replaced
