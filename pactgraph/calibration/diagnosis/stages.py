"""Where each error with a message arose: it was not written, not read, or not acted on."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal, get_args

from pactgraph.base.record import Record
from pactgraph.calibration.diagnosis.estimates import totals
from pactgraph.calibration.nextstep.record import Arm, StepRecord
from pactgraph.evaluation.comparison import Difference

StageName = Literal["externalization", "absorption", "closure"]

STAGES: tuple[StageName, ...] = get_args(StageName)
ADVICE: dict[StageName, str] = {
    "externalization": "The right artifact never entered the message. Change the sender's side: a stronger sender, "
    "a context that holds the answer, a larger budget if messages were cut, or the raw context in their place.",
    "absorption": "The message named the right artifact, and the receiver chose another. A better sender will not "
    "help. Try a shorter message, another form of it, or a stronger receiver.",
    "closure": "The receiver had the right artifact and took the wrong action. Say what each action means, offer "
    "fewer, or derive the action in code. Where the message named a wrong action, begin with the sender.",
}
_EXAMPLES = 3


class Example(Record):
    step: str
    view: str
    message: str
    reply: str
    action: str
    artifact: str
    """With `action`, the gold."""


class Stage(Record):
    errors: int
    share: float
    """Of all errors with a message."""
    causes: dict[str, int]
    advice: str
    examples: list[Example]


def stage_of(record: StepRecord, arm: Arm) -> StageName | None:
    if record.right(arm):
        return None
    if record.found(arm):
        return "closure"
    return "absorption" if record.messages[arm.message_key].artifact == record.step.artifact else "externalization"


def stages(records: Sequence[StepRecord], arm: Arm) -> dict[StageName, Stage]:
    failed = {name: [record for record in records if stage_of(record, arm) == name] for name in STAGES}
    total = sum(map(len, failed.values()))
    return {
        name: Stage(
            errors=len(own),
            share=len(own) / (total or 1),
            causes=dict(Counter(_cause(name, record, arm) for record in own).most_common()),
            advice=ADVICE[name],
            examples=[_example(record, arm) for record in own[:_EXAMPLES]],
        )
        for name, own in failed.items()
    }


def main_stage(records: Sequence[StepRecord], arm: Arm) -> StageName | None:
    """The stage with the most errors, if its lead over the next is more than noise."""
    counts = Counter(stage_of(record, arm) for record in records)
    first, second, _ = sorted(STAGES, key=lambda name: -counts[name])
    lead = totals(records, lambda record: (stage_of(record, arm) == first) - (stage_of(record, arm) == second))
    return first if Difference.of(lead).verdict == "higher" else None


def _cause(stage: StageName, record: StepRecord, arm: Arm) -> str:
    message, trial = record.messages[arm.message_key], record.trials[arm.key]
    if stage == "absorption":
        return "the receiver chose another candidate" if trial.artifact else "the receiver chose no candidate"
    if stage == "closure":
        named = "no" if not message.action else "the right" if message.action == record.step.action else "a wrong"
        return f"the message named {named} action"
    if not message.text:
        return "the message was empty"
    if message.artifact:
        return "the message named another candidate"
    return "the message was cut before it named a candidate" if message.cut else "the message named no candidate"


def _example(record: StepRecord, arm: Arm) -> Example:
    step, message, reply = record.step, record.messages[arm.message_key].text, record.trials[arm.key].reply
    return Example(
        step=step.id, view=step.view, message=message, reply=reply, action=step.action, artifact=step.artifact
    )
