"""PACT by number: the sender names its sentences, and pactgraph writes the State. Nothing can be misquoted."""

import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import groupby

from pactgraph.document import Document
from pactgraph.message import Citation, PactMessage
from pactgraph.protocols import evidence, sentence_numbers
from pactgraph.protocols.base import EdgeProtocol, TurnView, labelled
from pactgraph.protocols.reply import Reply, parse_handoff
from pactgraph.protocols.search_line import without_search

_BRIEF = "Write only what your teammates need."
_TOOLS = "\nTo rely on a tool's result, quote it under State word for word."
_ASK_FOR_MESSAGE = 'Start with "State:" and the numbers of the sentences that you rely on. Do not copy them.'
_ASK_FOR_ANSWER = (
    'Reply in two fields: "State:" with the numbers of the sentences that answer the question, or none. '
    '"Final Answer:" with the answer alone.'
)
"""It offers no "unknown": a model that is offered one gives up with the facts in view. No State is no answer."""
ONLY_NUMBERS = (
    'A teammate will answer. Reply only "State:" with the numbers of all the sentences that could help, '
    "from every document."
)

_RUN_ON = re.compile(r"(?i)\A(state:[^\n\w]*+\d[\d\W]{0,200}?)[ \t;]+(?=final answer:)")
STATE_LAST = re.compile(r"(?is)\A([*_]*+final answer[*_]*+:.*)\n([*_]*+state[*_]*+:[^\n\w]*+\d[^\n]*+)\s*+\Z")
_QUOTED_LABEL = re.compile(r'(?im)^"(state:|final answer:)"')
_FOOTNOTES = re.compile(r"(?<![\w\])=])(?<![=,(+*] )(?:\[\d+\])+")
"""Not an index or a list in code."""
_FOOTNOTES_IN_PROSE = re.compile(r"(?:(?<![\w\]])|(?<![\w.])[^\W\d_]{4,30}(?!\[0))(?:\[\d+\])+")


class Numbering:
    """The sentences that a sender may quote, counted from 1: its documents', and then those that it was quoted."""

    def __init__(self, documents: Iterable[Document], received: Iterable[PactMessage] = ()) -> None:
        self._sources = list(documents)
        self._positions: list[list[evidence.Position]] = []
        self._known: set[tuple[str, str]] = set()
        self.documents = tuple(self._marked(d, document) for d, document in enumerate(self._sources))
        """As the sender reads them."""
        self.messages = {
            each.id: self._renumbered(each) for each in received if each.citations or each.protocol == Numbered.name
        }
        """The same for messages, by id. A sentence that the prompt already has is left out of them."""

    def __len__(self) -> int:
        return len(self._positions)

    def quote(self, numbers: Iterable[range]) -> evidence.Quoted | None:
        """A number that no sentence has quotes nothing, and neither does a range that ends in one."""
        known = (n for span in dict.fromkeys(numbers) if span.start >= 1 and span.stop <= len(self) + 1 for n in span)
        return evidence.quote(self._sources, [position for n in known for position in self._positions[n - 1]])

    def _marked(self, d: int, document: Document) -> Document:
        parts = []
        for n, sentence in enumerate(evidence.sentences(document.text)):
            mark = self._add(document.title, sentence.text, [(d, n)]) if sentence.quotable else ""
            parts += [_unmarked(sentence.before), mark, _unmarked(sentence.text)]
        return document.model_copy(update={"text": "".join(parts)})

    def _renumbered(self, message: PactMessage) -> PactMessage:
        new = [each for each in message.citations if (each.document, each.sentence) not in self._known]
        lines = []
        for title, citations in groupby(new, key=lambda citation: citation.document):
            lines.append(" ".join([*([f"{title}:"] if title else []), *map(self._heard, citations)]))
        # A search is for the ranking. A model that reads "the documents do not say" tends to give up too.
        action = "" if message.action.startswith("Search:") else message.action
        shown = {"state": "\n".join(lines), "source": ""} if message.citations else {}
        return message.model_copy(
            update={"action": action, "grounded": message.grounded if message.state else None, **shown}
        )

    def _heard(self, citation: Citation) -> str:
        self._sources.append(as_source(citation))
        whole = [(len(self._sources) - 1, n) for n in range(len(evidence.sentences(citation.sentence)))]
        return self._add(citation.document, citation.sentence, whole) + _unmarked(citation.sentence)

    def _add(self, title: str, sentence: str, positions: list[evidence.Position]) -> str:
        self._known.add((title, sentence))
        self._positions.append(positions)
        return f"[{len(self)}]"


