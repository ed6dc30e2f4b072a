"""Run teams on a data set: many items at once, each saved as it ends."""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from langchain_core.language_models import BaseChatModel

from pactgraph.agent import check_positive
from pactgraph.base.files import write_text
from pactgraph.base.text import redacted
from pactgraph.document import Document
from pactgraph.errors import InputError, PactError
from pactgraph.evaluation.batch import Batch, Stopped
from pactgraph.evaluation.datasets import load_dataset
from pactgraph.evaluation.fingerprint import digest, model_settings
from pactgraph.evaluation.folder import SUMMARY, Index, RunKey, enter, locked, read_rows, save, team_folder
from pactgraph.evaluation.item import Dataset, Item
from pactgraph.evaluation.job import Attempt, TeamJob
from pactgraph.evaluation.paper.study import Study
from pactgraph.evaluation.probe import prompts_version, template_version
from pactgraph.evaluation.results import Results
from pactgraph.evaluation.team_spec import TeamSpec
from pactgraph.models import load_model
from pactgraph.models.engine import Engine

DEFAULT_FOLDER = Path("eval-results")


def evaluate(
    dataset: str | Dataset,
    teams: str | Iterable[str] | Mapping[str, Any] | None = None,
    *,
    data: str | os.PathLike[str] | None = None,
    model: BaseChatModel | str | Sequence[BaseChatModel | str] | None = None,
    limit: int | None = None,
    seeds: int | None = None,
    concurrency: int | None = None,
    out: str | os.PathLike[str] | None = None,
    progress: bool = True,
    paper: bool | str = False,
    ray: str | None = None,
) -> Results:
    """Run every team on the same items and seeds, and compare each with the first.

    `teams` are specs as on the command line, or a mapping from names to specs, teams, graphs or lists of agents.
    `model` may be a list: the same model on several servers, which share the runs.
    `paper` is `main` (or true), `strategies` or `fields`: that study of the PACT paper supplies whatever is not given.
    `ray` is the address of a Ray cluster to do the runs on.
    Each run is saved under `out` as it ends, and the same call again makes only the runs that are missing or failed.
    """
    for name, number in {"seeds": seeds, "concurrency": concurrency, "limit": limit}.items():
        check_positive(name, 1 if number is None else number)
    study = Study.of(paper, dataset if isinstance(dataset, str) else dataset.name) if paper else None
    entrants = _entrants(teams if teams is not None else list(study.teams) if study else "pact", study)
    batch = Batch(_servers(model), concurrency, progress, ray)
    chosen = batch.models[0]
    if isinstance(dataset, str):
        dataset = load_dataset(dataset, None if data is None else Path(data), limit=limit)
    dataset = study.as_asked(dataset) if study else dataset
    items = _by_id(dataset.items[:limit])
    # Built once here, so that a fault in any team is found before tokens are spent.
    documents = next((item.documents for item in items.values() if item.documents), ())
    for entrant in entrants.values():
        entrant.build(documents, chosen)
    settings = _settings(dataset, load_model(chosen), study)
    wanted = Index(
        settings=settings,
        teams={name: team_folder(name, _team_key(entrant, chosen, settings)) for name, entrant in entrants.items()},
        items={name: digest(item.content()) for name, item in items.items()},
        seeds=seeds or (study.benchmark.seeds if study else 1),
        specs={name: entrant.spec for name, entrant in entrants.items() if study},
    )
    folder = DEFAULT_FOLDER / team_folder(dataset.name, digest(settings)[:8]) if out is None else Path(out)
    # Only when asked for: some servers refuse a seed, and vLLM's CPU build crashes on one.
    sends_seed = bool(seeds or study)
    with locked(folder):
        whole = enter(folder, wanted)
        rows = read_rows(folder, wanted)
        finished = {place for place, row in rows.items() if row.finished}
        jobs = {
            (team, item, seed): TeamJob(entrants[team], items[item], seed, dataset.score, sends_seed)
            for team, item, seed in wanted.places()
        }
        unfinished = {place[0] for place in jobs.keys() - finished}
        prepare = partial(
            _prepare, [entrants[name] for name in unfinished], documents, study, settings["prompts_version"]
        )

        def keep(place: RunKey, made: Attempt) -> None:
            # A worker on another machine cannot know which secrets this one's environment holds.
            hidden = {"error": redacted(made.error)}
            row, run = made.row.model_copy(update=hidden), made.run.model_copy(update=hidden)
            save(folder / wanted.file(place), row, run, made.generations)

        try:
            batch.run(jobs, keep, finished=finished, failed=rows.keys() - finished, prepare=prepare)
        except Stopped as cause:
            raise PactError(
                f"{cause} The eval stopped. Finished runs are kept in {folder}: run it again to resume."
            ) from None
        results = Results(folder, wanted)
        write_text(folder / SUMMARY, (results if whole == wanted else Results(folder, whole)).to_csv())
    return results


