"""What an agent reads of its documents in one turn: the best passages first, and more while it lacks the answer.

step 1    the best matches, within its reading budget
steps 2-3 what is best of the rest, within twice and then four times the budget
step 4    readers go through the next 64,000 tokens, and it reads what they quote

A question about the whole is not ranked. The agent reads everything, or has readers do so if that does not fit.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from pactgraph.agent import Agent
from pactgraph.base import effects
from pactgraph.base.effects import Effects
from pactgraph.base.text import estimate_tokens
from pactgraph.channel import Coverage
from pactgraph.document import Document, as_documents
from pactgraph.errors import InputError
from pactgraph.ledger import Charge
from pactgraph.protocols import history
from pactgraph.protocols.search_line import wants_all
from pactgraph.reading import scope
from pactgraph.reading.library import Library, Query, library_of
from pactgraph.turns.client import ModelClient
from pactgraph.turns.context import TurnContext
from pactgraph.turns.readers import Readers

STEPS = 4
SEARCHED_TOKENS = 64_000
MAX_WHOLE_TOKENS = 2_000_000
"""The most that a question about the whole reads, unless the team has a budget."""

_ROOM_IF_UNKNOWN = 24_000
_NOT_WORTH_A_CALL = 100
"""So few tokens are read now, as another call for them would cost more in instructions."""


@dataclass(frozen=True)
class ReadingSpec:
    """An agent with a reading budget, as one graph runs it."""

    agent: Agent
    client: ModelClient
    readers: ModelClient
    kept: list[Library] = field(default_factory=list)
    """The library of its own documents, which then lives as long as the graph."""


class Lookup:
    """It changes as the turn goes, as the `AgentLoop` does."""

    def __init__(self, spec: ReadingSpec, context: TurnContext) -> None:
        self._spec, self._context = spec, context
        channel = context.channel
        selected = history.select_now(channel, context.name, context.node.history)
        self._query = Query.of(f"{channel.question}\n{context.assignment[0]}".strip(), [m for _, m in selected])
        self._earlier = [(turn.sender, turn.coverage) for turn in channel.current if turn.coverage]
        self._shown: list[int] = []
        """In the order in which they were added."""
        self._retrieved: list[Document] = []
        self._quoted: list[Document] = []
        self._read: dict[str, int] = {}
        """The size of each passage that its model or its readers have replied to, by key."""
        self._steps = self._left_out = 0
        self._whole: Sequence[int] | None = None
        self._wants_all = False
        self._readers = Readers(spec.readers, context)

    @property
    def documents(self) -> tuple[Document, ...]:
        return (*self._retrieved, *self._library.documents(self._shown), *self._quoted)

    @property
    def charges(self) -> tuple[Charge, ...]:
        return self._readers.charges

    @property
    def finished(self) -> bool:
        """Whether it has read all that it will for this question."""
        unread = self._spec.agent.retriever or len(self._seen()) < len(self._library.passages)
        return not unread or self._whole is not None or self._steps >= STEPS

    @property
    def may_need_all(self) -> bool:
        has_more = self._steps == 1 and not self.finished and bool(self._library.passages)
        return has_more and scope.may_be_whole(self._library, self._query, self._budget)

    @property
    def left_out(self) -> int:
        """How many quotations did not fit, here or in a teammate's last turn."""
        by_agent = {name: each.left_out for name, each in self._earlier}
        return sum({**by_agent, self._context.name: self._left_out}.values())

    @property
    def coverage(self) -> Coverage:
        context = self._context
        others = (each for name, own in context.graph.chosen_from.items() for each in own + context.dealt.get(name, ()))
        held = sum(len(document.text) for document in {*others, *context.assignment[1]})
        whole = self._wants_all or self._whole is not None
        return Coverage(
            held=held, read=self._read, left_out=self._left_out, steps=self._steps, whole=whole, finished=self.finished
        )

    def begin(self) -> Effects[None]:
        spec, context = self._spec, self._context
        given = context.assignment[1]
        self._library = library = yield from effects.in_thread(lambda: library_of(spec.agent.documents + given))
        kept = context.run.libraries if given else spec.kept
        if library not in kept:
            kept.append(library)
        self._room = (yield from effects.in_thread(lambda: spec.client.context or 2 * _ROOM_IF_UNKNOWN)) // 2
        budget = spec.agent.reading_budget
        self._budget = min(self._room, budget if isinstance(budget, int) else library.usual_budget())
        about_all = scope.whole(library, self._query, self._budget)
        shared = budget == "auto" and context.graph.revisits and len(context.graph.holders) > 1
        if shared and not scope.counts(library, self._query):
            # The evidence is spread over the team, so each reads less of it at first.
            self._budget //= 2
        self._read_before = set[int]()
        if context.graph.revisits:
            self._read_before = library.positions({key for _, each in self._earlier for key in each.read})
            self._steps = max((each.steps for name, each in self._earlier if name == context.name), default=0)
        self._wants_all = any(each.whole for _, each in self._earlier)
        yield from self._retrieve(self._budget)
        if library.passages and (about_all is not None or self._wants_all):
            yield from self._read_whole(about_all or range(len(library.passages)))
            return
        self._add(library.best(self._query, self._budget) or library.next_best(self._query, self._budget, ()))
        if self._steps:
            yield from self._step()
        else:
            self._steps = 1

    def replied(self) -> None:
        """Only now is what it was shown read: the team's budget may run out before the call."""
        self._read |= self._library.extent(self._shown)

    def further(self, wanted: str) -> Effects[bool]:
        """Read on, for what the agent says is missing. False if that brought nothing new."""
        context = self._context
        self._wants_all |= wants_all(wanted)
        # One who may answer waits, so that its teammates read all of theirs too.
        waits = context.graph.revisits and context.answering == "may"
        if self._wants_all and not (waits or self.finished) and self._library.passages:
            yield from self._read_whole(range(len(self._library.passages)))
            return True
        if context.graph.revisits and context.answering != "must":
            return False
        self._query = replace(self._query, heard=f"{self._query.wanted} {self._query.heard}", wanted=wanted)
        return (yield from self._step())

    def shrink(self) -> Effects[bool]:
        """The prompt overflowed, so show half as much. False if there is no less to show."""
        size = sum(estimate_tokens(document.text) for document in self.documents)
        if len(self._shown) + len(self._retrieved) + len(self._quoted) <= 1:
            return False
        self._room = size // 2
        self._budget = min(self._budget, self._room)
        del self._retrieved[max(1, len(self._retrieved) // 2) :]
        if self._whole is not None and self._shown:
            yield from self._read_whole(self._whole)
        else:
            self._shown = self._library.fitting(self._shown, self._room - self._room // 2 * bool(self._quoted))
            yield from self._condense()
        return sum(estimate_tokens(document.text) for document in self.documents) < size

    def _step(self) -> Effects[bool]:
        library, before = self._library, self.documents
        while not self.finished and self.documents == before:
            step, self._steps = self._steps, self._steps + 1
            if step < STEPS - 1:
                tokens = min(self._budget * 2**step, self._room - sum(library.sizes[n] for n in self._shown))
                if tokens > 0:
                    yield from self._retrieve(tokens)
                    self._add(library.next_best(self._query, tokens, self._seen()))
            elif passages := library.next_best(self._query, SEARCHED_TOKENS, self._seen()):
                yield from self._have_read(passages)
        return self.documents != before

    def _add(self, passages: Sequence[int]) -> None:
        library = self._library
        self._shown += passages
        seen = self._seen()
        if library.tokens - sum(library.sizes[n] for n in seen) <= min(_NOT_WORTH_A_CALL, self._budget // 5):
            self._shown += [n for n in range(len(library.passages)) if n not in seen]

    def _retrieve(self, tokens: int) -> Effects[None]:
        if not (retriever := self._spec.agent.retriever):
            return
        found = as_documents((yield from effects.invoke(retriever, self._query.text, self._context.config)))
        library = Library([document for document in found if document not in self._retrieved])
        # In the retriever's order, unless its first is too long to read whole.
        fits = not library.passages or estimate_tokens(library.passages[0].document.text) <= tokens
        chosen = (
            library.fitting(range(len(library.passages)), tokens)
            if fits
            else library.next_best(self._query, tokens, ())
        )
        self._retrieved += [each for each in library.documents(chosen) if each not in self._retrieved]

    def _read_whole(self, passages: Sequence[int]) -> Effects[None]:
        tokens, agent = sum(self._library.sizes[n] for n in passages), self._spec.agent
        if tokens > MAX_WHOLE_TOKENS and not self._context.run.budget.limits:
            raise InputError(
                f"The question is about all of {agent.name}'s documents, which are about {tokens:,} tokens. Reading "
                f"more than {MAX_WHOLE_TOKENS:,} needs a budget: give --budget (budget=), or name the documents."
            )
        self._whole, self._shown = passages, []
        if tokens <= (min(self._room, 4 * self._budget) if agent.reader_model else self._room):
            self._shown = list(passages)
        else:
            yield from self._have_read(passages)

    def _have_read(self, passages: Sequence[int]) -> Effects[None]:
        read, self._quoted = yield from self._readers.read(self._library, passages, self._query.text)
        self._read |= read
        yield from self._condense()

    def _condense(self) -> Effects[None]:
        """While the quotations are too long for the prompt, readers choose among them."""
        room = max(self._room // 2, self._room - sum(self._library.sizes[n] for n in self._shown))
        while (quoted := Library(self._quoted)).tokens > room and len(quoted.passages) > 1:
            _, fewer = yield from self._readers.read(quoted, range(len(quoted.passages)), self._query.text)
            if not fewer or len(fewer) > 0.8 * len(self._quoted):
                kept = quoted.documents(quoted.next_best(self._query, room, ()))
                self._left_out, self._quoted = self._left_out + len(self._quoted) - len(kept), list(kept)
                return
            self._quoted = fewer

    def _seen(self) -> set[int]:
        return {*self._read_before, *self._shown, *self._library.positions(self._read)}
