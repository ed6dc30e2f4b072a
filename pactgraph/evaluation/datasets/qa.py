"""The user's own questions: an answer each, and optionally documents."""

import re
from random import Random
from typing import Any

from pactgraph.document import Document, as_documents
from pactgraph.errors import InputError
from pactgraph.evaluation.datasets.rows import BadRow, Columns, Row, unpacked
from pactgraph.evaluation.datasets.source import Source
from pactgraph.evaluation.item import Item
from pactgraph.evaluation.scoring import value_f1

REQUEST = "Give the final answer in as few words as possible: a name, a number, a short phrase, or yes or no."


def _item(row: Row, _: Random) -> Item:
    question, answer = row.text("question"), row.text("answer")
    documents = tuple(document for cell in row.values("documents") for document in _documents(cell))
    return Item(row.text("id", optional=True), f"{question}\n\n{REQUEST}", answer, documents)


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
    return [Document(title=each.title, text=each.text.strip()) for each in documents if each.text.strip()]


def _score(answer: str, item: Item) -> float:
    return value_f1(answer, item.answer)


QA = Source(
    metric="F1",
    score=_score,
    columns=Columns(
        required={"question": "questions?|query", "answer": "answers?|expectedanswer|groundtruth"},
        optional={"id": "id", "documents": r"doc(?:ument)?s?\d*|contexts?\d*"},
    ),
    item=_item,
)
