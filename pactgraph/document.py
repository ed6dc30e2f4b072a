"""An agent's private documents, and reading them from files."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from pactgraph.base.files import read_text
from pactgraph.base.record import Record
from pactgraph.base.text import well_formed
from pactgraph.errors import InputError

MAX_BYTES = 10 * 2**20


class Document(Record):
    """A text that only its holder reads.

    Args:
        title: What the holder's prompt calls it.
        text: Its content.

    Example:
        >>> from pactgraph import Agent, Document
        >>> reader = Agent("reader", documents=[Document(title="Tern", text="The Tern was built in Bergen.")])
        >>> reader.documents[0].title
        'Tern'
    """

    title: str = ""
    text: str

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> "Document":
        """Read a text file in any common encoding. Its name, without the suffix, is the title."""
        path = Path(path)
        text = read_text(path, "the document", MAX_BYTES)
        if not text:
            raise InputError(f"The document {path} is empty.")
        return cls(title=well_formed(path.stem), text=text)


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
            return _as_document((str(value.get("title") or ""), text))
        case object(page_content=str() as text, metadata=dict() as metadata):
            return _as_document((str(metadata.get("title") or metadata.get("source") or ""), text))
    raise InputError(f"A document must be a text, a Path, a (title, text) pair or a Document, not {value!r:.60}.")
