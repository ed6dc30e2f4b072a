"""The message that every edge carries."""

import json
import sys
from contextlib import suppress
from functools import reduce
from typing import Any

from pydantic import BaseModel, field_serializer, model_validator

from pactgraph.base.record import Record
from pactgraph.task import TaskUpdate

USER = "user"
"""The sender of questions. No agent may take this name."""

OUTER = "../"
"""Before a sender's name, inside a nested team: the message is from outside, and its result is already rendered."""

_RESULT_TYPES: dict[str, type[BaseModel]] = {}


class Citation(Record):
    """One sentence of a grounded State, and where it stands.

    Example:
        >>> from pactgraph import Citation
        >>> Citation(sentence="Notice must be in writing.", document="lease.pdf", place="p. 7").label
        'lease.pdf, p. 7'
    """

    sentence: str
    """In the source's own words."""
    document: str = ""
    """The title of the document, or the name of the tool. Empty for a document without a title."""
    place: str = ""
    """Such as `p. 7`, `row 12` or `lines 3-4`. Empty if it is not known."""

    @property
    def label(self) -> str:
        """The document and the place, as one line of text."""
        return " ".join(", ".join(filter(None, [self.document, self.place])).split())


class PactMessage(Record):
    """One hand-off. A node sets `action`, `state` and `result`; the graph fills in the rest.

    Example:
        >>> from pactgraph import PactMessage
        >>> PactMessage(action="I ran the tests.", state="2 failed", result={"failed": 2}).text
        '{"failed": 2}'
    """

    id: str = ""
    turn: int = 0
    """The step of the thread in which it was written. Agents that run in parallel share a turn."""
    sender: str = ""
    to: tuple[str, ...] = ()
    """Who may read it, besides the sender. It routes nothing."""
    action: str = ""
    """What the sender did, or needs next."""
    state: str = ""
    """The evidence behind the message."""
    result: Any = ""
    """The product to reuse: text, a JSON value or a pydantic model."""
    update: TaskUpdate | None = None
    answer: str | None = None
    """The sender's final answer to the question, if it gave one."""
    protocol: str = ""
    grounded: bool | None = None
    """Whether `state` is whole sentences of the sender's documents, its tool results or the citations it read.

    None if the sender has no documents or tool results, and quotes nothing.
    """
    source: str = ""
    """The documents or tools that `state` quotes, with a document's page or other `place` if it has one."""
    citations: tuple[Citation, ...] = ()
    """Each sentence of a grounded `state`, in order, with its document and place."""
    malformed: bool = False
    cut_off: bool = False
    generated_tokens: int = 0
    """The size of the whole generation, reasoning included, that this message was projected from."""
    result_type: str = ""
    """The name of the pydantic class of `result`, if it has one."""
    attachments: tuple[dict[str, Any], ...] = ()
    """For a question, the user's images and other files, as LangChain's standard content blocks."""

    @property
    def text(self) -> str:
        """`result` as text: itself, or its JSON."""
        if isinstance(self.result, str):
            return self.result
        return json.dumps(self._dump_result(self.result), ensure_ascii=False)

    @model_validator(mode="before")
    @classmethod
    def _type_result(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        result, name = data.get("result"), data.get("result_type")
        if isinstance(result, BaseModel):
            return {**data, "result_type": register_result_type(type(result))}
        if name and isinstance(name, str) and (kind := _find_result_type(name)):
            # A class that has changed since, or whose validators fail in any way, leaves the stored JSON as it is.
            with suppress(Exception):
                return {**data, "result": kind.model_validate_json(json.dumps(result))}
        return data

    @field_serializer("result")
    def _dump_result(self, result: Any) -> Any:
        return (
            result.model_dump(mode="json", by_alias=True, round_trip=True) if isinstance(result, BaseModel) else result
        )


def qualify(path: tuple[str, ...], name: str) -> str:
    """A name or id from inside the nested teams on `path`, as it reads outside them."""
    while path and name.startswith(OUTER):
        path, name = path[:-1], name.removeprefix(OUTER)
    return "/".join((*path, name))


def register_result_type(kind: type[BaseModel]) -> str:
    """Let stored results of this class come back as instances, and return the name they are stored under."""
    name = f"{kind.__module__}:{kind.__qualname__}"
    _RESULT_TYPES[name] = kind
    return name


def _find_result_type(name: str) -> type[BaseModel] | None:
    if name in _RESULT_TYPES:
        return _RESULT_TYPES[name]
    # Stored data never causes an import: only classes that the program has loaded are considered.
    module, _, path = name.partition(":")
    found = reduce(
        lambda owner, part: getattr(owner, "__dict__", {}).get(part), path.split("."), sys.modules.get(module)
    )
    return found if isinstance(found, type) and issubclass(found, BaseModel) else None
