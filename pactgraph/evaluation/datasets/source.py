"""How to read and score one data set."""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random

from pactgraph.evaluation.datasets.hub import HubFiles
from pactgraph.evaluation.datasets.rows import Columns, DataRow
from pactgraph.evaluation.item import Item


@dataclass(frozen=True)
class DatasetSpec:
    metric: str
    score: Callable[[str, Item], float]
    columns: Columns
    item: Callable[[DataRow, Random], Item]
    """Raises `BadRow`. An item with an empty id is numbered. All rows share the generator, in file order."""
    hub: HubFiles | None = None
    seed: int = 0
