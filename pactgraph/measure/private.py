"""Which source each stretch of an app's private input has: the question, a document, a tool, or its instructions."""

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any

from langchain_core.documents import Document

from pactgraph.base.text import well_formed
from pactgraph.ledger import DOCUMENT, INSTRUCTIONS, QUESTION, RESULT
from pactgraph.measure import parts
from pactgraph.measure.index import TextIndex, unescaped
from pactgraph.measure.parts import Part

_TITLES = ("title", "source", "file_path", "file_name", "filename", "name")
_HOLDS_DOCUMENTS = 300
"""A value of the input that is not the question is a document from this many characters."""


class PrivateTexts:
    """The texts that one run was given or fetched, each under its key in `Charge.sources`."""

    def __init__(self) -> None:
        self._index: TextIndex[str] = TextIndex()
        self._found: dict[int, Counter[str]] = {}
        self._tools: dict[str, str] = {}
        """Their names, by the ids of their calls."""

    def given(self, value: Any, question: str) -> None:
        """The run's input."""
        for key, item in value.items() if isinstance(value, Mapping) else [("", value)]:
            if documents := list(_documents(item)):
                self.retrieved(documents, str(key))
                continue
            for part in parts.of_value({key: item}):
                long = key and len(part.text) >= _HOLDS_DOCUMENTS and not part.text.startswith(question.rstrip("…"))
                if part.role == "value" and long:
                    self._add(DOCUMENT + well_formed(str(key)), part.text)
                elif part.role in ("human", "value"):
                    self._add(QUESTION, part.text)

    def retrieved(self, value: Any, retriever: str) -> None:
        for document in _documents(value):
            title = next((document.metadata[key] for key in _TITLES if document.metadata.get(key)), None)
            name = str(title) if isinstance(title, str | PurePath) else document.id or retriever or "document"
            self._add(DOCUMENT + well_formed(name), document.page_content)

    def returned(self, tool: str, output: Any) -> None:
        for part in parts.of_value(output):
            if part.role in ("tool", "value"):
                self._add(RESULT + tool, part.text)

    def called(self, part: Part) -> None:
        self._tools[part.id] = part.text.partition("(")[0]

    def shares(self, part: Part, text: str, *, in_team: bool) -> Mapping[str, int]:
        """The characters of `text`, a stretch of `part`, by source. Those that it leaves out are unattributed."""
        if part.role == "tool":
            return {RESULT + (self._tools.get(part.id) or part.name or "tool"): len(text)}
        if (found := self._found.get(hash(text))) is None:
            found = self._found[hash(text)] = Counter()
            for key, start, end in self._index.find(text, short=part.role != "system"):
                found[key] += end - start
        if in_team and part.role != "system":
            # What else is in a team's prompt may be an agent's own documents.
            return found
        # A message of the state has an id, and one that a template made has none.
        asked = part.role == "human" and bool(part.id or part.attachment)
        return found + Counter({QUESTION if asked else INSTRUCTIONS: len(text) - found.total()})

    def _add(self, key: str, text: str) -> None:
        self._index.add(key, unescaped(text))


def _documents(value: Any) -> Iterator[Document]:
    return (each for each in (value if isinstance(value, list | tuple) else [value]) if isinstance(each, Document))
