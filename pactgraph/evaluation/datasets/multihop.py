"""HotpotQA and 2WikiMultiHopQA, with the evidence split between two agents as in the PACT paper."""

from collections.abc import Sequence
from dataclasses import replace
from random import Random
from typing import Any

from pactgraph.base.text import well_formed
from pactgraph.document import Document
from pactgraph.evaluation.datasets.qa import REQUEST
from pactgraph.evaluation.datasets.rows import BadRow, Columns, DataRow
from pactgraph.evaluation.datasets.source import DatasetSpec, HubFiles
from pactgraph.evaluation.item import AnswerScorer, Item
from pactgraph.evaluation.scoring import token_f1


def _item(row: DataRow, shuffler: Random) -> Item:
    question, answer = row.text("question"), row.text("answer")
    facts = _pairs(row, "supporting_facts", "sent_id", int)
    context = _pairs(row, "context", "sentences", list)
    titles = {title for title, _ in facts}

    paragraphs: list[tuple[bool, Document]] = []
    gold: dict[str, list[str]] = {}
    for title, sentences in context:
        if not all(isinstance(sentence, str) for sentence in sentences):
            raise BadRow(f"the sentences of {title!r:.60} must be texts")
        if gold.get(title) == sentences:
            continue  # A second copy could give both agents the same gold paragraph.
        is_gold = title in titles and title not in gold
        if is_gold:
            gold[title] = sentences
        paragraphs.append((is_gold, Document(title=well_formed(title), text=_joined(sentences))))

    # A few published facts point past the end of their paragraph.
    found = (gold[title][n] for title, n in facts if 0 <= n < len(gold.get(title, ())))
    support = tuple(dict.fromkeys(well_formed(sentence.strip()) for sentence in found if sentence.strip()))
    return Item(
        row.text("id", optional=True), f"{question}\n\n{REQUEST}", answer, _split(paragraphs, shuffler), support
    )


def _pairs(row: DataRow, name: str, second: str, kind: type) -> list[tuple[str, Any]]:
    """The original files hold a list of pairs, and the hub a pair of lists."""
    value = row.nested(name)
    try:
        pairs = zip(value["title"], value[second], strict=True) if isinstance(value, dict) else value
        checked = [(title, other) for title, other in pairs]
    except (KeyError, TypeError, ValueError):
        checked = []
    if not checked or not all(isinstance(title, str) and isinstance(other, kind) for title, other in checked):
        raise BadRow(f"the {name} must be one or more [title, {second}] pairs")
    return checked


def _joined(sentences: Sequence[str]) -> str:
    # HotpotQA's later sentences mostly bring their own space, and 2Wiki's do not.
    return well_formed(" ".join(sentence.strip() for sentence in sentences if sentence.strip()))


def _split(paragraphs: list[tuple[bool, Document]], shuffler: Random) -> tuple[Document, ...]:
    shuffler.shuffle(paragraphs)
    dealt = [document for _, document in sorted(paragraphs, key=lambda paragraph: not paragraph[0])]
    for first in (0, 1):
        # Shuffled again, or each half would start with its gold.
        half = dealt[first::2]
        shuffler.shuffle(half)
        dealt[first::2] = half
    return tuple(dealt)


HOTPOTQA = DatasetSpec(
    metric="F1",
    score=AnswerScorer(token_f1),
    columns=Columns(required=("question", "answer", "context", "supporting_facts"), optional=("id",)),
    item=_item,
    hub=HubFiles("hotpotqa/hotpot_qa", "distractor/validation-*.parquet"),
    seed=42,
)
TWO_WIKI = replace(HOTPOTQA, hub=HubFiles("framolfese/2WikiMultihopQA", "data/validation-*.parquet"))
