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
from pactgraph.document import Skipped
from pactgraph.errors import InputError
from pactgraph.ledger import Charge, Reading, reads_of
from pactgraph.message import USER, PactMessage
from pactgraph.protocols import history
from pactgraph.protocols.reply_format import Projection
from pactgraph.turns.context import TurnContext, in_function_of
from pactgraph.turns.decisions import TurnDecisions
from pactgraph.turns.turn import sign


def function_turn(runnable: Runnable[Any, Any], context: TurnContext, decisions: TurnDecisions | None) -> Effects[Any]:
    """It returns a `PactMessage`, a text, or any LangGraph update, where the message goes under `channel`."""
    token = in_function_of.set(context.run)
    try:
        output = yield from effects.invoke(runnable, _its_view(context), context.config)
    finally:
        in_function_of.reset(token)
    if isinstance(output, list | tuple):
        return [_sign(context, decisions, item, ()) for item in output]
    return _sign(context, decisions, output, ())


def _its_view(context: TurnContext) -> Any:
    """The state, without the messages that were made for other readers: one of those may hold reasoning."""
    value, channel, graph = context.given, context.channel, context.graph
    held = value.get("channel") if isinstance(value, dict) else getattr(value, "channel", None)
    if not isinstance(held, Channel) or all(protocol == graph.default for protocol in graph.protocols.values()):
        return value
    shown = []
    for turn in channel.turns:
        public = next((message for message in turn.messages if message.protocol == graph.default.name), None)
        if turn.number and (message := history.readable(turn, context.name) or public):
            shown.append(message)
    view = copy.copy(channel)
    vars(view)["messages"] = tuple(shown)
    if isinstance(value, dict):
        return {**value, "channel": view}
    value = copy.copy(value)
    object.__setattr__(value, "channel", view)
    return value


def _sign(context: TurnContext, decisions: TurnDecisions | None, output: Any, goto: Any) -> Any:
    if isinstance(output, Command):
        if output.graph:
            return output
        return replace(output, update=_sign(context, decisions, output.update, output.goto))
    if isinstance(output, PactMessage | str):
        output = {"channel": output}
    if not isinstance(output, Mapping) or "channel" not in output:
        return output
    message, rest = output["channel"], {key: value for key, value in output.items() if key != "channel"}
    if message is None or message is context.channel or message == context.channel:
        return rest
    message = PactMessage(result=message) if isinstance(message, str) else message
    name = context.name
    if not isinstance(message, PactMessage):
        raise InputError(f"The node {name} put a {type(message).__name__} under 'channel'. Put one PactMessage there.")
    # A message that is passed on still names its old readers, which are not this sender's choice.
    message = message.model_copy(update={"to": (), "update": None}) if message.id else message
    readings, skipped = _received(context), rest.get("skipped")
    # A node that reads files tells the channel of those that it could not. Any other value is the user's own state.
    ours = isinstance(skipped, tuple) and bool(skipped) and all(isinstance(each, Skipped) for each in skipped)
    skipped = rest.pop("skipped") if ours else ()
    charges = (Charge(agent=name, reads=reads_of(readings)),)
    try:
        projection = Projection(context.forward(message, goto), message.answer or message.text)
        turn = sign(context, decisions, projection, readings, charges=charges, skipped=skipped)
        return {**rest, "channel": turn.as_write()}
    except (PydanticSerializationError, TypeError) as error:
        raise InputError(f"The node {name} sent a result that is not text, JSON or a pydantic model: {error}") from None


def _received(context: TurnContext) -> list[Reading]:
    """A function has no prompt: what is sent to it is on the ledger, and reading it costs nothing."""
    name, turns = context.name, context.channel.turns
    since = history.last_turn_of(turns, name)
    readings = []
    for turn in reversed(turns):
        if turn.number < since:
            break
        message = history.readable(turn, name)
        if message and message.sender != USER and name in message.to:
            readings.append(Reading(message, "", new=True, size=estimate_tokens(context.show(message))))
    return readings[::-1]
