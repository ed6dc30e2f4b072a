"""The user's own questions: an answer each, and optionally documents."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from random import Random
from statistics import median
from typing import Any

from pactgraph.document import Document, as_documents
from pactgraph.errors import InputError
from pactgraph.evaluation.datasets.rows import BadRow, Columns, DataRow, unpacked
from pactgraph.evaluation.datasets.source import DatasetSpec
from pactgraph.evaluation.item import AnswerScorer, Item
from pactgraph.evaluation.scoring import value_f1
from pactgraph.evaluation.words import words_of

# It gives no examples: told "a name, a number, or yes or no", a small model says "Yes" to everything.
REQUEST = "Keep the final answer to as few words as possible."
_LONGEST_SHORT_ANSWER = 12
"""In words."""


def _item(row: DataRow, _: Random, answer_is_optional: bool = False) -> Item:
    question, answer = _as_typed(row.text("question")), _as_typed(row.text("answer", optional=answer_is_optional))
    documents = tuple(document for cell in row.values("documents") for document in _documents(cell))
    kind = _as_typed(row.text("kind", optional=True))
    return Item(row.text("id", optional=True), f"{question}\n\n{REQUEST}", answer, documents, kind=kind)


def as_asked(items: Sequence[Item]) -> list[Item]:
    """Where the answers are mostly prose, or are not given, teams are not told to be brief."""
    if 0 < median(len(words_of(item.answer)) or len(item.answer) for item in items) <= _LONGEST_SHORT_ANSWER:
        return list(items)
    return [replace(item, question=item.question.removesuffix(f"\n\n{REQUEST}")) for item in items]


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
QUESTIONS = replace(
    QA,
    columns=replace(QA.columns, required=("question",), optional=("answer", *QA.columns.optional)),
    item=partial(_item, answer_is_optional=True),
)
"""For a rubric or a scorer that needs no reference."""
