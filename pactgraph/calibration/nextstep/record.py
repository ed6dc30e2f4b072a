"""What is kept of one step: every message written for it, and every reply of a receiver."""

from typing import Any, Literal

from pydantic import Field

from pactgraph.base.record import Record
from pactgraph.calibration.nextstep.step import NextStep
from pactgraph.evaluation.store import VERSION
from pactgraph.ledger import Usage


class Arm(Record):
    """One way to run a step. Models are named by their keys."""

    given: Literal["nothing", "context", "message", "recoded", "refresh"]
    receiver: str
    sender: str = ""
    budget: int = 0

    @property
    def message_key(self) -> str:
        """Arms with the same one read the very same message."""
        return f"{self.sender} {self.budget}" if self.sender else ""

    @property
    def key(self) -> str:
        return f"{self.given} {self.receiver} {self.message_key}".rstrip()


class Message(Record):
    text: str
    """As the receiver reads it: without reasoning, and within the budget."""
    action: str
    artifact: str
    """With `action`, what the text chooses. Empty if it chooses none of the step's own."""
    tokens: int
    cut: bool = False
    usage: Usage


class Trial(Record):
    asked: str
    """A digest of the receiver and its prompt. Arms that ask the same share one call."""
    reply: str
    action: str
    artifact: str
    usage: Usage

    @property
    def unreadable(self) -> bool:
        return not (self.action and self.artifact)


class StepRecord(Record):
    step: NextStep
    messages: dict[str, Message] = Field(default_factory=dict)
    trials: dict[str, Trial] = Field(default_factory=dict)
    error: str = ""

    def stored(self, error: str) -> dict[str, Any]:
        saved = self.model_copy(update={"error": error})
        return {"version": VERSION, **saved.model_dump(mode="json", exclude_defaults=True)}

    def lacks(self, arm: Arm) -> list[str]:
        """The keys of the models that the arm has still to call."""
        unsent = arm.sender and arm.message_key not in self.messages
        return [arm.sender] * bool(unsent) + [arm.receiver] * (arm.key not in self.trials)

    def has(self, *arms: Arm) -> bool:
        return not any(map(self.lacks, arms))

    def found(self, arm: Arm) -> bool:
        """Whether the receiver chose the right artifact."""
        return self.trials[arm.key].artifact == self.step.artifact

    def right(self, arm: Arm) -> bool:
        """Whether it chose the right action too."""
        return self.found(arm) and self.trials[arm.key].action == self.step.action

    def usage(self, arm: Arm) -> Usage:
        """What the arm would cost if it were the only one run."""
        own = self.trials[arm.key].usage
        return own + self.messages[arm.message_key].usage if arm.sender else own

    @property
    def paid(self) -> Usage:
        """What was spent on the step, with each shared call counted once."""
        replies = {trial.asked: trial.usage for trial in self.trials.values()}
        return sum([*(message.usage for message in self.messages.values()), *replies.values()], Usage())
