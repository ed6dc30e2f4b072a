"""A plain function, or any other runnable, as a member of a team."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from langchain_core.runnables import Runnable
from langgraph.types import Command
from pydantic_core import PydanticSerializationError

from pactgraph.base import effects
from pactgraph.base.effects import Effects
from pactgraph.base.text import estimate_tokens
from pactgraph.channel import Channel
from pactgraph.errors import InputError
from pactgraph.ledger import Charge, Reading, reads_of
from pactgraph.message import USER, PactMessage
from pactgraph.protocols import history
from pactgraph.turns.seat import Sitting


class FunctionNode:
    """It returns a `PactMessage`, a text, or any LangGraph update, where the message goes under `channel`."""

    def __init__(self, runnable: Runnable[Any, Any]) -> None:
        self.runnable = runnable

    def __call__(self, sitting: Sitting) -> Effects[Any]:
        output = yield from effects.invoke(self.runnable, _its_view(sitting), sitting.config)
        if isinstance(output, list | tuple):
            return [_sign(sitting, item, ()) for item in output]
        return _sign(sitting, output, ())


def _its_view(sitting: Sitting) -> Any:
    """The state, without the messages that were made for other readers: one of those may hold reasoning."""
    value, channel, table = sitting.value, sitting.channel, sitting.seat.table
    held = value.get("channel") if isinstance(value, dict) else getattr(value, "channel", None)
    if not isinstance(held, Channel) or all(protocol == table.default for protocol in table.protocols.values()):
        return value
    shown = []
    for turn in channel.turns:
        public = next((message for message in turn.messages if message.protocol == table.default.name), None)
        if turn.number and (message := history.readable(turn, sitting.seat.name) or public):
            shown.append(message)
    view = copy.copy(channel)
    vars(view)["messages"] = tuple(shown)
    if isinstance(value, dict):
        return {**value, "channel": view}
    value = copy.copy(value)
    object.__setattr__(value, "channel", view)
    return value


def _sign(sitting: Sitting, output: Any, goto: Any) -> Any:
    if isinstance(output, Command):
        return output if output.graph else replace(output, update=_sign(sitting, output.update, output.goto))
    if isinstance(output, PactMessage | str):
        output = {"channel": output}
    if not isinstance(output, Mapping) or "channel" not in output:
        return output
    message, rest = output["channel"], {key: value for key, value in output.items() if key != "channel"}
    if message is None or message is sitting.channel or message == sitting.channel:
        return rest
    message = PactMessage(result=message) if isinstance(message, str) else message
    name = sitting.seat.name
    if not isinstance(message, PactMessage):
        raise InputError(f"The node {name} put a {type(message).__name__} under 'channel'. Put one PactMessage there.")
    # A message that is passed on still names its old readers, which are not this sender's choice.
    message = message.model_copy(update={"to": (), "update": None}) if message.id else message
    readings = _received(sitting)
    charges = (Charge(agent=name, reads=reads_of(readings)),)
    try:
        turn = sitting.turn(sitting.forward(message, goto), readings, message.answer or message.text, charges=charges)
        return {**rest, "channel": turn.as_write()}
    except (PydanticSerializationError, TypeError) as error:
        raise InputError(f"The node {name} sent a result that is not text, JSON or a pydantic model: {error}") from None


def _received(sitting: Sitting) -> list[Reading]:
    """A function has no prompt: what is sent to it is on the ledger, and reading it costs nothing."""
    name, turns = sitting.seat.name, sitting.channel.turns
    since = history.last_turn_of(turns, name)
    readings = []
    for turn in reversed(turns):
        if turn.number < since:
            break
        message = history.readable(turn, name)
        if message and message.sender != USER and name in message.to:
            readings.append(Reading(message, "", new=True, size=estimate_tokens(sitting.show(message))))
    return readings[::-1]
