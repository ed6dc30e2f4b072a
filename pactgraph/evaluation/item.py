"""One question of a data set, and the data set as the runner sees it."""

from collections.abc import Callable
from dataclasses import dataclass

from pactgraph.document import Document


@dataclass(frozen=True)
class Item:
    id: str
    """Unique in its data set, and the same from one reading of the file to the next."""
    question: str
    """As every team is asked it, with any options and the request for a minimal answer."""
    answer: str
    documents: tuple[Document, ...] = ()
    """In dealing order: the even ones are one agent's half of the evidence, and the odd ones the other's."""
    support: tuple[str, ...] = ()
    """The gold supporting sentences, where the data set has them."""


@dataclass(frozen=True)
class Dataset:
    name: str
    metric: str
    """What `score` gives, such as `F1` or `accuracy`."""
    items: tuple[Item, ...]
    score: Callable[[str, Item], float]
    """From a team's answer and the item, a number from 0 to 1."""
