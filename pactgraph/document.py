"""An agent's private documents, and reading them from files."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, SerializerFunctionWrapHandler, model_serializer

from pactgraph.base.files import decode_text, read_bytes
from pactgraph.base.record import Record
from pactgraph.base.text import well_formed
from pactgraph.errors import InputError

MAX_BYTES = 10 * 2**20

_UNSET = (("place", ""), ("first_line", 1))
_PLACES = (
    {"page_label": ("p. {}", 0), "page_number": ("p. {}", 0), "page": ("p. {}", 1)},
    {"page_name": ("sheet {}", 0), "sheet_name": ("sheet {}", 0)},
    {"row": ("row {}", 1), "seq_num": ("record {}", 0)},
    {f"Header {level}": ("under “{}”", 0) for level in range(6, 0, -1)} | {"section": ("section {}", 0)},
)
"""The metadata in which LangChain's loaders give a place: its wording, and 1 where they count from 0.

Of each group, the first that a document has is used.
"""


class Document(Record):
    """A text that only its holder reads.

    Args:
        title: What the holder's prompt calls it.
        text: Its content.
        place: Where in a larger document the text stands, such as `p. 7`. Citations give it.
        first_line: The number of the text's first line. Without a `place`, citations give lines, unless this is None.
            It is left out of comparisons.

    Example:
        >>> from pactgraph import Agent, Document
        >>> reader = Agent("reader", documents=[Document(title="Tern", text="The Tern was built in Bergen.")])
        >>> reader.documents[0].title
        'Tern'
    """

    title: str = ""
    text: str
    place: str = ""
    first_line: int | None = 1

    @property
    def label(self) -> str:
        """The title, with the place if there is one."""
        return ", ".join(filter(None, [self.title, self.place]))

    def content(self) -> dict[str, str]:
        """What its holder reads of it, which is what makes two documents the same."""
        return {"title": self.title, "text": self.text, **({"place": self.place} if self.place else {})}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Document) and self.content() == other.content()

    def __hash__(self) -> int:
        return hash((self.title, self.text, self.place))

    @model_serializer(mode="wrap")
    def _dump(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        # Without what is unset, so that a document with no place is stored as it always was.
        return {name: value for name, value in dump(self).items() if (name, value) not in _UNSET}

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> "Document":
        """Read a text file in any common encoding. Its name, without the suffix, is the title."""
        path = Path(path)
        text = decode_text(read_bytes(path, "the document", MAX_BYTES), f"The document {path}")
        if not text.strip():
            raise InputError(f"The document {path} is empty.")
        blank_lines = text.count("\n", 0, len(text) - len(text.lstrip()))
        return cls(title=well_formed(path.stem), text=text.strip(), first_line=1 + blank_lines)


def as_documents(documents: Any) -> tuple[Document, ...]:
    """Accept texts, paths, (title, text) pairs, dicts, LangChain documents, or a mapping from titles to texts."""
    if isinstance(documents, Mapping) and "text" not in documents:
        documents = list(documents.items())
    elif isinstance(documents, str | Mapping | BaseModel) or not isinstance(documents, Iterable):
        documents = [] if documents is None else [documents]
    return tuple(_as_document(document) for document in documents)


def deal(documents: Sequence[Document], holders: Sequence[str]) -> dict[str, tuple[Document, ...]]:
    """Share documents out in turn. If there are fewer documents than holders, some are held twice."""
    if not documents or not holders:
        return {}
    count = min(len(documents), len(holders))
    return {name: tuple(documents[n % count :: count]) for n, name in enumerate(holders)}


def _as_document(value: Any) -> Document:
    match value:
        case Document():
            return value
        case os.PathLike():
            return Document.from_file(value)
        case str():
            return Document(text=well_formed(value))
        case (str() as title, str() as text):
            return Document(title=well_formed(title), text=well_formed(text))
        case {"text": str() as text}:
            line = value.get("first_line", 1)
            return _placed(value.get("title"), text, value.get("place"), line if isinstance(line, int) else None)
        case object(page_content=str() as text, metadata=dict() as metadata):
            # It may be a chunk, whose lines are not those of its file.
            line = 1 if metadata.get("start_index") == 0 else None
            return _placed(metadata.get("title") or metadata.get("source"), text, _place(metadata), line)
    raise InputError(f"A document must be a text, a Path, a (title, text) pair or a Document, not {value!r:.60}.")


def _placed(title: object, text: str, place: object, first_line: int | None) -> Document:
    title, place = (well_formed(str(each or "")) for each in (title, place))
    return Document(title=title, text=well_formed(text), place=place, first_line=first_line)


def _place(metadata: Mapping[str, Any]) -> str:
    parts = []
    for group in _PLACES:
        if name := next((name for name in group if metadata.get(name) not in (None, "")), None):
            (wording, offset), value = group[name], metadata[name]
            # Vector stores may give a number back as a float or as text.
            number = re.fullmatch(r"([0-9]{1,9})(?:\.0)?", str(value)) if offset or isinstance(value, float) else None
            parts.append(wording.format(int(number[1]) + offset if number else value))
    if not parts and isinstance(start := metadata.get("start_index"), int) and start > 0:
        parts.append(f"from character {start + 1:,}")
    return ", ".join(parts)
