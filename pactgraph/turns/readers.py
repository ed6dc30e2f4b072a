"""Readers work through more text than a prompt holds, in parallel, and hand on only the sentences that they quote."""

import logging
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

from langchain_core.messages import HumanMessage
from pydantic import Field

from pactgraph._langgraph.tasks import stored_tasks
from pactgraph.base import effects
from pactgraph.base.effects import Effects
from pactgraph.base.record import Record
from pactgraph.document import Document
from pactgraph.ledger import QUESTION, Charge, Usage
from pactgraph.message import Citation
from pactgraph.models.overflow import as_overflow
from pactgraph.protocols.base import TurnView
from pactgraph.protocols.labels import defuse_value
from pactgraph.protocols.numbered import ONLY_NUMBERS, Numbered, Numbering, as_source
from pactgraph.reading.library import Library
from pactgraph.turns.budget import BudgetSpent
from pactgraph.turns.client import ModelClient, Request
from pactgraph.turns.context import TurnContext
from pactgraph.turns.meter import by_source
from pactgraph.turns.prompt import document_keys, render_document

CHUNK_TOKENS = 4000
AT_ONCE = 8

_ASK = f'This is one part of a larger text. {ONLY_NUMBERS}\nIf none could, write "State: none".'
_SECONDS_BETWEEN_NOTES = 5
_log = logging.getLogger("pactgraph")


class Finding(Record):
    """What came of one chunk. Checkpoints hold it until the turn is over."""

    version: int = 1
    read: dict[str, int] = Field(default_factory=dict)
    """The size of each passage that was read, by its key."""
    quoted: tuple[Citation, ...] = ()
    usage: Usage = Usage()
    sources: dict[str, int] = Field(default_factory=dict)

    def __add__(self, other: "Finding") -> "Finding":
        return Finding(
            read=self.read | other.read,
            quoted=self.quoted + other.quoted,
            usage=self.usage + other.usage,
            sources=Counter(self.sources) + Counter(other.sources),
        )


class Readers:
    """One turn's readers. They are on the ledger as `NAME/readers`."""

    def __init__(self, client: ModelClient, context: TurnContext) -> None:
        self._client, self._context = client, context
        self._batches = count()
        self._paid: list[tuple[Finding, bool]] = []
        """Each with whether it was paid for before a crash."""

    @property
    def charges(self) -> tuple[Charge, ...]:
        return tuple(charge for charge in map(self._charge, (True, False)) if charge.usage.calls)

    def _charge(self, replayed: bool) -> Charge:
        usage, sources = Usage(), Counter[str]()
        for finding in (finding for finding, earlier in self._paid if earlier == replayed):
            usage += finding.usage
            sources.update(finding.sources)
        return Charge(
            agent=f"{self._context.name}/readers",
            model=self._client.name,
            usage=usage,
            private_tokens=usage.input_tokens,
            sources=sources,
            replayed=replayed,
        )

    def read(
        self, library: Library, passages: Sequence[int], question: str
    ) -> Effects[tuple[dict[str, int], list[Document]]]:
        """The passages that were read, and the sentences that bear on the question, in the documents' order."""
        size = min(CHUNK_TOKENS, (yield from effects.in_thread(lambda: self._client.context or 2 * CHUNK_TOKENS)) // 2)
        chunks, context, paid_before = list(_chunks(library, sorted(passages), size)), self._context, len(self._paid)
        done, noted, read_now = count(1), time.monotonic(), set[int]()
        _log.info("%s has readers go through %d chunks.", context.name, len(chunks))

        def task(n: int) -> Effects[Any]:
            nonlocal noted
            read_now.add(n)
            found = yield from self._chunk(library, chunks[n] if n < len(chunks) else [], question)
            context.emit(type="reading", done=(finished := next(done)), chunks=len(chunks))
            if time.monotonic() - noted >= _SECONDS_BETWEEN_NOTES:
                noted = time.monotonic()
                _log.info("%s's readers have read %d of %d chunks.", context.name, finished, len(chunks))
            return found.model_dump(mode="json")

        at_once = context.config.get("max_concurrency") or AT_ONCE
        stored = yield from stored_tasks(next(self._batches), len(chunks), task, context.config, at_once)
        findings = [Finding.model_validate(each) for each in stored]
        # With the calls that were made before a crash.
        self._paid[paid_before:] = [(finding, n not in read_now) for n, finding in enumerate(findings)]
        read = {key: size for finding in findings for key, size in finding.read.items()}
        return read, [as_source(citation) for finding in findings for citation in finding.quoted]

    def _chunk(self, library: Library, passages: Sequence[int], question: str) -> Effects[Finding]:
        if not passages:
            return Finding()
        view = TurnView("readers", question, documents=library.documents(passages))
        shown = [*map(render_document, Numbering(view.documents).documents), f"Question: {defuse_value(question)}"]
        request = Request([HumanMessage("\n\n".join([*shown, _ASK]))], thinking=False)
        try:
            generation = yield from self._client.call(request, replace(self._context.caller, last=False))
        except BudgetSpent:
            return Finding()
        except Exception as error:
            if len(passages) == 1 or not as_overflow(error):
                raise
            first = yield from self._chunk(library, passages[: len(passages) // 2], question)
            return first + (yield from self._chunk(library, passages[len(passages) // 2 :], question))
        reply, usage = generation.reply, generation.usage
        private = zip([*document_keys(self._context.name, view.documents), QUESTION], shown, strict=True)
        sources = by_source(private, usage.input_tokens, usage.input_tokens / generation.chars)
        # A reader that wrote nothing, or was cut off, may have missed anything.
        read = library.extent(passages) if reply.text and not reply.cut_off else {}
        finding = Finding(read=read, quoted=Numbered().project(reply, view).citations, usage=usage, sources=sources)
        self._paid.append((finding, False))
        return finding


def _chunks(library: Library, passages: Sequence[int], tokens: int) -> Iterator[list[int]]:
    start = 0
    while start < len(passages):
        chunk = library.fitting((passages[n] for n in range(start, len(passages))), tokens)
        start += len(chunk)
        yield chunk
