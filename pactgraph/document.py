"""An agent's private documents, and reading them from files."""

import logging
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, SerializerFunctionWrapHandler, model_serializer

from pactgraph import formats
from pactgraph.base.files import decode_text, read_bytes
from pactgraph.base.record import Record
from pactgraph.base.text import well_formed
from pactgraph.errors import InputError
from pactgraph.formats.contents import MAX_TEXT_BYTES, Contents, Unreadable
from pactgraph.formats.folder import MAX_FOLDER_CHARS, files_under

MAX_BYTES = MAX_TEXT_BYTES

_UNSET = (("place", ""), ("first_line", 1), ("continues", False))
_CAUSES_SHOWN = 5
_PATH = re.compile(r"[^\n]{0,200}[./][^\n]{0,200}(?<![.!?])|[\w-]{1,200}")
_PLACES = (
    {"page_label": ("p. {}", 0), "page_number": ("p. {}", 0), "page": ("p. {}", 1)},
    {"page_name": ("sheet {}", 0), "sheet_name": ("sheet {}", 0)},
    {"row": ("row {}", 1), "seq_num": ("record {}", 0)},
    {f"Header {level}": ("under “{}”", 0) for level in range(6, 0, -1)} | {"section": ("section {}", 0)},
)
"""The metadata in which LangChain's loaders give a place: its wording, and 1 where they count from 0.

Of each group, the first that a document has is used.
"""

_log = logging.getLogger("pactgraph")


class Document(Record):
    """A text that only its holder reads.

    Args:
        title: What the holder's prompt calls it.
        text: Its content.
        place: Where in a larger document the text stands, such as `p. 7`. Citations give it.
        first_line: The number of the text's first line. Without a `place`, citations give lines, unless this is None.
            It is left out of comparisons.
        continues: Whether it is a further part of the file that the document before it is from. One agent holds both.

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
    continues: bool = False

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
        """Read a text file in any common encoding. Its name, without the suffix, is the title.

        For a folder or another format, use `from_path`.
        """
        path = Path(path)
        text = decode_text(read_bytes(path, "the document", MAX_BYTES), f"The document {path}")
        if not (parts := formats.plain_text(text).parts):
            raise InputError(f"The document {path} is empty.")
        return cls(title=well_formed(path.stem), text=parts[0].text, first_line=parts[0].first_line)

    @classmethod
    def from_path(cls, path: str | os.PathLike[str]) -> "Documents":
        """Read a folder, or a file in any format, into a document for each page, heading or row.

        The result is a tuple, and its `skipped` lists what could not be read.
        """
        return _from_path(Path(path))


class Skipped(Record):
    """A file that was not read, or not all of it."""

    file: str
    cause: str


class Documents(tuple[Document, ...]):
    """Documents, with what was skipped of the files that they came from."""

    skipped: tuple[Skipped, ...] = ()

    @classmethod
    def of(cls, documents: Iterable[Document], skipped: Iterable[Skipped] = ()) -> "Documents":
        made = cls(documents)
        made.skipped = tuple(skipped)
        return made

    def as_input(self) -> list[dict[str, Any]]:
        """As plain JSON, for a run's `documents`."""
        skipped = ({"title": each.file, "text": "", "skipped": each.cause} for each in self.skipped)
        return [*(document.model_dump() for document in self), *skipped]


def as_documents(documents: Any, known: dict[Path, Documents] | None = None) -> Documents:
    """Accept texts, paths, (title, text) pairs, dicts, LangChain documents, or a mapping from titles to texts.

    Paths that are read are added to `known`, and not read again.
    """
    if isinstance(documents, Documents):
        return documents
    if isinstance(documents, Mapping) and "text" not in documents:
        documents = list(documents.items())
    elif isinstance(documents, str | Mapping | BaseModel) or not isinstance(documents, Iterable):
        documents = [] if documents is None else [documents]
    known = {} if known is None else known
    read: list[Document] = []
    skipped: list[Skipped] = []
    titles: set[str] = set()
    for value in documents:
        if isinstance(value, os.PathLike):
            path = Path(value)
            value = known[path] = known.get(path) or _from_path(path)
            if any(document.title in titles for document in value) and path.is_dir():
                value = _under(well_formed(str(path)), value)
            titles.update(document.title for document in value)
        if isinstance(value, Documents):
            read += value
            skipped += value.skipped
        elif isinstance(value, Mapping) and isinstance(value.get("skipped"), str) and value.get("text") == "":
            skipped.append(Skipped(file=str(value.get("title")), cause=value["skipped"]))
        else:
            read.append(_as_document(value))
    return Documents.of(read, skipped)