class Numbered(EdgeProtocol):
    """The sender's sentences are numbered, and its State is those that it names. It needs no constrained decoding."""

    name = "numbered"

    @property
    def _asked_fields(self) -> tuple[str, ...]:
        return ("state",)

    def instructions(self, view: TurnView) -> str:
        return "" if view.documents else _BRIEF

    def _ask(self, view: TurnView) -> str:
        if not (view.documents or any(message.citations for message in view.received)):
            return ""
        return (_ASK_FOR_MESSAGE if view.answering == "no" else _ASK_FOR_ANSWER) + _TOOLS * view.has_tools

    def project(self, reply: Reply, view: TurnView) -> PactMessage:
        numbering = Numbering(view.documents, view.received)
        if not (len(numbering) or view.evidence):
            return PactMessage(result=reply.text)
        text, search = without_search(reply.text)
        parsed = parse_handoff(text, ("state",), view.quoted_labels, view.answering)
        written = parsed.fields.get("state")
        if written is None and sentence_numbers.is_list(parsed.before.partition("\n")[0]):
            written, parsed = parsed.before, parsed._replace(before="")
        if listed := sentence_numbers.listed(written) if written is not None else None:
            state, rest, found = "", listed.rest, numbering.quote(listed.numbers)
        else:
            # It wrote sentences after all. Numbers beside them, or in its answer, still say which it means.
            state, rest = written or "", ""
            marks = sentence_numbers.marked(state or text)
            found = numbering.quote(marks) if marks else evidence.find(state, view.evidence, view.received)
        result = parsed.fields.get("result", "") or re.sub(r"(?i)^\s*result:", "", rest).strip()
        return PactMessage(
            action=parsed.fields.get("action", "") if search is None else f"Search: {search}".strip(),
            result=parsed.around(result),
            grounded=found is not None,
            malformed=written is None and search is None and not found,
            **(found._asdict() if found else {"state": state}),
        )

    def render(self, message: PactMessage) -> str:
        return labelled(message) if message.action or message.state else message.text


def in_order(reply: Reply) -> Reply:
    """With so short a State, a model may start its answer on the same line, or put the State below the answer."""
    text = _QUOTED_LABEL.sub(r"\1", reply.text) if _QUOTED_LABEL.match(reply.text) else reply.text
    return replace(reply, text=STATE_LAST.sub("\\2\n\\1", _RUN_ON.sub("\\1\n", text)).rstrip())


def is_only_marks(answer: str) -> bool:
    return bool(re.fullmatch(r"(?:\[\d+\][\s,]*+){2,}", answer))


def as_source(citation: Citation) -> Document:
    """A quoted sentence as a document, so that whoever quotes it again cites its first place."""
    return Document(title=citation.document, text=citation.sentence, place=citation.place, first_line=None)


def _unmarked(text: str) -> str:
    """A text's own footnote marks would pass for numbers."""
    if "[" not in text:
        return text
    is_prose = text[0].isupper() and not any(mark in text for mark in "`={") and "." in text
    footnotes = _FOOTNOTES_IN_PROSE if is_prose else _FOOTNOTES
    return footnotes.sub(lambda found: found[0].replace("[", "(").replace("]", ")"), text)
