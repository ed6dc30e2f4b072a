"""What an agent's model is shown in one turn."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from pactgraph.channel import Fold
from pactgraph.document import Document
from pactgraph.message import USER, PactMessage
from pactgraph.protocols import history
from pactgraph.protocols.base import EdgeProtocol
from pactgraph.protocols.numbered import Numbered
from pactgraph.turns import folding
from pactgraph.turns.context import TurnContext
from pactgraph.turns.prompt import Prompt, build_prompt, outline_task, render_message, render_task

_REFRESHED = "(Start afresh from what is here. Any messages that you read before were set aside.)"
_WHOLE = 10**9


@dataclass(frozen=True, eq=False)
class Window:
    """The parts of a prompt. Folding gives a new window, with fewer and shorter messages."""

    context: TurnContext
    selected: folding.Selected
    """The questions and messages that the history lets the agent read, less those that were folded away."""
    system: str = ""
    documents: Sequence[Document] = ()
    renumbered: Mapping[str, PactMessage] | None = None
    """Where sentences are numbered: what stands for each message that quotes some, by its id."""
    ask: str = ""
    snapshot: str = ""
    """Words that stand for what is not shown. They come just before `ask`."""
    clip: int = 0
    folded_at: int = 0
    """Messages from before this turn are cut to `clip` characters."""
    fold: Fold | None = None
    """The fold made in this turn, to be recorded with it."""
    results_room: int | None = None
    """The characters that tool results may take, in a request that carries them as text."""

    @classmethod
    def open(cls, context: TurnContext) -> "Window":
        channel, kind = context.channel, context.node.history
        snapshot = "" if kind in history.GROWING else render_task(channel.task)
        window = cls(context, history.select_now(channel, context.name, kind), snapshot=snapshot)
        if not ((last := channel._index.folds.get(context.name)) and last.fold):
            return window
        window = window._keeping(last.fold, last.number)
        # The snapshot stays where it was first read: before the words that asked for that turn.
        replayed = last.model_copy(update={"ask": f"{last.fold.snapshot}\n\n{last.ask}"})
        return replace(window, selected=[(replayed if turn is last else turn, m) for turn, m in window.selected])

    @property
    def growing(self) -> bool:
        return self.context.node.history in history.GROWING

    @cached_property
    def prompt(self) -> Prompt:
        if not self.folded_at:
            return self._laid_out(self.selected, self._show if self.renumbered else self.context.show, self.snapshot)
        before = {message.id: message for turn, message in self.selected if turn.number < self.folded_at}
        asked = next((message for message in reversed(before.values()) if message.sender == USER), None)

        def show(message: PactMessage, own: bool) -> str:
            if message is asked:
                return _question(message, self.clip)
            text = self._show(message, own)
            return folding.clipped(text, self.clip) if message.id in before else text

        return self._laid_out(self.selected, show, self.snapshot)

    @property
    def smallest_prompt(self) -> Prompt:
        """What is left when no fold can remove more."""
        asked = next(pair for pair in reversed(self.selected) if pair[1].sender == USER)
        outline = outline_task(self.context.channel.task)
        return self._laid_out([asked], lambda message, _: _question(message, 0), outline)

    def tool_results(self, texts: Sequence[str]) -> Sequence[str]:
        """Those that there is room for."""
        return texts if self.results_room is None else folding.latest_texts(texts, self.results_room)

    def refreshed(self, since: int) -> "Window":
        """Keep the questions, and what is unread since that turn. The task state stands for the rest."""
        unread = (turn for turn, _ in self.selected if turn.number >= since and turn.sender != self.context.name)
        kept = [turn.id for turn in (*(turn for turn, m in self.selected if m.sender == USER), *unread)]
        told = [_REFRESHED, render_task(self.context.channel.task)] if self.growing else []
        fold = Fold(kept=tuple(dict.fromkeys(kept)), clip=_WHOLE, snapshot="\n".join(filter(None, told)))
        window = self._keeping(fold, self.context.channel.next_turn)
        return replace(window, fold=fold, snapshot=fold.snapshot or self.snapshot)

    def folded(self, room: int) -> "Window":
        """With the messages and the task state in about `room` characters."""
        channel = self.context.channel
        # Without the earlier snapshot, which this one replaces.
        last = channel._index.folds.get(self.context.name)
        selected = [(last if last and turn.place == last.place else turn, m) for turn, m in self.selected]
        fold = folding.choose(selected, lambda turn, m: len(self.context.show(m)), channel.task, room)
        recorded = fold if self.growing else fold.model_copy(update={"snapshot": ""})
        return replace(self, selected=selected, snapshot=fold.snapshot, fold=recorded)._keeping(fold, channel.next_turn)

    def _show(self, message: PactMessage, own: bool) -> str:
        if self.renumbered and message.id in self.renumbered:
            return render_message(self.renumbered[message.id], Numbered(), own=own)
        return self.context.show(message, own)

    def _keeping(self, fold: Fold, number: int) -> "Window":
        kept = set(fold.kept)
        selected = [pair for pair in self.selected if pair[0].number >= number or pair[0].id in kept]
        return replace(self, selected=selected, clip=fold.clip, folded_at=number)

    def _laid_out(self, selected: folding.Selected, show: Callable[[PactMessage, bool], str], snapshot: str) -> Prompt:
        name, closing, made = self.context.name, [snapshot, self.ask], self.context.run.exchanges
        # Shown its own message as its earlier reply, a model would copy sentences in place of naming them.
        replay = self.growing and not (self.renumbered or name in self.context.graph.chosen_from)
        return build_prompt(name, self.system, self.documents, selected, show, closing, replay=replay, made=made)


def _question(message: PactMessage, clip: int) -> str:
    """The question is whole. The chat that led to it may be cut, and the snapshot stands for its task state."""
    state = folding.clipped(message.state, clip) if clip else ""
    return render_message(message.model_copy(update={"state": state, "update": None}), EdgeProtocol(), own=False)
