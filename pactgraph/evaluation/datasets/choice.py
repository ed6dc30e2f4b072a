"""Multiple choice: GPQA-Diamond and OpenBookQA. An item's answer is a letter."""

from collections.abc import Sequence
from random import Random
from string import ascii_uppercase
from typing import Any

from pactgraph.base.text import well_formed
from pactgraph.evaluation.datasets.rows import BadRow, Columns, DataRow
from pactgraph.evaluation.datasets.source import DatasetSpec, HubFiles
from pactgraph.evaluation.item import Item
from pactgraph.evaluation.scoring import chosen_letter

REQUEST = "Give the final answer as the letter of one option, and nothing else."

_GPQA_OPTIONS = ("Incorrect Answer 1", "Incorrect Answer 2", "Incorrect Answer 3", "Correct Answer")


def _gpqa_item(row: DataRow, shuffler: Random) -> Item:
    question = row.text("Question")
    options = [row.text(name) for name in _GPQA_OPTIONS]
    correct = options[-1]
    shuffler.shuffle(options)
    return _item(row, question, options, options.index(correct))


def _openbookqa_item(row: DataRow, _: Random) -> Item:
    question = row.nested("question")
    if isinstance(question, dict):
        stem, choices = question.get("stem"), question.get("choices")
    else:
        stem, choices = row.text("question"), row.nested("choices")
    if not isinstance(stem, str) or not stem.strip():
        raise BadRow("the question's stem is missing")
    options, key = _labelled(choices), row.text("answerKey").upper()
    if key not in options:
        raise BadRow(f"the answerKey {key!r:.60} is none of the labels {', '.join(options)}")
    return _item(row, stem.strip(), list(options.values()), list(options).index(key))


def _labelled(choices: Any) -> dict[str, str]:
    """The original file holds a list of objects, and the hub an object of lists."""
    try:
        if isinstance(choices, dict):
            pairs = list(zip(choices["label"], choices["text"], strict=True))
        else:
            pairs = [(choice["label"], choice["text"]) for choice in choices]
        options = {str(label).upper(): text.strip() for label, text in pairs}
        if 2 <= len(options) == len(pairs) <= len(ascii_uppercase) and all(options.values()):
            return options
    except (AttributeError, KeyError, TypeError, ValueError):
        pass
    raise BadRow("there must be 2 to 26 choices, each with a text and a label of its own")


def _item(row: DataRow, question: str, options: Sequence[str], correct: int) -> Item:
    # One line for each option, so that `_score` can read them back.
    lines = "\n".join(f"{ascii_uppercase[n]}. {' '.join(option.split())}" for n, option in enumerate(options))
    text = well_formed(f"{question}\n\n{lines}\n\n{REQUEST}")
    return Item(row.text("id", optional=True), text, ascii_uppercase[correct])


def _score(answer: str, item: Item) -> float:
    lines = item.question.removesuffix(f"\n\n{REQUEST}").rpartition("\n\n")[2].split("\n")
    return float(chosen_letter(answer, [line.partition(". ")[2] for line in lines]) == item.answer)


GPQA = DatasetSpec(
    metric="accuracy",
    score=_score,
    columns=Columns(required=("Question", *_GPQA_OPTIONS), optional=("id",), spellings={"id": "recordid|id"}),
    item=_gpqa_item,
    hub=HubFiles("Idavidrein/gpqa", "gpqa_diamond.csv"),
)
OPENBOOKQA = DatasetSpec(
    metric="accuracy",
    score=_score,
    columns=Columns(
        required=("question", "answerKey"), optional=("id", "choices"), spellings={"question": "questionstem|question"}
    ),
    item=_openbookqa_item,
    hub=HubFiles("allenai/openbookqa", "main/test-*.parquet"),
)
