"""What an agent's model is shown in one turn, and making that fit when the model says that it does not."""

import json
import logging
from collections.abc import Callable, Sequence

from pactgraph.base.effects import Effects
from pactgraph.channel import Fold
from pactgraph.document import Document
from pactgraph.errors import ContextError
from pactgraph.message import USER, PactMessage
from pactgraph.models.overflow import as_overflow
from pactgraph.protocols import history
from pactgraph.protocols.base import EdgeProtocol
from pactgraph.protocols.reply import Reply
from pactgraph.turns import folding, prompt
from pactgraph.turns.seat import Sitting
from pactgraph.turns.thinking import Thinking

FOLD = "pactgraph_fold"
"""In a run's `configurable`: False makes an overflow an error."""

_CHARS_PER_TOKEN = 3
"""On the low side, for a refusal that gives the context's size and not the prompt's."""
_REFRESHED = "(Start afresh from what is here. Any messages that you read before were set aside.)"
_WHOLE = 10**9
_log = logging.getLogger("pactgraph")


class Window:
    def __init__(self, sitting: Sitting) -> None:
        self.sitting, self.reader = sitting, sitting.seat.name
        self.growing = sitting.seat.history in history.GROWING
        self.fold: Fold | None = None
        """The fold made in this turn, to be recorded with it."""
        self.selected = history.select_now(sitting.channel, self.reader, sitting.seat.history)
        self._clip, self._folded_at = 0, 0
        self._results: list[str] = []
        self._results_room: int | None = None
        if last := sitting.channel._index.folds.get(self.reader):
            assert last.fold
            self._apply(last.fold, last.number)
            # The snapshot stays where it was first read: before the words that asked for that turn.
            replayed = last.model_copy(update={"ask": f"{last.fold.snapshot}\n\n{last.ask}"})
            self.selected = [(replayed if turn is last else turn, message) for turn, message in self.selected]
        if sitting.gate and sitting.gate.refreshed:
            self._refresh(sitting.gate.since)

    def lay_out(self, system: str, documents: Sequence[Document], ask: str) -> None:
        self._system, self._documents, self._ask = system, documents, ask
        snapshot = "" if self.growing else prompt.render_task(self.sitting.channel.task)
        self.prompt = self._build(self.fold.snapshot or snapshot if self.fold else snapshot)

    def _refresh(self, since: int) -> None:
        """Keep the questions and what is unread. The task state stands for the rest."""
        channel = self.sitting.channel
        unread = (turn for turn, _ in self.selected if turn.number >= since and turn.sender != self.reader)
        kept = [turn.id for turn in (*(turn for turn, m in self.selected if m.sender == USER), *unread)]
        told = [_REFRESHED, prompt.render_task(channel.task)] if self.growing else []
        self.fold = Fold(kept=tuple(dict.fromkeys(kept)), clip=_WHOLE, snapshot="\n".join(filter(None, told)))
        self._apply(self.fold, channel.next_turn)

    def tool_results(self, texts: list[str]) -> list[str]:
        """For a request that carries the tools' results as text: those that there is room for."""
        self._results = texts if self._results_room is None else folding.latest_texts(texts, self._results_room)
        return self._results

    def fit(
        self, thinking: Thinking, call: Callable[[], Effects[Reply | None]], *, looping: bool = False
    ) -> Effects[Reply | None]:
        """Make the call, and while it overflows, make it again with less. None ends a tool loop that cannot go on."""
        folds = self.sitting.config["configurable"].get(FOLD, True)
        rooms: list[int] = []
        rounds, retried, recorded = -1, False, self.fold
        while True:
            try:
                reply = yield from call()
            except Exception as error:
                overflow = as_overflow(error)
                if overflow is None or (overflow is error and not folds):
                    raise
                if not folds:
                    raise overflow from error
                in_loop = looping and bool(thinking.work.exchange)
                if in_loop and not thinking.resumes_its_loop:
                    return None
                if rounds != thinking.rounds:
                    rounds, rooms = thinking.rounds, self._rooms(thinking, overflow, looping)
                while not (rooms and self._shrink(thinking, rooms.pop(0), looping)):
                    if in_loop and not rooms:
                        return None
                    if not rooms:
                        # A turn goes on without its repair, and should not lose its history to one that failed.
                        self.fold = recorded
                        raise self._too_large(thinking, overflow) from error
                continue
            squeezed = reply and reply.cut_off and folds and not self.sitting.scope.answer.sent and thinking.squeezed
            if retried or not squeezed:
                return reply
            # The prompt fitted, but left the reply no room. Losing messages must buy a good deal of it.
            total, fixed = self._sizes(thinking, looping)
            retried = True
            if total - fixed < total // 5 or not self._shrink(thinking, (total - fixed) // 2, looping):
                return reply

    def _rooms(self, thinking: Thinking, overflow: ContextError, looping: bool) -> list[int]:
        """How much to keep, in each attempt. Half of what is free, so that the prompt can then grow for a while."""
        total, fixed = self._sizes(thinking, looping)
        context = overflow.context or thinking.context
        if not context:
            return [(total - fixed) // 2, (total - fixed) // 16, 0]
        holds = context * total // overflow.prompt if overflow.prompt else context * _CHARS_PER_TOKEN
        return [max(0, min(holds, total) - fixed) // 2, 0]

    def _sizes(self, thinking: Thinking, looping: bool) -> tuple[int, int]:
        """The last request, and the part of it that no fold removes."""
        tools = len(json.dumps(thinking.tools, default=str)) if looping and thinking.tools else 0
        total = folding.chars(self.prompt.messages) + self._loop_size(thinking, looping) + tools
        return total, min(total, self._bare_size() + tools)

    def _loop_size(self, thinking: Thinking, looping: bool) -> int:
        return folding.chars(thinking.recalled()) if looping else sum(map(len, self._results))

    def _bare_size(self) -> int:
        asked = next(pair for pair in reversed(self.selected) if pair[1].sender == USER)
        closing = [prompt.outline_task(self.sitting.channel.task), self._ask]
        return folding.chars(self._prompt([asked], lambda message, _: _question(message, 0), closing).messages)

    def _shrink(self, thinking: Thinking, room: int, looping: bool) -> bool:
        """Share `room` between the messages and this turn's tool calls. False if that leaves the request no smaller."""
        loop = self._loop_size(thinking, looping)
        messages = max(0, folding.chars(self.prompt.messages) - self._bare_size())
        for_messages = max(room - loop, room // 2)
        for_loop = room - min(messages, for_messages)
        smaller = False
        if loop > for_loop and looping:
            if (shortened := folding.shorten_loop(thinking.recalled(), for_loop)) is None:
                return False
            thinking.recall_only(shortened)
            smaller = folding.chars(shortened) < loop
        elif loop > for_loop:
            self._results_room = for_loop
            smaller = sum(map(len, folding.latest_texts(self._results, for_loop))) < loop
        return (messages > for_messages and self._fold(thinking, for_messages)) or smaller

    def _fold(self, thinking: Thinking, room: int) -> bool:
        channel, before = self.sitting.channel, (self.selected, self._clip, self._folded_at)
        # Without the earlier snapshot, which this one replaces.
        last = channel._index.folds.get(self.reader)
        self.selected = [(last if last and turn.place == last.place else turn, m) for turn, m in self.selected]
        fold = folding.choose(self.selected, lambda turn, m: len(self.sitting.show(m)), channel.task, room)
        self._apply(fold, channel.next_turn)
        folded = self._build(fold.snapshot)
        if folding.chars(folded.messages) >= folding.chars(self.prompt.messages):
            self.selected, self._clip, self._folded_at = before
            return False
        self.prompt = folded
        self.fold = fold if self.growing else fold.model_copy(update={"snapshot": ""})
        shown = {message.id: text for _, message, text in folded.parts}
        thinking.meter.fold({message.id: shown.get(message.id) for _, message in before[0]})
        _log.info(
            "%s's prompt outgrew the context. It now has the question, the task state and %d of %d messages%s.",
            self.reader,
            len(self.selected) - 1,
            len(before[0]) - 1,
            ", shortened" if any(len(self.sitting.show(m)) > fold.clip for _, m, _ in folded.parts) else "",
        )
        return True

    def _apply(self, fold: Fold, number: int) -> None:
        kept = set(fold.kept)
        self.selected = [pair for pair in self.selected if pair[0].number >= number or pair[0].id in kept]
        self._clip, self._folded_at = fold.clip, number

    def _build(self, snapshot: str) -> prompt.Prompt:
        if not self._folded_at:
            return self._prompt(self.selected, self.sitting.show, [snapshot, self._ask])
        before = {message.id: message for turn, message in self.selected if turn.number < self._folded_at}
        asked = next((message for message in reversed(before.values()) if message.sender == USER), None)

        def show(message: PactMessage, own: bool) -> str:
            if message is asked:
                return _question(message, self._clip)
            text = self.sitting.show(message, own)
            return folding.clipped(text, self._clip) if message.id in before else text

        return self._prompt(self.selected, show, [snapshot, self._ask])

    def _prompt(
        self, selected: folding.Selected, show: Callable[[PactMessage, bool], str], closing: Sequence[str]
    ) -> prompt.Prompt:
        made = self.sitting.scope.exchanges
        return prompt.build(
            self.reader, self._system, self._documents, selected, show, closing, replay=self.growing, made=made
        )

    def _too_large(self, thinking: Thinking, overflow: ContextError) -> ContextError:
        context = overflow.context or thinking.context
        size = f"{overflow.prompt} tokens" if overflow.prompt else f"{self._sizes(thinking, True)[0]} characters"
        holds = f"holds {context} tokens" if context else "holds less"
        return ContextError(
            f"The prompt of {self.reader} does not fit in the model's context, and no fold can help: its instructions, "
            f"documents, tools, question and the task's outline alone take {size}, and the context {holds}. "
            "Shorten those, or use a model with a longer context.",
            prompt=overflow.prompt,
            context=context,
        )


def _question(message: PactMessage, clip: int) -> str:
    """The question is whole. The chat that led to it may be cut, and the snapshot stands for its task state."""
    state = folding.clipped(message.state, clip) if clip else ""
    return prompt.render_message(message.model_copy(update={"state": state, "update": None}), EdgeProtocol(), own=False)
