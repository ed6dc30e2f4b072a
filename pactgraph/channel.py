"""The one state key that agents write, and its reducer. Nothing here does I/O."""

from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import Any, Literal

from pydantic import ConfigDict, Field, ValidationError, computed_field, field_validator

from pactgraph.base.record import Record
from pactgraph.decision import Decision
from pactgraph.document import Skipped
from pactgraph.ledger import Charge, Ledger
from pactgraph.message import USER, PactMessage
from pactgraph.task import TaskState, apply_updates

VERSION = 2
"""The format of a write, as checkpoints and saved runs store it. Version 2 only adds fields to version 1."""

History = Literal["all", "last", "round", "inbox"]
Stop = Literal["answered", "turn_limit", "budget", "not_found"]


class Fold(Record):
    """How an agent's prompt was cut down to fit its context. Its later prompts start from the same text."""

    kept: tuple[str, ...] = ()
    """The ids of the earlier turns that stay in it."""
    clip: int = 0
    """How many characters of each. The question stays whole."""
    snapshot: str = ""
    """The words that stand for the rest."""


class Failure(Record):
    """An agent's turn that ended in an error."""

    agent: str
    error: str


class Coverage(Record):
    """What an agent read of the documents in one turn, where it did not simply read all of its own."""

    held: int = 0
    """The characters of all the documents that the team's agents choose from."""
    read: dict[str, int] = Field(default_factory=dict)
    """The characters of each passage, by a key that holds none of its text."""
    left_out: int = 0
    """How many of the sentences that its readers quoted did not fit in its prompt."""
    steps: int = 0
    """How many times it has read on this question."""
    whole: bool = False
    """Whether the question is about all of the documents."""
    finished: bool = True
    """Whether it has read all that it will for this question."""
    asked: bool = True
    """Whether it was asked for the answer."""


class Turn(Record):
    """One write to the channel: a question, or what a node did in one step."""

    version: Literal[2] = 2
    number: int
    """One more than the last turn that the sender saw. It orders writes, and names the version that edits are on."""
    sender: str
    branch: int = 0
    """Tells apart the copies of a node that `Send` runs in one step."""
    messages: tuple[PactMessage, ...] = ()
    """One for each protocol that leaves the sender. The first is the one that the sender itself remembers."""
    charges: tuple[Charge, ...] = ()
    history: History | None = None
    """How the sender chose what to read, if it is an agent."""
    ask: str = ""
    """The words that ended the sender's prompt. Later prompts repeat them, so that they start with the same bytes."""
    answer: str | None = None
    """Its conclusion, where that is not the text of its first message."""
    addressed: bool = False
    """Whether its messages say different things to different readers, so that the sender remembers them all."""
    origin: str = ""
    """For a question, the id of the chat message that it came from."""
    counts: dict[str, Any] = Field(default_factory=dict)
    """The sender's calls on this thread so far, as LangChain's call-limit middleware counts them."""
    fold: Fold | None = None
    decisions: tuple[Decision, ...] = ()
    """How a selector used the sender's edges, and those inside it if it is a team."""
    spared: bool = False
    """Whether the sender was not called. Any message is then its raw context, and not its own words."""
    failures: tuple[Failure, ...] = ()
    """The sender's own, or those that it went on without if it is a team."""
    skipped: tuple[Skipped, ...] = ()
    """The files that could not be read: the team's for a question, and else those that the sender opened."""
    instructions: tuple[str, ...] = ()
    """For a question, a digest of each system message that its chat held."""
    coverage: Coverage | None = None

    @field_validator("version", mode="before")
    @classmethod
    def _migrate(cls, version: Any) -> Any:
        return VERSION if version == 1 else version

    @property
    def failed(self) -> bool:
        return any(failure.agent == self.sender for failure in self.failures)

    @property
    def id(self) -> str:
        return f"{self.number}:{self.sender}" + (f"#{self.branch}" if self.branch else "")

    @property
    def place(self) -> tuple[int, str, int]:
        return self.number, self.sender, self.branch

    @property
    def conclusion(self) -> str:
        """What the run answers if it ends on this turn. It never holds reasoning."""
        return self.answer if self.answer is not None else self.messages[0].text if self.messages else ""

    def as_write(self, exclude: Any = None) -> dict[str, Any]:
        """Small, versioned, plain JSON: checkpoints hold no pactgraph objects."""
        return {"version": VERSION, **self.model_dump(mode="json", exclude_defaults=True, exclude=exclude)}


