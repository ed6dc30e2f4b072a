"""The user's own questions: an answer each, and optionally documents."""

import re
import unicodedata
from random import Random
from typing import Any

from pactgraph.document import Document, as_documents
from pactgraph.errors import InputError
from pactgraph.evaluation.datasets.rows import BadRow, Columns, DataRow, unpacked
from pactgraph.evaluation.datasets.source import DatasetSpec
from pactgraph.evaluation.item import AnswerScorer, Item
from pactgraph.evaluation.scoring import value_f1

# It gives no examples: told "a name, a number, or yes or no", a small model says "Yes" to everything.
REQUEST = "Keep the final answer to as few words as possible."


def _item(row: DataRow, _: Random) -> Item:
    question, answer = _as_typed(row.text("question")), _as_typed(row.text("answer"))
    documents = tuple(document for cell in row.values("documents") for document in _documents(cell))
    kind = _as_typed(row.text("kind", optional=True))
    return Item(row.text("id", optional=True), f"{question}\n\n{REQUEST}", answer, documents, kind=kind)


def _documents(cell: Any) -> list[Document]:
    value = unpacked(cell)
    if isinstance(value, str):
        if re.match(r'\[\s*["{]', value):
            raise BadRow("the documents start like a JSON list, but are not valid JSON")
        value = re.split(r"\n\s*\n", value)
    elif isinstance(value, list):
        value = [document for document in value if document is not None]
    try:
        documents = as_documents(value)
    except InputError:
        raise BadRow(f"the documents must be texts, or objects with a title and a text, not {cell!r:.60}") from None
    return [Document(title=_as_typed(each.title), text=text) for each in documents if (text := _as_typed(each.text))]


def _as_typed(text: str) -> str:
    """Text that looks the same should cost the same tokens, whichever program saved it."""
    return unicodedata.normalize("NFC", text).replace("\u00a0", " ").strip()


QA = DatasetSpec(
    metric="F1",
    score=AnswerScorer(value_f1),
    columns=Columns(
        required=("question", "answer"),
        optional=("id", "kind", "documents"),
        spellings={
            "question": "questions?|query",
            "answer": "answers?|expectedanswer|groundtruth",
            "documents": r"doc(?:ument)?s?\d*|contexts?\d*",
        },
    ),
    item=_item,
)
