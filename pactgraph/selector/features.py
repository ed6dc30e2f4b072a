"""What is known about an edge of a team before its sender is called."""

import re
from collections.abc import Sequence

from pactgraph.base.text import cached_by_size, estimate_tokens
from pactgraph.document import Document

TURN = "turn"


def edge_features(question: str, held: Sequence[Document], seen: Sequence[Document], turn: int) -> dict[str, float]:
    """`held` are the sender's documents and `seen` the receiver's."""
    return {
        "question_tokens": estimate_tokens(question),
        "context_tokens": sum(estimate_tokens(document.text) for document in held),
        "sender_match": _match(question, held),
        "receiver_match": _match(question, seen),
        TURN: turn,
    }


def _match(question: str, documents: Sequence[Document]) -> float:
    """The share of the question's words that are in the documents."""
    asked = _words(question)
    found = set[str]().union(*(asked & _words(text) for each in documents for text in (each.title, each.text)))
    return round(len(found) / (len(asked) or 1), 3)


@cached_by_size(1_000_000)
def _words(text: str) -> frozenset[str]:
    return frozenset(re.findall(r"[^\W_]+", text.casefold()))
