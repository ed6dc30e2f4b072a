"""An agent's private documents, and reading them from files."""

import codecs
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from pactgraph.base.files import read_bytes
from pactgraph.base.record import Record
from pactgraph.base.text import well_formed
from pactgraph.errors import InputError

MAX_BYTES = 10 * 2**20

_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_SIGNATURES = {b"%PDF-": "a PDF", b"PK\x03\x04": "a zip or Office file", b"{\\rtf": "an RTF file"}
_CONTROL = re.compile(r"[\x00-\x06\x0e-\x19\x1c-\x1f]")
_FOREIGN_WORD = re.compile(r"[^\x00-\x7f]{3}")


class Document(Record):
    """A text that only its holder reads."""

    title: str = ""
    text: str

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> "Document":
        """Read a text file in any common encoding. Its name, without the suffix, is the title."""
        path = Path(path)
        text = decode_text(read_bytes(path, "the document", MAX_BYTES), f"The document {path}")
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


def decode_text(data: bytes, what: str) -> str:
    """Text as people save it, with its line ends made `\\n`. `what` starts the sentence of an error."""
    kind = next((name for signature, name in _SIGNATURES.items() if data.startswith(signature)), None)
    text = None if kind else _decode(data)
    if text is None or _CONTROL.search(text):
        raise InputError(f"{what} is {kind or 'binary'}, not plain text. Save it as UTF-8 text.")
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\ufeff", "").rstrip("\x1a").strip()


def _decode(data: bytes) -> str | None:
    declared = next((encoding for bom, encoding in _BOMS if data.startswith(bom)), None)
    if declared:
        return _try(data, declared)
    if b"\0" in data:
        # UTF-16 without a BOM: the zero bytes of spaces and line ends all fall on one side.
        even, odd = data[::2].count(0), data[1::2].count(0)
        if max(even, odd) < max(2, len(data) // 40, 4 * min(even, odd) + 1):
            return None
        return _try(data, "utf-16-le" if odd > even else "utf-16-be")
    if (text := _try(data, "utf-8")) is not None and not _CONTROL.search(text):
        return text
    western = _try(data, "cp1252")
    # Western text has an accent here and there. Other scripts, misread as Windows-1252, give whole words of them.
    if western is not None and len(_FOREIGN_WORD.findall(western)) * 200 <= len(western):
        return western
    from charset_normalizer import from_bytes

    guess = from_bytes(data).best()
    return str(guess) if guess else western


def _try(data: bytes, encoding: str) -> str | None:
    try:
        return data.decode(encoding)
    except UnicodeDecodeError:
        return None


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
