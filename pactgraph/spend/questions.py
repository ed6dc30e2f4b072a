"""Count each question once, although a file may hold its thread's earlier questions, or a run that saved itself."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pactgraph.archive.reading import SavedRuns
from pactgraph.archive.saving import saved_itself
from pactgraph.channel import Turn
from pactgraph.message import USER
from pactgraph.run import Run


@dataclass(frozen=True)
class Question:
    """One question of a saved run, with its turns."""

    path: Path
    run: Run
    turns: Sequence[Turn]
    is_last: bool

    @property
    def text(self) -> str:
        return next((turn.messages[0].text for turn in self.turns if turn.sender == USER and turn.messages), "")


class Threads:
    """Files that start with the same questions form a tree, with one node for each question.

    A question was asked as often as files end with it, or else as often as its follow-ups were.
    """

    def __init__(self) -> None:
        self._ending = Counter[int]()
        self._earlier: dict[int, tuple[Path, int]] = {}
        """For each node that a file goes on from: such a file, and the question's position in it."""
        self._parents: dict[int, tuple[int, int]] = {}
        """With each node's depth first."""

    def last_question(self, path: Path, run: Run) -> Question:
        questions, node = _split(run.channel.turns), 0
        for depth, turns in enumerate(questions):
            parent, node = node, hash((node, *map(_signature, turns)))
            if depth:
                self._parents[node] = depth, parent
            if depth < len(questions) - 1:
                self._earlier.setdefault(node, (path, depth))
        self._ending[node] += 1
        return Question(path, run, questions[-1], is_last=True)

    def without_a_file(self) -> Iterator[tuple[Path, Counter[int]]]:
        """The earlier questions that no file ends with: by a file that holds them, their positions and how often."""
        followed = Counter[int]()
        for node, (_, parent) in sorted(self._parents.items(), key=lambda pair: -pair[1][0]):
            followed[parent] += max(followed[node], self._ending[node])
        missing: dict[Path, Counter[int]] = {}
        for node, (path, position) in self._earlier.items():
            if (times := followed[node] - self._ending[node]) > 0:
                missing.setdefault(path, Counter())[position] = times
        return iter(missing.items())


def questions_in(saved: SavedRuns) -> Iterator[Question]:
    self_saved = Counter[int]()
    for question in _in_threads(saved):
        key = hash(tuple(map(_signature, question.turns)))
        if saved_itself(question.path):
            self_saved[key] += 1
        elif self_saved[key]:
            self_saved[key] -= 1
            continue
        yield question


def _in_threads(saved: SavedRuns) -> Iterator[Question]:
    threads = Threads()
    yield from (threads.last_question(path, run) for path, run in saved)
    for file, positions in threads.without_a_file():
        yield from (each for path, run in SavedRuns(file) for each in _earlier_questions(path, run, positions))


def _earlier_questions(path: Path, run: Run, positions: Counter[int]) -> Iterator[Question]:
    questions = _split(run.channel.turns)
    return (Question(path, run, questions[n], is_last=False) for n in positions.elements())


def _split(turns: Sequence[Turn]) -> list[Sequence[Turn]]:
    starts = [0, *(n for n, turn in enumerate(turns) if n and turn.sender == USER and turn.number)]
    return [turns[start:end] for start, end in zip(starts, [*starts[1:], len(turns)], strict=True)]


def _signature(turn: Turn) -> tuple[object, ...]:
    spent = ((charge.model, charge.usage.input_tokens, charge.usage.output_tokens) for charge in turn.charges)
    return (turn.place, *(message.text for message in turn.messages), *spent)
