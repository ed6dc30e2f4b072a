"""The rewrite: a pure function from one request's messages to the messages to send."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from pactgraph.compaction import epochs, memo, paper
from pactgraph.compaction.cost import RequestSize, cost_of, size_of
from pactgraph.compaction.records import written
from pactgraph.compaction.transcript import ChatTurn, Message, Text, read_texts, read_turns
from pactgraph.errors import InputError

Mode = Literal["fold", "paper"]
KEEP = 2


@dataclass(frozen=True)
class Rewritten:
    messages: list[Message]
    """What to send. A message that did not change is the caller's own object."""
    before: RequestSize
    after: RequestSize
    """Each takes the history up to its last reply to have been the previous request."""
    turns: int
    folded: int


@dataclass(frozen=True)
class RewriteRule:
    mode: Mode = "fold"
    keep: int = KEEP
    keep_tools: Sequence[str] = ()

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
        """Raises `NotUnderstood` for a history that is not a valid chat."""
        opening, turns = read_turns(messages, self.keep_tools)
        texts = [*opening, *(text for turn in turns for text in turn.texts)]
        before = cost_of(texts, texts[: turns[-1].start if turns else 0])
        if self.mode == "paper":
            sent, after, folded = _paper(messages, turns)
        elif len(turns) > self.keep:
            sent, after, folded = _fold(messages, texts, turns, self.keep)
        else:
            sent, after, folded = list(messages), before, 0
        return Rewritten(sent, before, after, len(turns), folded)


def _paper(messages: Sequence[Message], turns: Sequence[ChatTurn]) -> tuple[list[Message], RequestSize, int]:
    # A last assistant message is not an earlier turn but the start of this reply.
    earlier = [turn for turn in turns if turn.start < len(messages) - 1]
    sent = list(messages)
    for turn in earlier:
        sent[turn.start] = paper.project(messages[turn.start], turn)
    sent = paper.ask_for_summary(sent)
    texts = read_texts(sent)
    return sent, cost_of(texts, texts[: -len(turns[-1].texts)] if turns else []), len(earlier)


def _fold(
    messages: Sequence[Message], texts: Sequence[Text], turns: Sequence[ChatTurn], keep: int
) -> tuple[list[Message], RequestSize, int]:
    opening = texts[: turns[0].start]
    records, sizes = memo.records_of(opening, turns[:-keep])
    *_, earlier, edge = epochs.boundaries(size_of(opening), [size_of(turn.texts) for turn in turns], sizes, keep)
    sent, read = list(messages), list(texts)
    for turn, record in zip(turns[:edge], records, strict=False):
        for position, text in enumerate(record, turn.start):
            if text:
                sent[position], read[position] = written(messages[position], text), text
    previous = [*read[: turns[earlier].start], *texts[turns[earlier].start : turns[-1].start]]
    return sent, cost_of(read, previous), edge