@dataclass(frozen=True)
class TurnIndex:
    """What each turn needs to know of the earlier ones, kept up to date so that its cost does not grow with them."""

    size: int = 0
    questions: tuple[int, ...] = ()
    """Positions among the turns, as in `latest`."""
    folds: Mapping[str, Turn] = field(default_factory=dict)
    """Each sender's last turn with a fold."""
    spoken: frozenset[str] = frozenset()
    """Who has taken a turn. This and the rest start afresh with each question."""
    spent: int = 0
    paid: float = 0
    """What those tokens cost."""
    latest: Mapping[tuple[str, str], tuple[int, ...]] = field(default_factory=dict)
    """By sender and reader, the last turns that the reader may see. There are several if they were parallel."""

    def of(self, turns: Sequence[Turn]) -> "TurnIndex":
        """The index of `turns`, which start with those that this one covers."""
        questions, folds, spoken = list(self.questions), dict(self.folds), set(self.spoken)
        spent, paid, latest = self.spent, self.paid, dict(self.latest)
        for n in range(self.size, len(turns)):
            turn = turns[n]
            if turn.sender == USER:
                questions.append(n)
                spoken, spent, paid, latest = set(), 0, 0, {}
                continue
            if turn.fold:
                folds[turn.sender] = turn
            spoken.add(turn.sender)
            spent += sum(charge.usage.total_tokens for charge in turn.charges)
            paid += sum(charge.usage.bill.priced for charge in turn.charges if charge.usage.bill)
            own = () if turn.spared else (turn.sender,)
            for reader in {reader for message in turn.messages for reader in (*own, *message.to)}:
                before = latest.get((turn.sender, reader), ())
                latest[turn.sender, reader] = (
                    (*before, n) if before and turns[before[0]].number == turn.number else (n,)
                )
        return TurnIndex(len(turns), tuple(questions), folds, frozenset(spoken), spent, paid, latest)


class Channel(Record):
    """Everything that a team has said, agreed and spent. A run's output has it under `channel`.

    Example:
        >>> from pactgraph import Agent, ScriptedModel, pipeline
        >>> team = pipeline([Agent("a"), Agent("b")], model=ScriptedModel("Final Answer: 391"), protocol="conclusion")
        >>> channel = team.invoke({"question": "What is 17 * 23?"})["channel"]
        >>> [message.sender for message in channel.messages], channel.answers["b"]
        (['a', 'b'], '391')
    """

    model_config = ConfigDict(extra="ignore")

    version: int = VERSION
    turns: tuple[Turn, ...] = ()
    task: TaskState = TaskState()
    unreadable: tuple[str, ...] = Field(default=(), repr=False)
    """Writes that were not turns. The reducer cannot raise, so it keeps them here and the next node reports them."""

    @computed_field  # type: ignore[prop-decorator]
    @cached_property
    def messages(self) -> tuple[PactMessage, ...]:
        """The messages in order. A follow-up question is among them, from `user`; the opening one is not."""
        return tuple(message for turn in self.turns if turn.number for message in turn.messages)

    @computed_field  # type: ignore[prop-decorator]
    @cached_property
    def ledger(self) -> Ledger:
        return Ledger.of(charge for turn in self.turns for charge in turn.charges)

    @property
    def decisions(self) -> tuple[Decision, ...]:
        """What the selector chose, in order."""
        return tuple(decision for turn in self.turns for decision in turn.decisions)

    @property
    def next_turn(self) -> int:
        return self.turns[-1].number + 1 if self.turns else 0

    @cached_property
    def _index(self) -> TurnIndex:
        return TurnIndex().of(self.turns)

    @property
    def _asked_at(self) -> int:
        return self._index.questions[-1] if self._index.questions else -1

    @property
    def asked(self) -> Turn:
        """The turn of the latest question. Every run starts with one."""
        return self.turns[self._asked_at]

    @property
    def question(self) -> str:
        """The latest question."""
        return self.turns[self._asked_at].messages[0].text if self._asked_at >= 0 else ""

    @property
    def current(self) -> tuple[Turn, ...]:
        """The turns since the latest question."""
        return self.turns[self._asked_at + 1 :]

    @property
    def speakers(self) -> frozenset[str]:
        """Who has taken a turn on the latest question."""
        return self._index.spoken

    @property
    def conclusions(self) -> tuple[PactMessage, ...]:
        """One message for each turn on the latest question. Its `answer` is the turn's final answer, or its result."""
        spoken = (turn for turn in self.current if turn.messages and not turn.spared)
        return tuple(turn.messages[0].model_copy(update={"answer": turn.conclusion}) for turn in spoken)

    @property
    def skipped(self) -> tuple[Skipped, ...]:
        """The files that the latest question went without, wholly or in part, each with its `file` and `cause`."""
        return tuple(dict.fromkeys(each for turn in self.turns[max(self._asked_at, 0) :] for each in turn.skipped))

    @property
    def answers(self) -> dict[str, str]:
        """What each agent last concluded on the latest question, by name."""
        return {turn.sender: turn.conclusion for turn in self.current if turn.conclusion and not turn.spared}

    @property
    def failures(self) -> tuple[Failure, ...]:
        """The turns on the latest question that ended in an error, each with its `agent` and `error`."""
        return tuple(failure for turn in self.current for failure in turn.failures)

    @property
    def unread(self) -> float | None:
        """The share of the documents that nobody read for the latest question. None if no agent chose what to read."""
        covered = [turn.coverage for turn in self.current if turn.coverage and turn.coverage.held]
        read = {key: size for each in covered for key, size in each.read.items()}
        return max(0.0, 1 - sum(read.values()) / max(each.held for each in covered)) if covered else None

    @property
    def turns_taken(self) -> int:
        """How many turns the latest question has had. Those taken in parallel count as one."""
        return self.turns[-1].number - self.turns[self._asked_at].number if self._asked_at >= 0 else self.next_turn


