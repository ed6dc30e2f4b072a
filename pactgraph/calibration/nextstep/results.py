"""The steps of a folder, and the samples that a policy is fitted on. No model is needed to read them."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from pactgraph.base.text import counted, estimate_tokens
from pactgraph.calibration.nextstep.folder import StepIndex
from pactgraph.calibration.nextstep.record import Arm, StepRecord
from pactgraph.calibration.nextstep.step import NextStep
from pactgraph.calibration.sample import ActionOutcome, Sample
from pactgraph.decision import ACTIONS, Action
from pactgraph.ledger import Usage


class StepResults:
    def __init__(self, folder: Path, index: StepIndex) -> None:
        self.folder, self.index = folder, index
        self.records = list(index.records(folder).values())

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> "StepResults":
        """Open a folder, finished or not."""
        return cls(Path(folder), StepIndex.read(Path(folder)))

    def having(self, *arms: Arm) -> list[StepRecord]:
        return [record for record in self.records if record.has(*arms)]

    @property
    def models(self) -> dict[str, str]:
        """The names of the `sender`, the `receiver`, and any `stronger` receiver."""
        arms = self.index.arms
        keys = {"sender": arms["compress"].sender, "receiver": arms["compress"].receiver}
        keys |= {"stronger": arms["escalate"].receiver} if "escalate" in arms else {}
        return {role: self.index.model_name(key) for role, key in keys.items()}

    @property
    def budget(self) -> int:
        return self.index.arms["compress"].budget

    @property
    def failures(self) -> list[StepRecord]:
        return [record for record in self.records if record.error and not record.has(*self.index.arms.values())]

    @property
    def paid(self) -> Usage:
        """Every call that is saved for these steps, counted once."""
        return sum((record.paid for record in self.records), Usage())

    @property
    def samples(self) -> list[Sample]:
        """One for each step that has been run under all of the folder's actions, so that all are paired."""
        arms = {action: self.index.arms[action] for action in ACTIONS if action in self.index.arms}
        return [_sample(record, arms) for record in self.having(*arms.values())]


def empty_warning(count: int) -> str:
    return (
        f"The sender wrote nothing on {counted(count, 'step')}, so the receiver had no message there. "
        "If the sender spends its cap on reasoning, raise --max-tokens."
    )


def unreadable_warning(count: int, replies: int) -> str:
    return (
        f"{count:,} of the receiver's {replies:,} replies chose no candidate or no action, even after a repair, and "
        "count as wrong. If it spends its cap on reasoning, raise --max-tokens."
    )


def _sample(record: StepRecord, arms: Mapping[Action, Arm]) -> Sample:
    step = record.step
    outcomes = {action: _outcome(record, arm) for action, arm in arms.items()}
    return Sample(step.instance, "sender", "receiver", step.kind, features(step), outcomes)


def _outcome(record: StepRecord, arm: Arm) -> ActionOutcome:
    trial, message = record.trials[arm.key], record.messages.get(arm.message_key)
    return ActionOutcome(
        score=float(record.right(arm)),
        tokens=record.usage(arm).total_tokens,
        sender_tokens=message.usage.total_tokens if message else 0,
        empty=message is not None and not message.text,
        malformed=trial.unreadable,
    )


def features(step: NextStep) -> dict[str, float]:
    """What is known before the sender is called. None of it depends on which candidate is right."""
    seen, held = _words(step.view), _words(step.context)
    return {
        "turn": step.position,
        "question_tokens": estimate_tokens(step.view),
        "context_tokens": estimate_tokens(step.context),
        "candidates": len(step.candidates),
        # Where the view echoes one candidate's name, the receiver may need no help.
        "view_match": round(max(len(seen & (own := _words(name))) / (len(own) or 1) for name in step.candidates), 3),
        "novelty": round(len(held - seen) / (len(held) or 1), 3),
    }


def _words(text: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", text.lower()))
