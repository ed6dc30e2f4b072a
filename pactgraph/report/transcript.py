"""The turns in order: what each received, and what it sent."""

from collections.abc import Iterator, Sequence

from pactgraph.base.text import counted
from pactgraph.channel import Turn
from pactgraph.ledger import Charge
from pactgraph.message import USER, PactMessage
from pactgraph.report import changes, decisions
from pactgraph.report.markup import Content, Html, collapsed, fields, html, joined, name, prose, shortened, tag
from pactgraph.report.received import Place, Received, receipts, stretches

_NAMED = 16
"""The most readers, senders or links that one turn names. It keeps a wide fan-out from making the page quadratic."""
_MARKS = {
    "ungrounded": "State is not whole sentences of the sender's sources.",
    "malformed": "The reply failed the format, even after one repair.",
    "cut off": "The reply was cut off at the token cap, the budget or a field's limit.",
}


class Transcript:
    """`prefix` starts every id, so that several runs can share a page or a notebook."""

    def __init__(self, turns: Sequence[Turn], prefix: str) -> None:
        self.turns, self.prefix = turns, prefix
        self.received = list(receipts(turns))

    def render(self, limit: int | None = None) -> Html:
        if not self.turns:
            return tag("p.note", "The run has no turns.")
        return tag("div.turns", map(self._turn, range(len(self.turns))[:limit]))

    def link(self, n: int, *text: Content, message: int = 0) -> Html:
        return tag("a", text or self._title(n), href=f"#{self._id(n, message)}")

    def marked(self) -> Html:
        """How many messages have each mark, with a link to the first."""
        found: dict[str, list[Place]] = {mark: [] for mark in _MARKS}
        for n, turn in enumerate(self.turns):
            for k, message in enumerate(turn.messages):
                for mark in _marks(message):
                    found[mark].append((n, k))
        links = (
            self.link(places[0][0], tag("span.mark", f"{len(places):,} {mark}"), message=places[0][1])
            for mark, places in found.items()
            if places
        )
        return joined(" ", links)

    def contents(self, n: int) -> Html:
        """The messages in a turn's prompt, as links."""
        received = self.received[n]
        if not received.exact:
            return html("New to it: ", self._links(received.messages), ".") if received.messages else html()
        parts = [*self._earlier(received), self._links(received.messages)]
        return html(joined(", ", filter(None, parts)) or "No messages", ".")

    def _earlier(self, received: Received) -> Iterator[Html]:
        if received.question is not None:
            several = f"All {received.questions:,} questions so far"
            yield self.link(
                received.question, several if received.questions > 1 and not received.folded else "The question"
            )
        if received.folded:
            yield html("the task state in place of older messages")
        if received.since is not None:
            turn = self.link(received.since, f"turn {self.turns[received.since].number}")
            yield html(f"the {counted(received.carried, 'message')} that it had in ", turn)

    def _links(self, places: Sequence[Place]) -> Html:
        def one(place: Place) -> Html:
            return self.link(place[0], message=place[1])

        def several(group: Sequence[Place]) -> Html:
            if len(group) <= 2:
                return joined(", ", map(one, group))
            return html(f"the {len(group):,} messages from ", one(group[0]), " to ", one(group[-1]))

        if len(places) <= _NAMED // 2:
            return joined(", ", map(one, places))
        groups = stretches(places)
        rest = sum(map(len, groups[_NAMED:]))
        return joined(", ", [*map(several, groups[:_NAMED]), *([f"and {rest:,} more addressed to it"] if rest else [])])

    def _id(self, n: int, message: int = 0) -> str:
        return f"{self.prefix}-t{n}" + (f"-{message}" if message else "")

    def _title(self, n: int) -> Html:
        turn = self.turns[n]
        return html(f"{turn.number}.\xa0", name(turn.sender), f"\xa0#{turn.branch}" if turn.branch else None)

    def _turn(self, n: int) -> Html:
        turn = self.turns[n]
        if turn.sender == USER:
            asked = [
                fields(
                    ("Context", _text(m.state)),
                    ("Question", _text(m.text)),
                    ("Attached", _text(", ".join(str(block.get("type")) for block in m.attachments))),
                    ("Task", changes.update(m.update)),
                )
                for m in turn.messages
            ]
            return tag("article.turn.question", tag("header", tag("b", self._title(n))), asked, id=self._id(n))
        written = sum(charge.usage.output_tokens for charge in turn.charges)
        sent = [
            tag("div.message", _message(message), id=self._id(n, k) if k else None)
            for k, message in enumerate(turn.messages)
        ]
        return tag(
            "article.turn",
            tag(
                "header",
                tag("b", self._title(n)),
                tag("small", f"wrote {counted(written, 'token')}") if written else None,
            ),
            self._received(n),
            tag("div.received", fields(("Selector", decisions.of_turn(turn)))) if turn.decisions else None,
            sent or tag("p.note", "It was not called." if turn.spared else "No message was recorded for this turn."),
            id=self._id(n),
        )

    def _received(self, n: int) -> Html:
        turn = self.turns[n]
        charges = [charge for charge in turn.charges if charge.usage.calls]
        lines = [self.contents(n), *(_input(charge, turn) for charge in charges)]
        if turn.ask:
            lines.append(collapsed("How its prompt ended", prose(turn.ask)))
        shown = [tag("div", line) for line in lines if line]
        return tag("div.received", fields(("Received", html(shown)))) if shown else html()


