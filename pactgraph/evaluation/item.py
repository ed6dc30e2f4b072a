"""One question of a data set, and the data set as the runner sees it."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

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
    kind: str = ""
    """The kind of task, for a selector."""

    def content(self) -> dict[str, Any]:
        """What tells it from another. An item without a kind is the same as it was before there were kinds."""
        return {name: value for name, value in asdict(self).items() if value or name != "kind"}


@dataclass(frozen=True)
class Dataset:
    name: str
    metric: str
    """What `score` gives, such as `F1` or `accuracy`."""
    items: tuple[Item, ...]
    score: Callable[[str, Item], Any]
    """From a team's answer and the item, a number from 0 to 1. It may be async."""


@dataclass(frozen=True)
class AnswerScorer:
    """A data set's `score`, from a function that compares an answer with the expected one."""

    compare: Callable[[str, str], Any]

    def __call__(self, answer: str, item: Item) -> Any:
        return self.compare(answer, item.answer)
