"""Run teams on a data set, and compare them."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from langchain_core.language_models import BaseChatModel

from pactgraph.base.files import write_text
from pactgraph.document import Document, as_documents
from pactgraph.errors import InputError
from pactgraph.evaluation.datasets import load_dataset
from pactgraph.evaluation.fingerprint import digest, model_settings
from pactgraph.evaluation.folder import INDEX, OWN, SUMMARY, EvalIndex
from pactgraph.evaluation.grading import JUDGE, Graders, Scorer, Scorers, grade, is_built_in, keys_of, named
from pactgraph.evaluation.item import Dataset, Item
from pactgraph.evaluation.job import TeamJob
from pactgraph.evaluation.judge import Judge, judge_model, read_rubric
from pactgraph.evaluation.paper.study import Study
from pactgraph.evaluation.probe import prompts_version, template_version
from pactgraph.evaluation.results import Results
from pactgraph.evaluation.runner import Runner, check_counts, prepare_models
from pactgraph.evaluation.store import folder_name, locked
from pactgraph.evaluation.team_spec import TeamSpec
from pactgraph.models import load_model
from pactgraph.models.engine import Engine
from pactgraph.models.prices.parsing import Pricing
from pactgraph.models.prices.price_list import PriceList
from pactgraph.run import Run

DEFAULT_FOLDER = Path("eval-results")


def evaluate(
    dataset: str | Dataset | Results,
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
    judge: BaseChatModel | str | None = None,
    rubric: str | Path | None = None,
    scorers: Scorers | None = None,
    rescore: bool = False,
    prices: Pricing | None = None,
    documents: Any = (),
) -> Results:
    """Run every team on the same items and seeds, and compare each with the first.

    Each run is saved as it ends, and the same call again makes only the runs that are missing or failed. With
    another judge or other scorers, it scores the saved answers again.

    Args:
        dataset: A data set's name, such as `hotpotqa`, `qa` for your own file, or `runs` for a folder of saved runs;
            or what `load_dataset` returned; or earlier `Results`, which are only scored.
        teams: Specs as on the command line, such as `"textmas,turns=2"`, or a mapping from names to specs, teams,
            graphs or lists of agents. The default is `pact`.
        data: The data set's file. Without one, a public data set is downloaded.
        model: A chat model or its spec. A list is the same model on several servers, which share the runs.
        limit: Run only this many items.
        seeds: Run each item this many times, with a different seed each time.
        out: The folder for the results. The default is one under `eval-results`, named after the settings.
        paper: `main` (or true), `strategies` or `fields`. That study of the PACT paper supplies whatever is not given.
        concurrency: How many runs are made at once. The default is four for each server.
        progress: Whether to show a progress bar on standard error.
        ray: The address of a Ray cluster to make the runs on.
        judge: A chat model or its spec, which grades each answer as right or wrong. That is then the main score.
        rubric: What the judge requires of an answer, as a text or a file. Without one, it goes by the reference.
        scorers: Your own functions of `(answer, item)`, sync or async, that return a number from 0 to 1: one, a list,
            or a mapping from names. The item has the `question`, and the reference as its `answer`.
        rescore: Whether to score the saved answers again, although the judge and the scorers seem not to have changed.
        prices: `Prices` for all models, or a mapping from model names to them, in place of the published ones.
        documents: Documents for every item, besides its own.

    Returns:
        Each team's score, tokens and cost, and its differences from the first team.

    Example:
        >>> from pathlib import Path
        >>> from pactgraph import ScriptedModel, evaluate
        >>> _ = Path("capitals.csv").write_text("question,answer\\nCapital of Norway?,Oslo\\nCapital of Peru?,Lima\\n")
        >>> model = ScriptedModel("Final Answer: Oslo")
        >>> results = evaluate("qa", ["solo", "coa"], data="capitals.csv", model=model, progress=False)
        >>> [(team.team, team.score, team.calls_per_item) for team in results.teams]
        [('solo', 0.5, 1.0), ('coa', 0.5, 4.0)]
    """
    check_counts(seeds=seeds, concurrency=concurrency, limit=limit)
    price_list = PriceList(prices)
    if judge is not None and JUDGE in (scorers := named(scorers)):
        raise InputError(f'A scorer has the name "{JUDGE}", which is the judge\'s. Give it another.')
    graders: dict[str, Scorer | Judge | None] = {**_judge(judge, rubric, price_list), **named(scorers)}
    if isinstance(dataset, Results):
        if any(given for given in (teams, data, model, limit, seeds, out, paper, ray, documents)) or not graders:
            raise InputError(
                "Earlier results can only be scored again. Give a judge or scorers, and no other settings."
            )
        return _scored_again(
            dataset.folder, graders, Runner(concurrency=concurrency, progress=progress), price_list, rescore
        )
    study = Study.of(paper, dataset if isinstance(dataset, str) else dataset.name) if paper else None
    specs = _specs(teams if teams is not None else list(study.teams) if study else "pact", study)
    specs = {name: replace(spec, prices=prices) for name, spec in specs.items()}
    runner = Runner(on_servers(model), concurrency, progress, ray)
    chosen = runner.models[0]
    if isinstance(dataset, str):
        needs_answers = not (rubric or (scorers and not judge))
        dataset = load_dataset(dataset, None if data is None else Path(data), limit=limit, needs_answers=needs_answers)
    dataset = study.as_asked(dataset) if study else dataset
    shared = as_documents(documents)
    items = _by_id(
        [replace(item, documents=item.documents + shared) if shared else item for item in dataset.items[:limit]]
    )
    own_score = dataset.score if is_built_in(dataset.score) else None
    # Built once here, so that a fault in any team is found before tokens are spent.
    documents = next((item.documents for item in items.values() if item.documents), ())
    for spec in specs.values():
        spec.build(documents, chosen)
    settings = shared_settings(dataset, load_model(chosen), study)
    folder = DEFAULT_FOLDER / folder_name(dataset.name, digest(settings)[:8]) if out is None else Path(out)
    earlier = EvalIndex.read(folder) if (folder / INDEX).is_file() else None
    # How the answers are scored is no reason to make them again.
    if earlier and {**earlier.settings, "metric": dataset.metric} == settings:
        settings = earlier.settings
    unscored = earlier and (
        earlier.settings.get("metric") != dataset.metric or (OWN not in [*earlier.scorers.values()] and earlier.scorers)
    )
    if not graders or all(item.answer for item in items.values()):
        graders.setdefault(dataset.metric, None if own_score and not unscored else dataset.score)
    wanted = EvalIndex(
        settings=settings,
        teams={name: folder_name(name, team_key(spec, chosen, settings)) for name, spec in specs.items()},
        items={name: digest(item.content()) for name, item in items.items()},
        seeds=seeds or (study.benchmark.seeds if study else 1),
        specs={name: spec.spec for name, spec in specs.items() if study},
        scorers=keys_of(graders) if any(graders.values()) else {},
    )
    # Only when asked for: some servers refuse a seed, and vLLM's CPU build crashes on one.
    sends_seed = bool(seeds or study)
    with locked(folder):
        whole = wanted.enter(folder)
        rows = {wanted.file(key): row for key, row in wanted.records(folder).items()}
        finished = {file for file, row in rows.items() if row.answered}
        jobs = {
            wanted.file((team, item, seed)): TeamJob(specs[team], items[item], seed, own_score, sends_seed)
            for team, item, seed in wanted.jobs()
        }
        unfinished = {job.spec.name: job.spec for file, job in jobs.items() if file not in finished}
        prepare = partial(prepare_teams, [*unfinished.values()], documents, study, settings["prompts_version"])
        kept = "The eval stopped. Finished runs"
        # A run that is made again has another answer.
        for key in (key for key in wanted.jobs() if wanted.file(key) not in finished):
            for stale in folder.glob(f"grades/*/{Path(*wanted.file(key).parts[1:])}"):
                stale.unlink()
        runner.run(folder, jobs, finished=finished, failed=rows.keys() - finished, prepare=prepare, kept=kept)
        grade(folder, wanted, graders, items, runner, again=rescore)
        results = Results(folder, wanted, price_list)
        write_text(folder / SUMMARY, (results if whole == wanted else Results(folder, whole, price_list)).to_csv())
    return results


def _judge(judge: BaseChatModel | str | None, rubric: str | Path | None, prices: PriceList) -> dict[str, Judge]:
    if judge is None:
        if rubric is not None:
            raise InputError("A rubric is for a judge. Give --judge (judge=) as well.")
        return {}
    return {JUDGE: Judge(judge_model(judge), "" if rubric is None else read_rubric(rubric), prices)}


def _scored_again(folder: Path, graders: Graders, runner: Runner, prices: PriceList, again: bool) -> Results:
    """The items are taken from the saved runs, so neither the data set nor the teams' models are needed."""
    with locked(folder):
        index = EvalIndex.read(folder)
        items: dict[str, Item] = {}
        rows = [(key, row) for key, row in index.records(folder).items() if row.answered]
        for key, row in rows:
            if row.item not in items:
                items[row.item] = Item(row.item, Run.load(folder / index.file(key)).channel.question, row.gold)
        judged = graders.get(JUDGE)
        if isinstance(judged, Judge) and not judged.rubric and not all(item.answer for item in items.values()):
            raise InputError("These questions have no reference answers, so the judge needs a --rubric (rubric=).")
        if all(row.finished and row.gold for _, row in rows):
            graders = {**graders, str(index.settings.get("metric")): graders.get(str(index.settings.get("metric")))}
        index = index.model_copy(update={"scorers": keys_of(graders)}).enter(folder)
        grade(folder, index, graders, items, runner, again=again)
        results = Results(folder, index, prices)
        write_text(folder / SUMMARY, results.to_csv())
    return results


