"""Run next steps under each arm: the selector's actions, and a diagnosis's probes. No call is made twice."""

import os
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from langchain_core.language_models import BaseChatModel

from pactgraph._langgraph.models import identifying_params
from pactgraph.agent import check_positive
from pactgraph.calibration.nextstep.folder import StepIndex
from pactgraph.calibration.nextstep.job import complete
from pactgraph.calibration.nextstep.prompts import prompts_version
from pactgraph.calibration.nextstep.record import Arm, StepRecord
from pactgraph.calibration.nextstep.results import StepResults
from pactgraph.calibration.nextstep.sources import load_steps, sizes
from pactgraph.decision import ACTIONS, Action
from pactgraph.evaluation.fingerprint import digest, model_settings
from pactgraph.evaluation.runner import Runner, check_counts, prepare_models
from pactgraph.evaluation.store import folder_name, locked
from pactgraph.models import load_model

Model = BaseChatModel | str

DEFAULT_FOLDER = Path("step-results")
BUDGET = 128


def run_steps(
    dataset: str,
    *,
    data: str | os.PathLike[str] | None = None,
    candidates: int | None = None,
    context_chars: int | None = None,
    limit: int | None = None,
    concurrency: int | None = None,
    out: str | os.PathLike[str] | None = None,
    progress: bool = True,
    ray: str | None = None,
    **experiment: Any,
) -> StepResults:
    """Run or resume. `experiment` is the models, actions and probes, as `_arms` takes them."""
    check_counts(concurrency=concurrency)
    cast = _Cast()
    arms = _arms(cast, **experiment)
    steps = load_steps(dataset, data, limit=limit, candidates=candidates, context_chars=context_chars)
    settings = {"dataset": dataset, **sizes(dataset, candidates, context_chars), "prompts_version": prompts_version()}
    wanted = StepIndex(
        settings=settings,
        models={key: model_settings(model) for key, model in cast.models.items()},
        arms=arms,
        steps={step.id: digest(step.model_dump()) for step in steps},
    )
    # Not named after the models, so that another receiver finds the messages that are already paid for.
    folder = DEFAULT_FOLDER / folder_name(dataset, digest(settings)[:8]) if out is None else Path(out)
    with locked(folder):
        wanted.enter(folder)
        saved = wanted.records(folder)
        records = {wanted.file(step.id): saved.get(step.id) or StepRecord(step=step) for step in steps}
        # No other model is loaded or started.
        needed = {key for record in records.values() for arm in arms.values() for key in record.lacks(arm)}
        Runner([{key: cast.models[key] for key in needed}], concurrency, progress, ray).run(
            folder,
            {file: partial(complete, record, [*arms.values()]) for file, record in records.items()},
            finished={file for file, record in records.items() if record.has(*arms.values())},
            failed={file for file, record in records.items() if record.error},
            prepare=partial(_prepare, prompts_version()),
            kept="Finished steps",
        )
        return StepResults(folder, wanted)


class _Cast:
    """The models, under keys that leave out their addresses, so that a folder outlives a server's move."""

    def __init__(self) -> None:
        self.models: dict[str, BaseChatModel] = {}

    def key(self, role: str, given: Model) -> str:
        model = load_model(given)
        key = f"{role}-{digest(model_settings(model))}"
        # Two servers may give different models one name.
        while not _same(self.models.setdefault(key, model), model):
            key += f"-{digest(getattr(model, 'base_url', None))[:8]}"
        return key


def _same(one: BaseChatModel, other: BaseChatModel) -> bool:
    return one is other or bool(identifying_params(one) and identifying_params(one) == identifying_params(other))


def _arms(
    cast: _Cast,
    sender: Model | None = None,
    receiver: Model | None = None,
    stronger: Model | None = None,
    actions: Collection[Action] = ACTIONS,
    message_budget: int = BUDGET,
    recode: bool = False,
    replay: Sequence[Model] = (),
    stronger_sender: Model | None = None,
    budgets: Sequence[int] = (),
) -> dict[str, Arm]:
    """`compress` is always among the `actions`, and `escalate` only with a `stronger` receiver."""
    sender, receiver = load_model(sender), load_model(receiver)
    reader, budget = cast.key("r", receiver), check_positive("message_budget", message_budget)
    none = Arm(given="nothing", receiver=reader)
    message = Arm(given="message", receiver=reader, sender=cast.key("s", sender), budget=budget)

    def like(arm: Arm, **changes: Any) -> Arm:
        return arm.model_copy(update=changes)

    arms = {"skip": none, "raw": like(none, given="context"), "compress": message}
    arms["refresh"] = like(message, given="refresh")
    if stronger is not None:
        arms["escalate"] = like(message, receiver=cast.key("r", stronger))
    arms = {name: arm for name, arm in arms.items() if name in (*actions, "compress")}
    if recode:
        arms["recoded"] = like(message, given="recoded")
    for size in sorted({check_positive("Each budget", size) for size in budgets}):
        arms[f"budget {size}"] = like(message, budget=size)
    others = [cast.key("r", model) for model in replay]
    for other in others:
        arms |= {f"replay {other}": like(message, receiver=other), f"skip {other}": like(none, receiver=other)}
    if stronger_sender is not None:
        better = cast.key("s", stronger_sender)
        arms |= {f"upgrade {each}": like(message, sender=better, receiver=each) for each in (reader, *others)}
    return arms


def _prepare(prompts: str, models: Mapping[str, BaseChatModel]) -> None:
    prepare_models(models.values(), prompts_version(), prompts)
