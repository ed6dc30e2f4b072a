"""The keys of a team's graph state, and how they join the user's own."""

import dataclasses
from typing import Annotated, Any, cast, get_type_hints

from langchain_core.messages import AnyMessage
from langgraph.graph.message import add_messages
from pydantic import BaseModel, Field, create_model
from typing_extensions import TypedDict, is_typeddict

from pactgraph._langgraph.channel import StoredChannel
from pactgraph._langgraph.graphs import is_managed
from pactgraph.channel import Channel, Stop, reduce_channel
from pactgraph.errors import InputError


def _newest(old: Any, new: Any) -> Any:
    return new


class TeamState(TypedDict, total=False):
    """What a team's nodes see. Extend it for keys of your own.

    Example:
        >>> from pactgraph import PactGraph, TeamState
        >>> class Desk(TeamState, total=False):
        ...     customer: str
        >>> "customer" in PactGraph(Desk).channels
        True
    """

    question: str
    messages: Annotated[list[AnyMessage], add_messages]
    """The chat with the user. Agents' messages are in the channel, never here."""
    documents: list[Any]
    """Documents for this run, shared out among the agents."""
    channel: Annotated[Channel, StoredChannel(reduce_channel, snapshot_frequency=5000)]
    answer: Annotated[str, _newest]
    stop: Annotated[Stop | None, _newest]


_OURS = get_type_hints(TeamState, include_extras=True)
_OUTPUTS = ("channel", "answer", "stop")
_DEFAULTS: dict[str, Any] = {"question": str, "messages": list, "documents": list, "channel": Channel, "answer": str}


def schemas(user: type[Any] | None) -> tuple[type[Any], type[Any]]:
    """(state, input) for a graph with the user's keys. Their own `messages` and `documents` stay as they declared."""
    theirs = _keys_of(user) if user else {}
    if "channel" in theirs and "Channel" not in repr(theirs["channel"]):
        raise InputError("The state key 'channel' is pactgraph's. Give yours another name.")
    added = {key: hint for key, hint in _OURS.items() if key in _OUTPUTS or key not in theirs}
    inputs = {key: hint for key, hint in {**theirs, **added}.items() if key not in _OUTPUTS and not is_managed(hint)}
    input_schema = _typed_dict("TeamInput", inputs)
    factories = {key: _DEFAULTS.get(key, lambda: None) for key in added}
    if user is None or user is TeamState:
        return TeamState, input_schema
    if is_typeddict(user):
        return _typed_dict(user.__name__, {**theirs, **added}), input_schema
    if issubclass(user, BaseModel):
        fields: Any = {key: (hint, Field(default_factory=factories[key])) for key, hint in added.items()}
        return create_model(user.__name__, __base__=user, **fields), input_schema
    extra = [(key, hint, dataclasses.field(default_factory=factories[key])) for key, hint in added.items()]
    frozen = user.__dataclass_params__.frozen
    return dataclasses.make_dataclass(user.__name__, extra, bases=(user,), kw_only=True, frozen=frozen), input_schema


def owns_documents(user: type[Any] | None) -> bool:
    """Whether `documents` is the user's own key, which is then not shared out among agents."""
    return user is not None and _keys_of(user).get("documents", _OURS["documents"]) != _OURS["documents"]


def _keys_of(schema: type[Any]) -> dict[str, Any]:
    is_model = isinstance(schema, type) and issubclass(schema, BaseModel)
    if not (is_model or is_typeddict(schema) or dataclasses.is_dataclass(schema)):
        raise InputError(f"state_schema must be a TypedDict, a pydantic model or a dataclass, not {schema!r}.")
    hints = get_type_hints(schema, include_extras=True)
    return {key: hints[key] for key in schema.model_fields} if is_model else hints


def _typed_dict(name: str, keys: dict[str, Any]) -> type[Any]:
    return cast(type[Any], cast(Any, TypedDict)(name, keys, total=False))
