"""A diagnosis's figures. They are what `--json` prints."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from pactgraph.base.record import Record
from pactgraph.calibration.diagnosis import probes
from pactgraph.calibration.diagnosis.estimates import Rates, chance, effect, rates
from pactgraph.calibration.diagnosis.probes import Reader, SweepPoint, Upgrade, Variant
from pactgraph.calibration.diagnosis.stages import Stage, StageName, main_stage, stages
from pactgraph.calibration.nextstep.record import Arm, StepRecord
from pactgraph.calibration.nextstep.results import StepResults
from pactgraph.evaluation.comparison import Difference
from pactgraph.ledger import Usage

CONDITIONS = {"none": "skip", "full": "raw", "message": "compress"}
"""The selector's action that each is."""

METHOD = (
    "Gain is the share of steps that were wrong with no message and right with it, and tax the share that went the "
    "other way. So gain is what a receiver would win if it knew when to ignore the message, and tax is what this one "
    "loses by not knowing. Only the net effect is measured: noise in the receiver raises gain and tax alike."
)


class Effect(Record):
    """What the message changes, against no message."""

    n: int
    net: Difference
    gain: float
    tax: float


class Kind(Effect):
    kind: str
    accuracy: dict[str, float]


class Messages(Record):
    empty: int
    cut: int
    tokens: float
    accuracy: float
    """Of the sender's own choice, as its message states it."""
    when_not_empty: Effect | None
    """The effect without the steps whose message was empty, if there are both sorts."""


class DiagnosisFigures(Record):
    settings: dict[str, Any]
    models: dict[str, str]
    message_budget: int
    n: int
    instances: int
    errors: int
    first_error: str
    pending: int
    usage: Usage
    accuracy: dict[str, float | None]
    conditions: dict[str, Rates] = {}  # noqa: RUF012
    chance: float | None = None
    """Of guessing the artifact."""
    effect: Effect | None = None
    method: str = METHOD
    against_full: Difference | None = None
    kinds: tuple[Kind, ...] = ()
    messages: Messages | None = None
    stages: dict[StageName, Stage] = {}  # noqa: RUF012
    main_stage: StageName | None = None
    recoding: Variant | None = None
    replay: tuple[Reader, ...] = ()
    upgrade: Upgrade | None = None
    sweep: tuple[SweepPoint, ...] = ()


def figures_of(results: StepResults) -> DiagnosisFigures:
    arms = {condition: results.index.arms[action] for condition, action in CONDITIONS.items()}
    records, failures, message = results.having(*arms.values()), results.failures, arms["message"]
    ended = {record.step.id for record in (*records, *failures)}
    counts: dict[str, Any] = {
        "settings": results.index.settings,
        "models": results.models,
        "message_budget": results.budget,
        "n": len(records),
        "instances": len({record.step.instance for record in records}),
        "errors": len(failures),
        "first_error": failures[0].error if failures else "",
        "pending": len(results.index.steps) - len(ended),
        "usage": results.paid,
    }
    if not records:
        return DiagnosisFigures(**counts, accuracy=dict.fromkeys(arms))
    conditions = {name: rates(records, arm) for name, arm in arms.items()}
    kinds = sorted({record.step.kind for record in records})
    return DiagnosisFigures(
        **counts,
        accuracy={name: found.accuracy for name, found in conditions.items()},
        conditions=conditions,
        chance=chance(records),
        effect=_effect(records, arms),
        against_full=effect(records, message, arms["full"]),
        kinds=tuple(_kind(kind, records, arms) for kind in kinds if len(kinds) > 1),
        messages=_messages(records, arms),
        stages=stages(records, message),
        main_stage=main_stage(records, message),
        recoding=probes.recoding(results),
        replay=tuple(probes.replay(results)),
        upgrade=probes.upgrade(results),
        sweep=tuple(probes.sweep(results)),
    )


def _effect(records: Sequence[StepRecord], arms: dict[str, Arm]) -> Effect:
    changes = [record.right(arms["message"]) - record.right(arms["none"]) for record in records]
    return Effect(
        n=len(records),
        net=effect(records, arms["message"], arms["none"]),
        gain=changes.count(1) / len(records),
        tax=changes.count(-1) / len(records),
    )


def _kind(kind: str, records: Sequence[StepRecord], arms: dict[str, Arm]) -> Kind:
    own = [record for record in records if record.step.kind == kind]
    accuracy = {name: fmean(record.right(arm) for record in own) for name, arm in arms.items()}
    return Kind(**dict(_effect(own, arms)), kind=kind, accuracy=accuracy)


def _messages(records: Sequence[StepRecord], arms: dict[str, Arm]) -> Messages:
    pairs = [(record, record.messages[arms["message"].message_key]) for record in records]
    spoken = [record for record, message in pairs if message.text]
    return Messages(
        empty=len(records) - len(spoken),
        cut=sum(message.cut for _, message in pairs),
        tokens=fmean(message.tokens for _, message in pairs),
        accuracy=fmean((said.action, said.artifact) == (each.step.action, each.step.artifact) for each, said in pairs),
        when_not_empty=_effect(spoken, arms) if 0 < len(spoken) < len(records) else None,
    )