def deal(documents: Sequence[Document], holders: Sequence[str]) -> dict[str, tuple[Document, ...]]:
    """Share documents out in turn, a whole file at a time. If there are fewer than holders, some are held twice."""
    if not documents or not holders:
        return {}
    files: list[list[Document]] = []
    for document in documents:
        if document.continues and files and files[-1][0].title == document.title:
            files[-1].append(document)
        else:
            files.append([document])
    count, skipped = min(len(files), len(holders)), getattr(documents, "skipped", ())
    shares = [Documents.of((part for file in files[n::count] for part in file), skipped) for n in range(count)]
    return {name: shares[n % count] for n, name in enumerate(holders)}


def read_folder(folder: Path, files: Iterable[tuple[str, str]]) -> Documents:
    """Read these files of a folder, as `files_under` gives them. Those that cannot be read are skipped."""
    read: list[Document] = []
    skipped: list[Skipped] = []
    size = 0
    for name, cause in files:
        try:
            contents = Contents((), (cause,)) if cause else formats.read(folder / name, named=False)
        except Unreadable as error:
            contents = Contents((), (str(error),))
        if (size := size + sum(len(part.text) for part in contents.parts)) > MAX_FOLDER_CHARS:
            limit = f"{MAX_FOLDER_CHARS:,} characters"
            raise InputError(f"The folder {folder} has more than the limit of {limit}. Use a folder inside it.")
        file = _titled(name, contents)
        read += file
        skipped += file.skipped
    if not read:
        causes = "".join(f"\n  {each.file}: {each.cause}" for each in skipped[:_CAUSES_SHOWN])
        more = f"\n  and {len(skipped) - _CAUSES_SHOWN:,} more" if len(skipped) > _CAUSES_SHOWN else ""
        raise InputError(f"The folder {folder} has no text files, nor other documents that can be read.{causes}{more}")
    return Documents.of(read, skipped)


def _from_path(path: Path) -> Documents:
    if os.path.isdir(path):  # noqa: PTH112 (Path's raises for a folder that is closed to us)
        return read_folder(path, files_under(path))
    try:
        contents = formats.read(path)
    except Unreadable as error:
        raise InputError(f"Cannot read the document {path}: {error}") from None
    is_plain = contents.parts[0].first_line is not None
    return _titled(path.stem if is_plain else path.name, contents)


def _titled(name: str, contents: Contents) -> Documents:
    title = well_formed(name)
    parts = (
        Document(title=title, text=part.text, place=part.place, first_line=part.first_line, continues=n > 0)
        for n, part in enumerate(contents.parts)
    )
    return Documents.of(parts, (Skipped(file=title, cause=well_formed(gap)) for gap in contents.gaps))


def _under(folder: str, documents: Documents) -> Documents:
    """With their folder in their titles, to tell them from another folder's files of the same names."""
    return Documents.of(
        (each.model_copy(update={"title": f"{folder}/{each.title}"}) for each in documents),
        (each.model_copy(update={"file": f"{folder}/{each.file}"}) for each in documents.skipped),
    )


def _as_document(value: Any) -> Document:
    match value:
        case Document():
            return value
        case str():
            if _PATH.fullmatch(value) and os.path.exists(value):  # noqa: PTH110
                _log.warning("The document %r is read as that text. To read the file, give Path(%r).", value, value)
            return Document(text=well_formed(value))
        case (str() as title, str() as text):
            return Document(title=well_formed(title), text=well_formed(text))
        case {"text": str() as text}:
            line = value.get("first_line", 1)
            found = _placed(value.get("title"), text, value.get("place"), line if isinstance(line, int) else None)
            return found.model_copy(update={"continues": True}) if value.get("continues") is True else found
        case object(page_content=str() as text, metadata=dict() as metadata):
            # It may be a chunk, whose lines are not those of its file.
            line = 1 if metadata.get("start_index") == 0 else None
            source = metadata.get("source")
            # A PDF's own title is often a leftover, such as "Microsoft Word - Doc1".
            name = source if str(source).lower().endswith(".pdf") else metadata.get("title") or source
            return _placed(name, text, _place(metadata), line)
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
