"""Ask an agent that chooses what to read, and ask it again each time that it has read on."""

from collections.abc import Callable
from dataclasses import replace

from pactgraph.agent import Agent
from pactgraph.base.effects import Effects
from pactgraph.channel import Coverage
from pactgraph.document import Document
from pactgraph.errors import ContextError
from pactgraph.ledger import Charge
from pactgraph.protocols import search_line
from pactgraph.protocols.labels import defuse_value
from pactgraph.protocols.numbered import ONLY_NUMBERS, Numbered, in_order
from pactgraph.protocols.reply import Reply
from pactgraph.protocols.reply_format import ReplyFormat
from pactgraph.protocols.settling import Standard
from pactgraph.turns.budget import BudgetSpent
from pactgraph.turns.context import TurnContext
from pactgraph.turns.lookup import Lookup, ReadingSpec
from pactgraph.turns.loop import AgentLoop
from pactgraph.turns.window import Window

_REPEATED_CHARS = 500
"""A longer question would cost too much to say twice. Said only at the end, it leads a model to make up more."""

_LEFT_OUT = (
    "{:,} more passages that bear on it did not fit here. Say so if that makes a count, total or list too small."
)

Ask = Callable[[ReplyFormat], Effects[tuple[Reply, ReplyFormat]]]


class Inquiry:
    """One turn of an agent whose answer must meet a `Standard`. With a reading budget, it also has a `Lookup`."""

    def __init__(self, agent: Agent, reading: ReadingSpec | None, must_cite: bool, context: TurnContext) -> None:
        self.standard = Standard(must_cite)
        self._agent, self._context = agent, context
        self._lookup = Lookup(reading, context) if reading else None

    @property
    def documents(self) -> tuple[Document, ...]:
        return self._lookup.documents if self._lookup else self._agent.documents + self._context.assignment[1]

    @property
    def charges(self) -> tuple[Charge, ...]:
        """What its readers cost."""
        return self._lookup.charges if self._lookup else ()

    @property
    def coverage(self) -> Coverage:
        coverage = self._lookup.coverage if self._lookup else Coverage()
        return coverage.model_copy(update={"asked": self._context.answering != "no"})

    def begin(self, read_again: Callable[[], tuple[Window, ReplyFormat]]) -> Effects[None]:
        """Choose the first passages. `read_again` lays out the prompt with whatever `documents` then holds."""
        self._read_again = read_again
        if self._lookup:
            yield from self._lookup.begin()

    def ask(self, reply_format: ReplyFormat) -> str:
        """The last words of the prompt, with how to say that the answer is not there."""
        view, numbered = reply_format.view, isinstance(reply_format.protocol, Numbered)
        lookup, asks = self._lookup, [reply_format.ask()]
        if view.answering == "no" and self._context.graph.revisits:
            asks = [ONLY_NUMBERS] if numbered and view.documents and not view.has_tools else asks
        elif view.answering == "no":
            asks += [search_line.ASK_FOR_SEARCH] if lookup and not lookup.finished else []
        elif not (numbered and view.documents):
            asks.append(search_line.ASK_FOR_UNKNOWN)
        asks += [_LEFT_OUT.format(lookup.left_out)] if lookup and lookup.left_out and view.answering != "no" else []
        ask = " ".join(asks) + (f"\n{search_line.ASK_FOR_ALL}" if lookup and lookup.may_need_all else "")
        # A model heeds best what a question asks of the answer when that is the last thing it reads.
        again = lookup and view.answering != "no" and len(view.question) <= _REPEATED_CHARS
        return f"{ask}\n\nQuestion: {defuse_value(' '.join(view.question.split()))}" if again else ask

    def pursue(self, loop: AgentLoop, reply_format: ReplyFormat, ask: Ask) -> Effects[tuple[Reply, ReplyFormat]]:
        """The last reply, and the format that it was written to. Only the first, from `ask`, may call tools."""
        self._loop, self._format = loop, reply_format
        reply, self._format = yield from self._fitting(ask)
        while self._lookup and not self._context.run.answer.sent:
            written_to = self._format
            wanted = self.standard.missing(written_to, reply)
            if wanted and search_line.takes_the_offer(reply.text) and self._lookup.may_need_all:
                wanted = "all"
            if wanted is None or not (yield from self._lookup.further(wanted)):
                break
            self._show_passages()
            try:
                reply, _ = yield from self._fitting(self._again)
            except BudgetSpent:
                return reply, written_to
        return reply, self._format

    def _again(self, reply_format: ReplyFormat) -> Effects[tuple[Reply, ReplyFormat]]:
        return (yield from self._loop.follow_up(reply_format, "")), reply_format

    def _fitting(self, ask: Ask) -> Effects[tuple[Reply, ReplyFormat]]:
        while True:
            try:
                reply, written_to = yield from ask(self._format)
                if self._lookup:
                    self._lookup.replied()
                return in_order(reply) if isinstance(written_to.protocol, Numbered) else reply, written_to
            except ContextError:
                if not (self._lookup and not self._loop.tools.exchange and (yield from self._lookup.shrink())):
                    raise
                self._show_passages()

    def _show_passages(self) -> None:
        window, fresh = self._read_again()
        self._format = replace(fresh, view=replace(fresh.view, tool_results=self._format.view.tool_results))
        self._loop.window = replace(
            self._loop.window, documents=window.documents, renumbered=window.renumbered, ask=window.ask
        )
