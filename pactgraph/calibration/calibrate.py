"""Fit a policy: on a team with its own questions, on a next-step data set, or on folders of saved steps."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from pactgraph.agent import check_positive
from pactgraph.base.text import counted
from pactgraph.calibration.crossfit import calibrate_samples
from pactgraph.calibration.diagnosis.estimates import at_chance, chance, rates
from pactgraph.calibration.fit import FEWEST_INSTANCES, THRIFT, check_thrift
from pactgraph.calibration.nextstep import SOURCES, StepResults, run_steps
from pactgraph.calibration.nextstep.arms import Model
from pactgraph.calibration.nextstep.results import unreadable_warning
from pactgraph.calibration.result import Calibration
from pactgraph.calibration.team_runs import TeamRuns
from pactgraph.calibration.teams import calibrate_team
from pactgraph.decision import ACTIONS, Action
from pactgraph.errors import InputError
from pactgraph.evaluation.datasets import DATASETS, load_dataset
from pactgraph.evaluation.evaluate import on_servers
from pactgraph.evaluation.item import AnswerScorer
from pactgraph.evaluation.runner import Runner, check_counts
from pactgraph.evaluation.store import locked
from pactgraph.evaluation.team_spec import TeamSpec
from pactgraph.models import load_model
from pactgraph.presets import PRESETS
from pactgraph.selector.policy import Policy

PathLike = str | os.PathLike[str]

TEAM_FOLDER = Path("calibration-runs")
TEAM_BUDGET = 256

_NEEDS: dict[Action, str] = {
    "raw": "--allow-raw, and a sender with documents or tools",
    "escalate": "--stronger, with another model than the receiver's",
    "refresh": "a receiver that is an agent, or steps that calibrate has run",
}


def calibrate(
    target: Any,
    *,
    data: PathLike | None = None,
    dataset: str | None = None,
    score: Callable[[str, str], float] | None = None,
    model: Model | Sequence[Model] | None = None,
    sender: Model | None = None,
    receiver: Model | None = None,
    stronger: Model | None = None,
    allow_raw: bool = False,
    actions: Collection[Action] = ACTIONS,
    thrift: float = THRIFT,
    min_instances: int = FEWEST_INSTANCES,
    message_budget: int | None = None,
    candidates: int | None = None,
    context_chars: int | None = None,
    limit: int | None = None,
    concurrency: int | None = None,
    runs: PathLike | None = None,
    progress: bool = True,
    ray: str | None = None,
) -> Calibration:
    """Fit a policy that says which of a team's messages are worth sending.

    Each example is run under each action, and the policy is measured on examples that it was not fitted on. Calls are
    saved, and the same call again makes only those that are missing.

    Args:
        target: A team, as `evaluate` takes one; the name of a next-step data set; or one or more folders of steps that
            are already run.
        data: The file with the team's questions and answers, or with the data set's steps.
        dataset: For a team, one of `evaluate`'s data sets to take the questions from.
        score: For a team, a function from its answer and the expected one to a number from 0 to 1.
        model: A chat model or its spec. For a team, a list is the same model on several servers.
        sender: For a next-step data set, the model that writes messages. The default is `model`.
        receiver: For a next-step data set, the model that reads them. The default is `model`.
        stronger: The model to try escalating to.
        allow_raw: For a team, also try forwarding a sender's private documents.
        actions: The actions to try. `skip` and `compress` are always among them.
        thrift: The points of score that you would give up to halve the tokens, from 0 to 100.
        min_instances: An edge and kind of task with fewer instances than this always sends.
        message_budget: The most tokens in a message. The default is 256 for a team and 128 for steps.
        candidates: The most candidates that a step offers. The default is 8, and no limit for your own steps.
        context_chars: The most characters in a sender's context. The default is 4,000, and no limit for your own steps.
        limit: Run only this many questions or steps.
        runs: The folder for the calls. The default is `calibration-runs`, or for steps one under `step-results`.
        concurrency: How many runs are made at once. The default is four for each server.
        progress: Whether to show a progress bar on standard error.
        ray: The address of a Ray cluster to make the runs on.

    Returns:
        The policy, and how it did against each fixed action.

    Example:
        >>> from pathlib import Path
        >>> from pactgraph import Agent, ScriptedModel, calibrate
        >>> rows = [f"Is {n} a number?,yes" for n in range(6)]
        >>> _ = Path("numbers.csv").write_text("\\n".join(["question,answer", *rows]))
        >>> model = ScriptedModel("Action: Answer.\\nState: It is one.\\nResult: yes\\nFinal Answer: yes")
        >>> team = [Agent("helper"), Agent("solver")]
        >>> done = calibrate(team, data="numbers.csv", model=model, min_instances=4, progress=False)
        >>> [(rule.sender, rule.receiver, rule.action) for rule in done.policy.rules]
        [('helper', 'solver', 'skip')]
    """
    thrift, kind = check_thrift(thrift), target_kind(target)
    numbers = {"limit": limit, "concurrency": concurrency, "message_budget": message_budget}
    check_counts(**numbers)
    if check_positive("min_instances", min_instances) < 2:
        raise InputError("min_instances must be at least 2.")
    if unknown := set([actions] if isinstance(actions, str) else actions) - set(ACTIONS):
        raise InputError(f"Unknown action {min(unknown)!r}. Choose from: {', '.join(ACTIONS)}.")
    by_name = actions is not ACTIONS
    actions = {"skip", "compress", *([actions] if isinstance(actions, str) else actions)}
    finished = partial(_with_untried, asked=actions if by_name else ())
    for_steps = {"sender": sender, "receiver": receiver, "candidates": candidates, "context_chars": context_chars}
    for_teams = {"dataset": dataset, "score": score}
    if kind == "folders":
        given = {"data": data, "model": model, "stronger": stronger, "runs": runs, "ray": ray}
        _refuse({**for_steps, **for_teams, **numbers, **given}, "folders of saved steps")
        folders = target if isinstance(target, list | tuple) else [target]
        return finished(_on_steps([StepResults.load(folder) for folder in folders], actions, thrift, min_instances))
    if kind == "steps":
        _refuse(for_teams, "a next-step data set")
        if isinstance(model, Sequence) and not isinstance(model, str):
            raise InputError("A next-step data set takes one server for each role: give sender and receiver their own.")
        settings: dict[str, Any] = {**for_steps, **numbers, "sender": sender or model, "receiver": receiver or model}
        settings = {name: value for name, value in settings.items() if value is not None}
        settings |= {"data": data, "stronger": stronger, "out": runs, "progress": progress, "ray": ray}
        return finished(_on_steps([run_steps(target, actions=actions, **settings)], actions, thrift, min_instances))
    _refuse(for_steps, "a team")
    if data is None and dataset in (None, "qa"):
        raise InputError("A team is calibrated on questions with their answers. Name the file with --data (data=).")
    spec = TeamSpec.of(target if isinstance(target, str) else "team", target)
    allowed = {"allow_raw": allow_raw or None, "stronger": None if stronger is None else load_model(stronger)}
    overrides = {**spec.overrides, **{name: value for name, value in allowed.items() if value is not None}}
    questions = load_dataset(dataset or "qa", None if data is None else Path(data), limit=limit)
    questions = replace(questions, score=AnswerScorer(score)) if score else questions
    folder, sending = Path(runs or TEAM_FOLDER), Policy(message_tokens=message_budget or TEAM_BUDGET)
    runner = Runner(on_servers(model), concurrency, progress, ray)
    team_runs = TeamRuns(replace(spec, overrides=overrides), questions, runner, folder, sending)
    with locked(folder):
        return finished(calibrate_team(team_runs, actions, thrift, min_instances))


def target_kind(target: Any) -> str:
    """`steps`, `folders` or `team`."""
    if isinstance(target, str):
        if target in SOURCES:
            return "steps"
        if target.partition(",")[0].strip() in PRESETS or (".py" in target and not Path(target).is_dir()):
            return "team"
        if target in DATASETS:
            raise InputError(f"{target} has questions for a team. Name the team, as in: pact --dataset {target}.")
        if not (target and Path(target).is_dir()):
            raise InputError(
                f"{target!r} is not a team ({', '.join(PRESETS)} or file.py:name), a next-step data set "
                f"({', '.join(SOURCES)}) or a folder of saved steps."
            )
    each = target if isinstance(target, list | tuple) else [target]
    return "folders" if each and all(isinstance(one, str | os.PathLike) for one in each) else "team"


def _refuse(settings: dict[str, Any], what: str) -> None:
    if name := next((name for name, value in settings.items() if value is not None), None):
        raise InputError(f"--{name.replace('_', '-')} ({name}=) does not apply to {what}. Leave it out.")


def _on_steps(folders: Sequence[StepResults], actions: Collection[Action], thrift: float, fewest: int) -> Calibration:
    if len({results.folder.resolve() for results in folders}) < len(folders):
        raise InputError("A folder is given twice, which would count its steps twice. Give it once.")
    models: dict[str, Any] = {}
    for results in folders:
        for role, name in {**results.models, "message budget": results.budget}.items():
            if models.setdefault(role, name) != name:
                raise InputError(
                    f"One policy is for one setting, but the {role} is {name} in {results.folder} and "
                    f"{models[role]} in an earlier folder. Calibrate them apart."
                )
    samples = [
        replace(sample, outcomes={action: each for action, each in sample.outcomes.items() if action in actions})
        for results in folders
        for sample in results.samples
    ]
    failures = [record for results in folders for record in results.failures]
    failed = (
        [f"Left out {counted(len(failures), 'step')} that failed. The first: {failures[0].error}"] if failures else []
    )
    if not samples:
        raise InputError(" ".join(["No step has been run under every action, so there is nothing to fit on.", *failed]))
    budget, stronger = models.pop("message budget"), models.pop("stronger", "")
    base = Policy(message_tokens=budget, models=models, stronger=stronger, notes=(*failed, *_doubts(folders, actions)))
    return calibrate_samples(samples, thrift=thrift, fewest=fewest, base=base)


def _doubts(folders: Sequence[StepResults], actions: Collection[Action]) -> Iterator[str]:
    """Signs that the steps say little about the edge."""
    guessed, unreadable, replies = [], 0, 0
    for results in folders:
        arms = [arm for action, arm in results.index.arms.items() if action in actions]
        records = results.having(*arms)
        for kind in dict.fromkeys(record.step.kind for record in records):
            own = [record for record in records if record.step.kind == kind]
            found = [rates(own, arm) for arm in arms]
            guessed += [f"{kind} ({chance(own):.0%})"] * at_chance(found, chance(own))
            unreadable, replies = unreadable + sum(each.unreadable for each in found), replies + len(own) * len(arms)
    if unreadable:
        yield unreadable_warning(unreadable, replies)
    if guessed:
        yield (
            f"Under no action does the receiver clearly beat guessing on: {', '.join(guessed)}. A saving there says "
            "nothing about a receiver that can do the task."
        )


def _with_untried(done: Calibration, asked: Collection[Action]) -> Calibration:
    """Say why an action that was asked for by name is not in the comparison."""
    tried = {action for rule in done.policy.rules for action in rule.estimates}
    notes = [f"{a} was not tried. It needs {needs}." for a, needs in _NEEDS.items() if a in asked and a not in tried]
    policy = done.policy.model_copy(update={"notes": (*done.policy.notes, *notes)})
    return replace(done, policy=policy) if tried else done
