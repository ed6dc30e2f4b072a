"""The rewrite: a pure function from one request's history to the changes to make in it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Literal, get_args

from pactgraph.compaction import epochs, memo, paper
from pactgraph.compaction.cache import ANY_PREFIX, Cache
from pactgraph.compaction.cost import RequestSize, cost_of, size_of
from pactgraph.compaction.records import written
from pactgraph.compaction.transcript import ChatHistory, ChatTurn, Message, Text, read_texts, read_turns
from pactgraph.errors import InputError
from pactgraph.models.thinking import signed_size, without_signed

Mode = Literal["fold", "paper"]
KEEP = 2

_CALL_FRAME = 120
"""About the characters that frame a native call and its result, which a fold writes again too."""


@dataclass(frozen=True)
class Rewritten:
    """The changes to a transcript, by its messages' positions. Each API's adapter makes them in its own request."""

    before: RequestSize
    after: RequestSize
    """Each takes the history up to its last reply to have been the previous request."""
    turns: int
    folded: int = 0
    records: dict[int, Text] = field(default_factory=dict)
    unsigned: Sequence[int] = ()
    """The replies whose signed thinking must be left out."""
    marks: Sequence[int] = ()
    """The messages that should end with a mark for the cache, the most needed first."""
    messages: list[Message] = field(default_factory=list)
    """From `apply`: what to send. A message that did not change is the caller's own object."""


@dataclass(frozen=True)
class RewriteRule:
    mode: Mode = "fold"
    keep: int = KEEP
    keep_tools: Sequence[str] = ()
    cache: Cache = ANY_PREFIX
    binds_thinking: bool = True
    recall: bool = False

    def __post_init__(self) -> None:
        if self.mode not in get_args(Mode):
            raise InputError(f"Unknown mode {self.mode!r}. Choose fold or paper.")
        if isinstance(self.keep, bool) or not isinstance(self.keep, int) or self.keep < 1:
            raise InputError(f"keep must be a whole number of at least 1, not {self.keep!r}.")
        # Not any iterable: checking a generator would empty it, and the tools' results would be cut after all.
        tools = self.keep_tools
        if isinstance(tools, str) or not isinstance(tools, Collection) or not all(isinstance(t, str) for t in tools):
            raise InputError(f"keep_tools must be a list of tools' names, not {tools!r:.60}.")

    def apply(self, messages: Sequence[Message]) -> Rewritten:
        """For chat messages. Raises `NotUnderstood` for a history that is not a valid chat."""
        if self.mode == "paper":
            return self._paper(messages)
        rewritten = self.fold(ChatHistory(messages))
        sent = rewritten.messages
        sent += messages
        for position in rewritten.unsigned:
            sent[position] = without_signed(sent[position])
        for position, text in rewritten.records.items():
            sent[position] = written(sent[position], text)
        return rewritten

    def fold(self, transcript: ChatHistory) -> Rewritten:
        """Raises `NotUnderstood` too."""
        opening, turns = read_turns(transcript, self.keep_tools)
        texts, before = self._unchanged(opening, turns)
        if len(turns) <= self.keep:
            return Rewritten(before, before, len(turns))
        records, sizes = memo.records_of(opening, turns[: -self.keep], recall=self.recall)
        signed = [signed_size(transcript.messages[turn.start]) if self.binds_thinking else 0 for turn in turns]
        frames = [_CALL_FRAME * len(turn.texts[0].arguments) for turn in turns]
        whole = [size_of(turn.texts) + frame + more for turn, frame, more in zip(turns, frames, signed, strict=True)]
        folded = [size + frame for size, frame in zip(sizes, frames, strict=False)]
        made = epochs.schedule(size_of(opening), whole, folded, [*map(bool, signed)], self.keep, self.cache)
        if not made:
            return Rewritten(before, before, len(turns))

        def changes(so_far: Sequence[epochs.Epoch]) -> tuple[dict[int, Text], int]:
            chosen = {n for epoch in so_far for n in range(epoch.start, epoch.end)}
            pairs = (pair for n in chosen for pair in enumerate(records[n], turns[n].start))
            return {position: text for position, text in pairs if text}, len(chosen)

        latest, (changed, count) = made[-1], changes(made)
        is_new = latest.turns == len(turns)
        earlier = changes(made[:-1])[0] if is_new else changed
        read, previous = ([each.get(n, text) for n, text in enumerate(texts)] for each in (changed, earlier))
        # A new fold reads the cache up to its start. Its end is where the next one will most likely start.
        edges = [latest.start, latest.end] if is_new else [latest.end]
        return Rewritten(
            before,
            cost_of(read, previous[: turns[-1].start], self.cache),
            len(turns),
            count,
            changed,
            unsigned=[turn.start for turn, size in zip(turns[: latest.turns], signed, strict=False) if size],
            marks=[turns[edge].start - 1 for edge in edges if turns[edge].start],
        )

    def _unchanged(self, opening: Sequence[Text], turns: Sequence[ChatTurn]) -> tuple[list[Text], RequestSize]:
        texts = [*opening, *(text for turn in turns for text in turn.texts)]
        return texts, cost_of(texts, texts[: turns[-1].start if turns else 0], self.cache)

    def _paper(self, messages: Sequence[Message]) -> Rewritten:
        opening, turns = read_turns(ChatHistory(messages), self.keep_tools)
        # A last assistant message is not an earlier turn but the start of this reply.
        earlier = [turn for turn in turns if turn.start < len(messages) - 1]
        sent = list(messages)
        for turn in earlier:
            sent[turn.start] = paper.project(messages[turn.start], turn)
        sent = paper.ask_for_summary(sent)
        texts = read_texts(sent)
        after = cost_of(texts, texts[: -len(turns[-1].texts)] if turns else [], self.cache)
        return Rewritten(self._unchanged(opening, turns)[1], after, len(turns), len(earlier), messages=sent)