def how_much_was_read(channel: Channel) -> str:
    """In words for a person. Empty if no agent chose what to read."""
    if (unread := channel.unread) is None:
        return ""
    # A percentage that rounds neither a little to none nor most to all.
    share = "Under 1%" if unread < 0.01 else "Over 99%" if 0.99 < unread < 1 else f"{unread:.0%}"
    left_out = sum(turn.coverage.left_out for turn in channel.current if turn.coverage)
    dropped = f" Of the sentences that the readers quoted, {left_out:,} did not fit in the prompt." if left_out else ""
    whole = f"All of the documents were read{', apart from what was skipped' * bool(channel.skipped)}."
    return (f"{share} of the documents was left unread." if unread else whole) + dropped


def reduce_channel(state: Channel | Mapping[str, Any] | None, writes: Sequence[Any]) -> Channel:
    """Merge writes into the channel.

    The result depends only on the set of writes: not on their order, their batching, or how often each arrives.
    It is pure, and never raises.
    """
    channel = as_channel(state)
    turns, unreadable = list(channel.turns), set(channel.unreadable)
    added: list[Turn] = []
    for write in writes:
        try:
            turn = Turn.model_validate(write)
        except ValidationError:
            unreadable.add(repr(write)[:200])
            continue
        if _insert(turns, turn):
            added.append(turn)
    if not added and len(unreadable) == len(channel.unreadable):
        return channel
    if all(turn.number >= channel.next_turn for turn in added):
        task, index = _with_updates(channel.task, turns[len(channel.turns) :]), channel._index
    else:
        task, index = _with_updates(TaskState(), turns), TurnIndex()
    merged = Channel.model_construct(
        version=VERSION, turns=tuple(turns), task=task, unreadable=tuple(sorted(unreadable))
    )
    vars(merged)["_index"] = index.of(turns)
    return merged


def as_channel(value: Channel | Mapping[str, Any] | None) -> Channel:
    """A snapshot bypasses the reducer, and some serializers give it back as a dict."""
    if isinstance(value, Channel):
        return value
    return reduce_channel(Channel(), value.get("turns", ())) if value else Channel()


def _insert(turns: list[Turn], turn: Turn) -> bool:
    at = bisect_left(turns, turn.place, key=lambda other: other.place)
    # Two different writes that claim one place are both kept, in an order that does not depend on arrival.
    while at < len(turns) and turns[at].place == turn.place:
        old, new = turns[at].model_dump_json(), turn.model_dump_json()
        if old == new:
            return False
        if old > new:
            break
        at += 1
    turns.insert(at, turn)
    return True


def _with_updates(task: TaskState, turns: Iterable[Turn]) -> TaskState:
    for _, parallel in groupby(turns, key=lambda turn: turn.number):
        updates = [(t.id, t.sender, update) for t in parallel if t.messages and (update := t.messages[0].update)]
        if updates:
            task = apply_updates(task, updates)
    return task
