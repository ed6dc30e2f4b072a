"""The paper's figures beside an eval's, and where the eval departs from the paper."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from importlib.resources import files
from typing import Any

from pactgraph.base.record import Record
from pactgraph.base.text import counted
from pactgraph.evaluation.comparison import TeamSummary
from pactgraph.evaluation.folder import EvalIndex
from pactgraph.evaluation.paper.study import BENCHMARKS, FIRST_SEED, TEAMS, Study
from pactgraph.evaluation.team_spec import SOLOS, TeamSpec
from pactgraph.presets import PRESETS
from pactgraph.protocols import PROTOCOLS, as_protocol

SOURCE = "Huang, Wu and Zhang, arXiv 2606.05304v1"
_TITLES = {"main": "main comparison", "strategies": "five-strategy study", "fields": "field ablation"}
_SIZES = ("8B", "14B", "32B")
_PAPERS_MODEL = re.compile(r"(^|/)qwen3-(8|14|32)b$", re.IGNORECASE)


class Figure(Record):
    """What the paper reports for one of the eval's teams, on one model."""

    team: str
    model: str
    score: float
    tokens_per_item: int


class Published(Record):
    study: str
    source: str
    figures: tuple[Figure, ...]
    departures: tuple[str, ...]

    @property
    def heading(self) -> str:
        return f"Beside the paper's {_TITLES[self.study]} ({self.source})"

    def cells(self, teams: Sequence[TeamSummary]) -> list[list[str]]:
        """The heading, then a row for each team. Nothing if the paper has no figure for any."""
        models = list(dict.fromkeys(figure.model for figure in self.figures))
        theirs = {(figure.team, figure.model): _pair(figure) for figure in self.figures}
        rows = [[team.team, _pair(team), *(theirs.get((team.team, model), "–") for model in models)] for team in teams]
        return [["Score / tokens", "This eval", *models], *rows] if models else []


def published(index: EvalIndex) -> Published | None:
    """None unless the eval was one of the paper's studies."""
    if index.settings.get("paper") not in TEAMS:
        return None
    study = Study(index.settings["paper"], str(index.settings.get("dataset")))
    known = {_method(study, spec): name for name, spec in study.teams.items()}
    methods = {team: _method(study, index.specs.get(team, "")) for team in index.teams}
    names = {team: known[method] for team, method in methods.items() if method in known}
    figures = tuple(
        Figure(team=team, model=f"Qwen3-{size}", score=round(float(score) / 100, 3), tokens_per_item=int(tokens))
        for team, name in names.items()
        if (row := _figures().get((study.name, study.dataset, name)))
        for size in _SIZES
        if (score := row[f"{size} score"]) and (tokens := row[f"{size} tokens"])
    )
    departures = (*_of_settings(study, index), *_of_teams(methods, names), *_unpublished(study, methods))
    return Published(study=study.name, source=SOURCE, figures=figures, departures=departures)


def _method(study: Study, spec: str) -> tuple[Any, ...] | None:
    """What a preset's spec comes to, however it is spelled. None for a team that is not a preset."""
    if not spec or spec.partition(",")[0].strip() not in PRESETS:
        return ("solo",) if spec.partition(",")[0].strip() in SOLOS else None
    parsed = TeamSpec.of(spec, spec)
    row, given = PRESETS[parsed.base], parsed.overrides
    template = given.get("template") or row.template or ("dialogue" if study.benchmark.split_evidence else "pipeline")
    limits = study.dialogue if template == "dialogue" else {"turns": 4}
    protocol = given.get("protocol", row.protocol)
    return (
        template,
        as_protocol(protocol).name if protocol.partition(":")[0] in PROTOCOLS else protocol,
        given.get("history", row.history),
        given.get("budget"),
        *(given.get(name, value) for name, value in limits.items()),
    )


def _of_settings(study: Study, index: EvalIndex) -> Iterator[str]:
    settings, benchmark = index.settings, study.benchmark
    if not _PAPERS_MODEL.search(str(settings.get("model"))):
        yield f"The model is {settings.get('model')}. The paper's are Qwen3-8B, 14B and 32B, which think, on vLLM."
    if not any(key[:2] == (study.name, study.dataset) for key in _figures()):
        yield f"The paper did not run this study on {study.dataset}, so it has no figures for it."
    elif len(index.items) != benchmark.items:
        yield f"This is {counted(len(index.items), 'item')}. The paper has {benchmark.items:,}."
    if index.seeds != benchmark.seeds:
        yield f"This is {counted(index.seeds, 'seed')}. The paper has {benchmark.seeds}."
    for name, value in {**study.sampling, "first_seed": FIRST_SEED}.items():
        if (ours := settings.get(name)) != value:
            yield f"{name} is {'not set' if ours is None else ours}. The paper's is {value}."


def _of_teams(methods: Mapping[str, Any], names: Mapping[str, str]) -> Iterator[str]:
    for team, method in methods.items():
        if method is None:
            yield f"{team} is your own team: it keeps its prompts, turns, stop rule and protocols, with any repairs."
        elif team not in names:
            yield f"{team} is not one of this study's teams, or has other settings, so it has no figures there."


def _unpublished(study: Study, methods: Mapping[str, Any]) -> Iterator[str]:
    """What had to be chosen here, as the paper does not say."""
    traits = {trait for method in methods.values() for trait in method or ()}
    has_pact = any(str(trait).partition(":")[0] == "pact" for trait in traits)
    split = study.benchmark.split_evidence
    yield (
        "The prompts are pactgraph's wording of what the paper describes. They are laid out as a chat, with an agent's "
        "own messages as its earlier replies, where the authors' code sends one user message."
    )
    if study.dataset in BENCHMARKS and split:
        yield "Evidence is split by the paper's rule and seed, but another shuffle, so the halves are not the same."
    elif study.dataset in BENCHMARKS:
        yield "Answers are read by pactgraph's scorers, which also take an option's text, and a box or a labelled line."
    if study.dataset == "openbookqa":
        yield "The paper does not say which 1,000 items it used. OpenBookQA's test set has 500."
    if study.benchmark.seeds > 1:
        yield f"The paper does not list its {study.benchmark.seeds} seeds. These count up from the first."
    if has_pact:
        yield "A PACT reply that has every field is passed on as those fields, without any text before them."
    if has_pact and not split:
        yield "The paper does not give PACT's format in a pipeline. Here it is the same three lines."
    if "last" in traits:
        yield "The paper does not give CoA's turns or say if it passes on reasoning. Here it does not."
    if "debate" in traits:
        halves = ", hold halves 1, 2, 1, 2" if split else ""
        yield (
            f"The paper leaves the debate's details open. Here the four answer four times{halves} and pass on no "
            "reasoning, and a tie goes to the first."
        )
    if study.name == "strategies":
        yield "The paper only plots this study, so its figures here were measured from the bars."
    if study.name == "strategies" and split:
        yield "The paper does not give its early stop. Here any agent may end the dialogue with a final answer."
    if study.name == "fields":
        yield "The paper does not say how it drops a field. Here that field is neither asked for nor passed on."


@cache
def _figures() -> dict[tuple[str, str, str], dict[str, str]]:
    rows = csv.DictReader(
        files("pactgraph.evaluation.paper").joinpath("figures.csv").read_text(encoding="utf-8").splitlines()
    )
    return {(row["study"], row["dataset"], row["team"]): row for row in rows}


def _pair(figures: Figure | TeamSummary) -> str:
    return "–" if figures.score is None else f"{figures.score:.3f} / {figures.tokens_per_item:,.0f}"
