"""The runs that a report is made from, and labels that tell them apart."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from pactgraph.base.files import check_writable
from pactgraph.errors import InputError
from pactgraph.formats import is_saved_run
from pactgraph.models.prices.price_list import PriceList
from pactgraph.report.figures import RunFigures
from pactgraph.run import Run

Source = Run | Mapping[str, Any] | str | os.PathLike[str]


def listed(runs: Source | Iterable[Source]) -> list[Source]:
    # Pydantic models and bytes are iterable, but are never a list of runs.
    one = isinstance(runs, BaseModel | Mapping | str | bytes) or not isinstance(runs, Iterable)
    sources: list[Any] = [runs] if one else list(runs)  # type: ignore[arg-type]
    if not sources:
        raise InputError("A report needs at least one run.")
    for source in sources:
        if not isinstance(source, Run | Mapping | str | os.PathLike):
            raise InputError(
                f"A report is made from a Run, a graph's output or the path of a saved run, not {source!r:.60}."
            )
    return sources


def check_output(path: Path, inputs: Iterable[Path]) -> None:
    check_writable(path)
    if not path.is_file():
        return
    if any(given.exists() and path.samefile(given) for given in inputs):
        raise InputError(f"The report would overwrite its input {path}. Choose another name, such as report.html.")
    # `-o *.json` makes the first run the output, and so not an input.
    if is_saved_run(path):
        raise InputError(f"The report would overwrite the saved run {path}. Choose another name, such as report.html.")


def load(sources: Sequence[Source], prices: PriceList) -> list[RunFigures]:
    runs = [_as_run(source) for source in sources]
    paths = [Path(source) if isinstance(source, str | os.PathLike) else None for source in sources]
    return [RunFigures(run, label, prices) for run, label in zip(runs, _labels(runs, paths), strict=True)]


def protocols_of(run: Run) -> str:
    return _distinct(message.protocol for message in run.channel.messages)


def histories_of(run: Run) -> str:
    return _distinct(turn.history or "" for turn in run.channel.turns)


def models_of(run: Run) -> str:
    return _distinct(run.channel.ledger.models)


def _distinct(names: Iterable[str]) -> str:
    return ", ".join(filter(None, dict.fromkeys(names)))


def _as_run(source: Source) -> Run:
    if isinstance(source, Run):
        return source
    return Run.of(source) if isinstance(source, Mapping) else Run.load(source)


def _labels(runs: Sequence[Run], paths: Sequence[Path | None]) -> list[str]:
    """The team's name, then for runs that share one, the first things that differ between them."""
    labels = [
        run.team or (path.stem if path else "") or protocols_of(run) or "run"
        for run, path in zip(runs, paths, strict=True)
    ]
    for details in (
        *([detail(run) for run in runs] for detail in (protocols_of, histories_of, models_of)),
        [path.stem if path else "" for path in paths],
        [path.parent.name if path else "" for path in paths],
    ):
        variants = Counter(label for label, _ in set(zip(labels, details, strict=True)))
        labels = [
            f"{label} · {detail}" if detail and variants[label] > 1 else label
            for label, detail in zip(labels, details, strict=True)
        ]
    while len(set(labels)) < len(labels):
        counts = Counter(labels)
        labels = [f"{label} · {n}" if counts[label] > 1 else label for n, label in enumerate(labels, 1)]
    return labels
