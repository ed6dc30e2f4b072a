"""HotpotQA items with their evidence split between two agents, as in the PACT paper."""

import json
import random
from dataclasses import dataclass
from pathlib import Path

from pactgraph import Document


@dataclass(frozen=True)
class Item:
    id: str
    question: str
    answer: str
    documents: list[Document]
    """In dealing order: each of two agents gets one gold paragraph and half of the distractors."""
    gold: set[str]


def load(path: Path) -> list[Item]:
    shuffler = random.Random(42)
    items = []
    for row in json.loads(path.read_text(encoding="utf-8")):
        gold = {title for title, _ in row["supporting_facts"]}
        paragraphs = [Document(title=title, text="".join(sentences)) for title, sentences in row["context"]]
        shuffler.shuffle(paragraphs)
        paragraphs.sort(key=lambda paragraph: paragraph.title not in gold)
        hands = [paragraphs[0::2], paragraphs[1::2]]
        for hand in hands:
            shuffler.shuffle(hand)
        paragraphs[0::2], paragraphs[1::2] = hands
        items.append(Item(row["_id"], row["question"], row["answer"], paragraphs, gold))
    return items
