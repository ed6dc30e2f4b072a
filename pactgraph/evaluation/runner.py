"""Run teams on a data set: many items at once, each saved as it ends."""

import asyncio
import os
import threading
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import closing, suppress
from contextvars import copy_context
from dataclasses import asdict
from pathlib import Path
from typing import Any

from langchain_core.language_models import BaseChatModel

from pactgraph.agent import check_positive
from pactgraph.errors import InputError, PactError
from pactgraph.evaluation.datasets import load_dataset
from pactgraph.evaluation.entrant import Entrant
from pactgraph.evaluation.fingerprint import digest, model_settings, prompts_version
from pactgraph.evaluation.folder import SUMMARY, Index, Place, enter, locked, read_rows, save, team_folder
from pactgraph.evaluation.item import Dataset, Item
from pactgraph.evaluation.job import Job, attempt
from pactgraph.evaluation.progress import Progress
from pactgraph.evaluation.results import Results
from pactgraph.files import write_text
from pactgraph.models import load_model
from pactgraph.models.engine import Engine
from pactgraph.team import Team

DEFAULT_FOLDER = Path("eval-results")
_FAILURES_IN_A_ROW = 8
_CANCEL_SECONDS = 2


def evaluate(
    dataset: str | Dataset,
    teams: str | Iterable[str] | Mapping[str, Any],
    *,
    data: str | os.PathLike[str] | None = None,
    model: BaseChatModel | str | None = None,
    limit: int | None = None,
    seeds: int = 1,
    concurrency: int = 4,
    out: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> Results:
    """Run every team on the same items and seeds, and compare each with the first.

    `teams` are specs as on the command line, or a mapping from names to specs, teams, graphs or lists of agents.
    Each run is saved under `out` as it ends, and the same call again makes only the runs that are missing or failed.
    """
    for name, number in {"seeds": seeds, "concurrency": concurrency, "limit": 1 if limit is None else limit}.items():
        check_positive(name, number)
    entrants = _entrants(teams)
    chosen = None if model is None else load_model(model)
    if isinstance(dataset, str):
        dataset = load_dataset(dataset, None if data is None else Path(data), limit=limit)
    items = _by_id(dataset.items[:limit])
    # Built once here, so that a fault in any team is found before tokens are spent.
    documents = next((item.documents for item in items.values() if item.documents), ())
    built = {name: entrant.build(documents, chosen)[0] for name, entrant in entrants.items()}
    settings = {"dataset": dataset.name, "metric": dataset.metric, **model_settings(load_model(chosen))}
    settings["prompts_version"] = prompts_version()
    wanted = Index(
        settings=settings,
        teams={name: team_folder(name, _team_key(entrant, chosen, settings)) for name, entrant in entrants.items()},
        items={name: digest(asdict(item)) for name, item in items.items()},
        seeds=seeds,
    )
    folder = DEFAULT_FOLDER / team_folder(dataset.name, digest(settings)[:8]) if out is None else Path(out)
    with locked(folder):
        whole = enter(folder, wanted)
        rows = read_rows(folder, wanted)
        failed = [place for place, row in rows.items() if not row.finished]
        places = [*(place for place in wanted.places() if place not in rows), *failed]
        jobs = {place: Job(entrants[place[0]], items[place[1]], place[2], chosen, dataset.score) for place in places}
        _prepare(built[name] for name in {place[0] for place in places})
        finished = len(rows) - len(failed)
        with closing(Progress(finished + len(jobs), finished, shown=progress)) as bar:
            _complete(_Work(folder, wanted, jobs, set(failed), concurrency, bar).run)
        results = Results(folder, wanted)
        write_text(folder / SUMMARY, (results if whole == wanted else Results(folder, whole)).to_csv())
    return results


def _entrants(teams: str | Iterable[str] | Mapping[str, Any]) -> dict[str, Entrant]:
    if not isinstance(teams, Mapping):
        specs = list(teams) if isinstance(teams, Iterable) and not isinstance(teams, str) else [teams]
        if not all(isinstance(spec, str) for spec in specs):
            raise InputError('Give your own teams names, as teams={"baseline": "textmas", "mine": team}.')
        if repeated := next((spec for spec in specs if specs.count(spec) > 1), None):
            raise InputError(f"The team {repeated!r} is given twice. Give it once.")
        teams = {spec: spec for spec in specs}
    if not teams:
        raise InputError("An eval needs at least one team, such as pact.")
    return {name: Entrant.of(name, team) for name, team in teams.items()}


def _by_id(items: Sequence[Item]) -> dict[str, Item]:
    found = {item.id: item for item in items}
    if not items or len(found) < len(items):
        raise InputError("A data set needs at least one item, and each item an id of its own.")
    return found


def _team_key(entrant: Entrant, model: BaseChatModel | None, settings: dict[str, Any]) -> str:
    # Built without documents, so that the key does not depend on which items are run.
    team = entrant.build((), model)[0]
    return digest([settings, entrant.name, entrant.overrides, entrant.files, entrant.base, team])


def _prepare(teams: Iterable[Team]) -> None:
    for team in teams:
        for model in team.models:
            if isinstance(model, Engine):
                model.prepare()


class _Work:
    """The jobs that are left, and when to give up on them."""

    def __init__(
        self, folder: Path, index: Index, jobs: dict[Place, Job], retried: set[Place], workers: int, bar: Progress
    ) -> None:
        self.folder, self.index, self.retried, self.bar = folder, index, retried, bar
        self.jobs, self.workers = iter(jobs.items()), min(workers, len(jobs))
        self.in_a_row = 0

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(self.workers):
                    group.create_task(self._work())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    async def _work(self) -> None:
        for place, job in self.jobs:
            made = await attempt(job)
            if made.fault == "setup":
                raise self._stopped(made.row.error)
            save(self.folder / self.index.file(place), made.row, made.run, made.generations)
            self.bar.advance(failed=made.fault is not None)
            if made.fault is None:
                self.in_a_row = 0
            elif made.fault == "unknown" and place not in self.retried:
                self.in_a_row += 1
                # Failures come back sooner than answers, so a few may bunch up among the runs in flight.
                if self.in_a_row >= max(_FAILURES_IN_A_ROW, 2 * self.workers):
                    raise self._stopped(f"{self.in_a_row} runs in a row failed. The last: {made.row.error}")

    def _stopped(self, cause: str) -> PactError:
        return PactError(f"{cause} The eval stopped. Finished runs are kept in {self.folder}: run it again to resume.")


def _complete(work: Callable[[], Coroutine[Any, Any, None]]) -> None:
    """In a thread, because a notebook has a loop running already, and Ctrl-C must not wait for a blocked call."""
    loop = asyncio.new_event_loop()
    task = loop.create_task(work(), context=copy_context())
    ended: Future[None] = Future()

    def drive() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(asyncio.wait([task]))
            ended.set_result(None)

    threading.Thread(target=drive, daemon=True).start()
    try:
        ended.result()
    except KeyboardInterrupt:
        with suppress(RuntimeError):  # the loop has just closed
            loop.call_soon_threadsafe(task.cancel)
        wait([ended], _CANCEL_SECONDS)
        raise
    task.result()
