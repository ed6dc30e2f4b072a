"""The data sets that an evaluation can run on. A new one is a `DatasetSpec` and a line in `DATASETS`."""

from dataclasses import replace
from pathlib import Path
from random import Random

from pactgraph.errors import InputError
from pactgraph.evaluation.datasets import aime, choice, multihop, qa, runs
from pactgraph.evaluation.datasets.rows import BadRow, DataRow, parsed
from pactgraph.evaluation.datasets.source import DatasetSpec
from pactgraph.evaluation.item import Dataset, Item

__all__ = ["DATASETS", "load_dataset"]

DATASETS: dict[str, DatasetSpec] = {
    "hotpotqa": multihop.HOTPOTQA,
    "2wiki": multihop.TWO_WIKI,
    "aime24": aime.AIME_2024,
    "aime25": aime.AIME_2025,
    "gpqa": choice.GPQA,
    "openbookqa": choice.OPENBOOKQA,
    "qa": qa.QA,
}
NAMES = (*DATASETS, "runs")


def load_dataset(
    name: str, path: Path | None = None, *, limit: int | None = None, needs_answers: bool = True
) -> Dataset:
    """Read a data set from a file, or else from the hub. Every row is checked, and the first `limit` are kept.

    `runs` is a folder of saved runs. Unless it `needs_answers`, a `qa` file may have only questions.
    """
    if name not in NAMES:
        raise InputError(f"There is no data set {name!r}. Choose from: {', '.join(NAMES)}.")
    if limit is not None and limit < 1:
        raise InputError(f"The limit must be at least 1, not {limit}.")
    if name == "runs":
        if path is None:
            raise InputError("The data set runs is a folder of your saved runs. Name it with --data FOLDER.")
        return Dataset(name, qa.QA.metric, tuple(runs.items_in(Path(path))[:limit]), qa.QA.score)
    source = DATASETS[name] if needs_answers or name != "qa" else qa.QUESTIONS
    if path is not None:
        paths = [Path(path)]
    elif source.hub:
        paths = source.hub.fetch()
    else:
        raise InputError(f"The data set {name} is your own file of questions and answers. Name it with --data FILE.")
    items = _read_items(source, paths)
    return Dataset(name, source.metric, tuple((qa.as_asked(items) if name == "qa" else items)[:limit]), source.score)


def _read_items(source: DatasetSpec, paths: list[Path]) -> list[Item]:
    shuffler = Random(source.seed)
    places: dict[str, str] = {}

    def with_own_id(row: DataRow) -> Item:
        item = source.item(row, shuffler)
        item = replace(item, id=item.id or f"row-{len(places) + 1}")
        if item.id in places:
            raise BadRow(f"the id {item.id!r:.60} is already on {places[item.id]}")
        places[item.id] = row.place
        return item

    items = [item for path in paths for item in parsed(path, source.columns, with_own_id)]
    if not items:
        raise InputError(f"The data file {paths[0]} has no questions.")
    return items