def sources(charge: Charge, named: int = _NAMED) -> Html:
    """A charge's input by sender, largest first, then its private input."""
    reads = sorted(charge.reads, key=lambda read: -read.tokens)
    parts: list[Content] = [
        [f"{read.tokens:,} from ", "itself" if read.sender == charge.agent else name(read.sender)]
        for read in reads[:named]
    ]
    if rest := reads[named:]:
        parts.append(f"{sum(read.tokens for read in rest):,} from {counted(len(rest), 'other')}")
    return joined(", ", [*parts, f"{charge.private_tokens:,} private"])


def _input(charge: Charge, turn: Turn) -> Html:
    usage = charge.usage
    remarks = [
        f"{usage.calls:,} calls" if usage.calls > 1 else "",
        f"{usage.cached_tokens:,} cached" if usage.cached_tokens else "",
        "estimated" if usage.estimated_calls else "",
        name(charge.model) if len({each.model for each in turn.charges if each.usage.calls}) > 1 else "",
    ]
    return html(
        [name(charge.agent), ": "] if charge.agent != turn.sender else None,
        counted(usage.input_tokens, "token"),
        [" (", joined(", ", filter(None, remarks)), ")"] if any(remarks) else None,
        [": ", sources(charge)] if charge.reads else ", all private",
        ".",
    )


def _marks(message: PactMessage) -> list[str]:
    applies = message.grounded is False, message.malformed, message.cut_off
    return [mark for mark, marked in zip(_MARKS, applies, strict=True) if marked]


def _message(message: PactMessage) -> Html:
    more = len(message.to) - _NAMED
    readers = joined(", ", [*map(name, message.to[:_NAMED]), *([f"and {more:,} more"] if more > 0 else [])])
    envelope = [
        readers or "no other agent",
        tag("span.chip", name(message.protocol)) if message.protocol else None,
        (tag("span.mark", mark, title=_MARKS[mark]) for mark in _marks(message)),
    ]
    return fields(
        ("To", tag("div.envelope", envelope)),
        ("Action", _text(message.action)),
        ("State", html(_text(message.state), _citations(message))),
        ("Result", _text(message.text) or tag("small", "empty")),
        ("Answer", _text(message.answer or "")),
        ("Task", changes.update(message.update)),
    )


def _citations(message: PactMessage) -> Html:
    labels = {citation.label for citation in message.citations}
    if len(labels) < 2:
        # A run that an earlier release saved has a source, and no citations.
        source = "".join(labels) or message.source
        return tag("small", "found in ", tag("bdi", source)) if source else html()
    items = (
        tag(
            "li",
            tag("bdi", each.label or "an untitled document"),
            ": ",
            tag("q", shortened(each.sentence, 80), dir="auto"),
        )
        for each in message.citations
    )
    return tag("ol.citations", items)


def _text(text: str) -> Html:
    return prose(text) if text else html()