def _specs(teams: str | Iterable[str] | Mapping[str, Any], study: Study | None) -> dict[str, TeamSpec]:
    if not isinstance(teams, Mapping):
        named = list(teams) if isinstance(teams, Iterable) and not isinstance(teams, str) else [teams]
        if not all(isinstance(spec, str) for spec in named):
            raise InputError('Give your own teams names, as teams={"baseline": "textmas", "mine": team}.')
        if repeated := next((spec for spec in named if named.count(spec) > 1), None):
            raise InputError(f"The team {repeated!r} is given twice. Give it once.")
        teams = {spec: spec for spec in named}
    if not teams:
        raise InputError("An eval needs at least one team, such as pact.")
    specs = {spec.name: spec for spec in (TeamSpec.of(name, team, study) for name, team in teams.items())}
    if len(specs) < len(teams):
        raise InputError("Two teams differ only in a URL's key or query, which names leave out. Give each a name.")
    return specs


def on_servers(model: Any) -> Sequence[BaseChatModel | None]:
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


def shared_settings(dataset: Dataset, model: BaseChatModel, study: Study | None) -> dict[str, Any]:
    model = study.tuned(model) if study else model
    settings = {"dataset": dataset.name, "metric": dataset.metric, **model_settings(model)}
    settings["prompts_version"] = prompts_version(study)
    if study:
        seed = getattr(model, "seed", None)
        seed = model.extra_body.get("seed", seed) if isinstance(model, Engine) else seed
        settings |= {"paper": study.name, "first_seed": seed if isinstance(seed, int) else None}
    return settings


def team_key(spec: TeamSpec, model: BaseChatModel | None, settings: dict[str, Any]) -> str:
    # Built without documents, so that the key does not depend on which items are run.
    team = spec.build((), model)[0]
    return digest([settings, spec.name, spec.overrides, spec.files, spec.base, team, template_version(team)])


def prepare_teams(
    specs: Sequence[TeamSpec],
    documents: tuple[Document, ...],
    study: Study | None,
    prompts: str,
    chosen: BaseChatModel | None,
) -> None:
    for spec in specs:
        spec.check_files()
    models = (model for spec in specs for model in spec.build(documents, chosen)[0].models)
    prepare_models(models, prompts_version(study), prompts)
