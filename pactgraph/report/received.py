"""What was in each turn's prompt, told in a space that does not grow with the length of the run."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from pactgraph.channel import History, Turn
from pactgraph.message import USER
from pactgraph.protocols import history

Place = tuple[int, int]
"""A message: the index of its turn, and its index in that turn."""

_LISTED = 8
"""Up to this many messages are named one by one. A longer, growing prompt is told as what it added."""


@dataclass(frozen=True)
class Received:
    messages: Sequence[Place] = ()
    """Teammates' and the reader's own messages, other than those `carried`."""
    carried: int = 0
    """How many more messages it already had in an earlier turn."""
    since: int | None = None
    """The index of that turn."""
    questions: int = 0
    question: int | None = None
    """The index of the latest question's turn."""
    exact: bool = True
    """False where the run does not say how the prompt was chosen, and only first readings are known."""
    folded: bool = False
    """Whether a snapshot of the task stood for older messages and questions."""


def receipts(turns: Sequence[Turn]) -> Iterator[Received]:
    """One for each turn, in order."""
    numbers = [turn.number for turn in turns]
    index = {id(turn): n for n, turn in enumerate(turns)}
    questions = [n for n, turn in enumerate(turns) if turn.sender == USER and turn.messages]
    by_id = {m.id: (n, k) for n, turn in enumerate(turns) for k, m in enumerate(turn.messages) if m.id}
    last: dict[tuple[str, History], tuple[int, int, Received]] = {}
    folds: dict[str, tuple[int, set[str]]] = {}

    def select(start: int, end: int, reader: str, rule: History) -> list[Place]:
        folded_at, kept = folds.get(reader, (0, set()))
        # The questions are counted apart, and one that has lost its text in a damaged file cannot be selected.
        span = [turn for turn in turns[start:end] if turn.sender != USER]
        return [
            (index[id(turn)], k)
            for turn, read in history.select(span, reader, rule)
            if turn.number >= folded_at or turn.id in kept
            for k, message in enumerate(turn.messages)
            if message is read or (turn.addressed and turn.sender == reader)
        ]

    for n, turn in enumerate(turns):
        if turn.history is None:
            first = (each for charge in turn.charges for read in charge.reads for each in read.first)
            yield Received(sorted({by_id[each] for each in first if each in by_id}), exact=False)
            continue
        end, key = bisect_left(numbers, turn.number), (turn.sender, turn.history)
        since, start, before = last.get(key, (0, -1, Received()))
        if turn.fold:
            folds[turn.sender] = turn.number, set(turn.fold.kept)
            start, before = -1, Received()
        if start == end:
            yield before
            continue
        asked = bisect_left(questions, end)
        question = questions[asked - 1] if asked else None
        had = before.carried + len(before.messages)
        if turn.history not in history.GROWING:
            current = 0 if question is None else question + 1
            now = Received(select(current, end, *key), questions=asked, question=question)
        else:
            added = select(max(start, 0), end, *key)
            if had and had + len(added) > _LISTED:
                now = Received(added, had, since, asked, question)
            else:
                now = Received([*before.messages, *added], questions=asked, question=question)
        now = replace(now, folded=turn.sender in folds)
        last[key] = n, end, now
        yield now


def stretches(places: Sequence[Place]) -> list[Sequence[Place]]:
    """Group the messages of consecutive turns."""
    starts = [n for n in range(len(places)) if not n or places[n][0] != places[n - 1][0] + 1]
    return [places[start:end] for start, end in zip(starts, [*starts[1:], len(places)], strict=False)]
