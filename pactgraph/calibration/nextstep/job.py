"""Make the calls that one step still lacks. It touches no folder, so it can be done in any process."""

from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence

from langchain_core.language_models import BaseChatModel

from pactgraph.base import effects
from pactgraph.base.effects import Effects
from pactgraph.base.text import describe, estimate_tokens
from pactgraph.calibration.nextstep.choice import read_choice
from pactgraph.calibration.nextstep.prompts import StepPrompt, for_receiver, for_sender, recoded
from pactgraph.calibration.nextstep.record import Arm, Message, StepRecord, Trial
from pactgraph.calibration.nextstep.step import NextStep
from pactgraph.evaluation.faults import fault_of
from pactgraph.evaluation.fingerprint import digest
from pactgraph.evaluation.runner import Attempt
from pactgraph.ledger import Usage
from pactgraph.models.overflow import as_overflow
from pactgraph.protocols.reply import Reply
from pactgraph.tracing.spans import RunTrace
from pactgraph.turns.budget import Budget
from pactgraph.turns.client import Caller, Generation, ModelClient, Request


async def complete(record: StepRecord, arms: Sequence[Arm], models: Mapping[str, BaseChatModel]) -> Attempt[StepRecord]:
    """A failure is returned, with the calls that came before it."""
    work = _StepCalls(record, models)
    try:
        await effects.arun(work.run(arms))
    except Exception as error:
        work.trace.end(error)
        return Attempt(work.record(describe(error)), fault_of(as_overflow(error) or error))
    work.trace.end()
    return Attempt(work.record())


class _StepCalls:
    def __init__(self, record: StepRecord, models: Mapping[str, BaseChatModel]) -> None:
        self.step, self.messages, self.trials = record.step, dict(record.messages), dict(record.trials)
        self.models, self.trace = models, RunTrace("next step")

    def record(self, error: str = "") -> StepRecord:
        return StepRecord(step=self.step, messages=self.messages, trials=self.trials, error=error)

    def run(self, arms: Sequence[Arm]) -> Effects[None]:
        for arm in arms:
            if arm.sender and arm.message_key not in self.messages:
                self.messages[arm.message_key] = yield from self._send(arm)
            if arm.key not in self.trials:
                self.trials[arm.key] = yield from self._receive(arm)

    def _send(self, arm: Arm) -> Effects[Message]:
        """The budget is not the call's cap: a sender that thinks would spend all of it before its first word."""
        speaker = ModelClient(self.models[arm.sender])
        made, usage = yield from self._ask("sender", speaker, for_sender(self.step, arm.budget))
        text, tokens = _within(made, arm.budget, speaker.count)
        action, artifact = read_choice(text, self.step)
        cut = made.reply.cut_off or text != made.reply.text
        return Message(text=text, action=action, artifact=artifact, tokens=tokens, cut=cut, usage=usage)

    def _receive(self, arm: Arm) -> Effects[Trial]:
        message = self.messages[arm.message_key].text if arm.sender else ""
        if message and arm.given == "recoded":
            message = recoded(message, self.step)
        prompt = for_receiver(self.step, raw=arm.given == "context", state=arm.given == "refresh", message=message)
        asked = digest([arm.receiver, prompt.text])
        if same := next((trial for trial in self.trials.values() if trial.asked == asked), None):
            return same
        made, usage = yield from self._ask("receiver", ModelClient(self.models[arm.receiver]), prompt)
        action, artifact = read_choice(made.reply.text, self.step)
        return Trial(asked=asked, reply=made.reply.text, action=action, artifact=artifact, usage=usage)

    def _ask(self, role: str, speaker: ModelClient, prompt: StepPrompt) -> Effects[tuple[Generation, Usage]]:
        """A reply that chooses nothing is repaired once, and both calls are counted."""
        caller = Caller(role, Budget(None), self.trace, {})
        with self.trace.within(self.trace.start_turn(role)):
            first = yield from speaker.call(Request(prompt.messages(), form=prompt.form), caller)
            if _chosen(first.reply, self.step) == 2:
                return first, first.usage
            again = Request(prompt.messages(first.reply.text), form=prompt.form, repair=True)
            second = yield from speaker.call(again, caller)
        best = max(second, first, key=lambda made: (_chosen(made.reply, self.step), bool(made.reply.text)))
        return best, first.usage + second.usage


def _chosen(reply: Reply, step: NextStep) -> int:
    return sum(map(bool, read_choice(reply.text, step)))


def _within(made: Generation, budget: int, count: Callable[[str], int | None]) -> tuple[str, int]:
    """The visible text, cut to the budget, and its size: by the tokenizer, else in proportion to the usage."""
    text, usage = made.reply.text, made.usage
    if not text:
        return "", 0
    written = usage.output_tokens - usage.reasoning_tokens
    if not usage.reasoning_tokens:
        written = written * len(text) // (len(text) + len(made.reply.reasoning))
    written = written if written > 0 else estimate_tokens(text)

    def size(length: int) -> int:
        counted = count(text[:length])
        return -(-written * length // len(text)) if counted is None else counted

    length = bisect_right(range(1, len(text) + 1), budget, key=size)
    return text[:length].rstrip(), size(length)