def _entrants(teams: str | Iterable[str] | Mapping[str, Any], study: Study | None) -> dict[str, TeamSpec]:
    if not isinstance(teams, Mapping):
        specs = list(teams) if isinstance(teams, Iterable) and not isinstance(teams, str) else [teams]
        if not all(isinstance(spec, str) for spec in specs):
            raise InputError('Give your own teams names, as teams={"baseline": "textmas", "mine": team}.')
        if repeated := next((spec for spec in specs if specs.count(spec) > 1), None):
            raise InputError(f"The team {repeated!r} is given twice. Give it once.")
        teams = {spec: spec for spec in specs}
    if not teams:
        raise InputError("An eval needs at least one team, such as pact.")
    return {name: TeamSpec.of(name, team, study) for name, team in teams.items()}


def _servers(model: Any) -> Sequence[BaseChatModel | None]:
    if not isinstance(model, list | tuple):
        return [None if model is None else load_model(model)]
    models = [load_model(each) for each in model]
    if len({digest(each) for each in models}) != 1:
        raise InputError(
            "A list of models is one model on one or more servers: only the URLs may differ. "
            "To compare models, run an eval for each."
        )
    return models


def _by_id(items: Sequence[Item]) -> dict[str, Item]:
    found = {item.id: item for item in items}
    if not items or len(found) < len(items):
        raise InputError("A data set needs at least one item, and each item an id of its own.")
    return found


def _settings(dataset: Dataset, model: BaseChatModel, study: Study | None) -> dict[str, Any]:
    model = study.tuned(model) if study else model
    settings = {"dataset": dataset.name, "metric": dataset.metric, **model_settings(model)}
    settings["prompts_version"] = prompts_version(study)
    if study:
        seed = getattr(model, "seed", None)
        seed = model.extra_body.get("seed", seed) if isinstance(model, Engine) else seed
        settings |= {"paper": study.name, "first_seed": seed if isinstance(seed, int) else None}
    return settings


def _team_key(entrant: TeamSpec, model: BaseChatModel | None, settings: dict[str, Any]) -> str:
    # Built without documents, so that the key does not depend on which items are run.
    team = entrant.build((), model)[0]
    return digest(
        [settings, entrant.name, entrant.overrides, entrant.files, entrant.base, team, template_version(team)]
    )


def _prepare(
    entrants: Sequence[TeamSpec],
    documents: tuple[Document, ...],
    study: Study | None,
    prompts: str,
    chosen: BaseChatModel | None,
) -> None:
    """Called wherever runs are made, which may be another machine."""
    if prompts_version(study) != prompts:
        raise InputError("Its pactgraph writes other prompts than the one that runs the eval. Install the same one.")
    for entrant in entrants:
        entrant.check_files()
        for model in entrant.build(documents, chosen)[0].models:
            if isinstance(model, Engine):
                model.prepare()
