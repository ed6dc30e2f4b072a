"""One next-step task: what the receiver sees, what only the sender sees, and the right choice."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from random import Random

from pactgraph.base.record import Record

FILE_ACTIONS = ("edit", "create", "delete", "read")

_DRAWS = 256
_CALLS_SHOWN = 5


class NextStep(Record):
    id: str
    instance: str
    kind: str
    position: int = 0
    """How many steps of its instance come before it."""
    view: str
    """What the receiver always sees."""
    question: str
    context: str
    """What only the sender sees, unless it is forwarded raw."""
    state: str = ""
    """The shared task state, which the receiver sees on a refresh."""
    candidates: tuple[str, ...]
    actions: tuple[str, ...]
    artifact: str
    action: str


@dataclass(frozen=True)
class Draft:
    """A step as a data set gives it: not yet shuffled, nor cut to size."""

    id: str
    instance: str
    view: str
    question: str
    context: str
    artifact: str
    action: str
    actions: Sequence[str]
    distractors: Sequence[str]
    """The most fitting first."""
    notes: Mapping[str, str] = field(default_factory=dict)
    """What the sender knows of each candidate. All have one or none has, or the note would mark the gold."""
    state: str = ""
    position: int = 0
    kind: str = ""

    def finished(self, dataset: str, candidates: int | None, context_chars: int | None) -> NextStep:
        chosen = list(dict.fromkeys([self.artifact, *self.distractors]))[:candidates]
        actions, shuffler = list(self.actions), Random(f"order {self.id}")
        shuffler.shuffle(chosen)
        shuffler.shuffle(actions)
        return NextStep(
            id=self.id,
            instance=self.instance,
            kind=self.kind or dataset,
            position=self.position,
            view=self.view,
            question=self.question,
            context=self._context(chosen, context_chars),
            state=cut(self.state[::-1], context_chars)[::-1],
            candidates=tuple(chosen),
            actions=tuple(actions),
            artifact=self.artifact,
            action=self.action,
        )

    def _context(self, chosen: Sequence[str], limit: int | None) -> str:
        """Each candidate's note gets the same room, and together at least half of it."""
        room = limit and max(limit // 2, limit - len(self.context) - 1)
        each = room and max(1, room // len(chosen) - 1)
        notes = "\n".join(cut(f"{name}: {one_line(self.notes[name])}", each) for name in chosen) if self.notes else ""
        text = cut(self.context, limit and max(1, limit - len(notes) - bool(notes)))
        return "\n".join(filter(None, (text, notes)))


tool_draft = partial(
    Draft, question="Which tool should we call next?", action="call", actions=("call", "describe", "skip")
)


def cut(text: str, limit: int | None) -> str:
    return text if limit is None or len(text) <= limit else text[: limit - 1].rstrip() + "…"


def one_line(text: str) -> str:
    return " ".join(text.split())


def drawn(pool: Sequence[str], key: str, allowed: Callable[[str], bool] = bool) -> list[str]:
    """Distractors from the gold of other steps. A name is drawn as often as it is gold, so rarity is no clue."""
    return list(filter(allowed, dict.fromkeys(Random(f"draw {key}").sample(pool, min(len(pool), _DRAWS)))))


def calls_so_far(names: Sequence[str]) -> str:
    shown = ["…"] * (len(names) > _CALLS_SHOWN) + list(names[-_CALLS_SHOWN:])
    return f"Tools called so far: {', '.join(shown) or 'none'}."


def interleaved(drafts: Iterable[Draft]) -> list[Draft]:
    """A step of each instance before a second of any, in an order that owes nothing to the file's.

    So the first N are a fair sample, whatever N is.
    """
    by_instance: dict[str, list[Draft]] = defaultdict(list)
    for draft in sorted(drafts, key=lambda draft: _lot("step", draft.id)):
        by_instance[draft.instance].append(draft)
    placed = [(n, _lot("instance", name), each) for name, own in by_instance.items() for n, each in enumerate(own)]
    return [draft for *_, draft in sorted(placed, key=lambda place: place[:2])]


def _lot(what: str, name: str) -> bytes:
    return hashlib.sha256(f"{what} {name}".encode()).digest()
