"""PACT: a message of Action, State and Result, with the format enforced and State held to evidence."""

from collections.abc import Iterable

from pactgraph.errors import InputError
from pactgraph.message import PactMessage
from pactgraph.protocols import aids, evidence
from pactgraph.protocols.base import EdgeProtocol, TurnView, labelled
from pactgraph.protocols.form import ANSWER_HINT, Field, Form
from pactgraph.protocols.labels import FIELDS
from pactgraph.protocols.reply import Reply, parse_handoff

_OPENING = "Start a line with each of these labels, in order: {labels}."
_HINTS = {
    "action": "says briefly what you did or need",
    "state": "gives the facts you rely on",
    "result": "is your finished work, as long as its reader needs",
}
_QUOTE = "quotes, word for word, the whole sentences of your {sources} that you rely on"
_LONGEST_CHOICE = 2000
"""A longer sentence would swell the grammar, and could use up the token cap."""


class Pact(EdgeProtocol):
    """The PACT protocol: a message of Action, State and Result, with State checked against the sender's evidence.

    Args:
        fields: Those to send, of `action`, `state` and `result`.
        shortlist: Where the engine enforces labelled lines, a tiny model (see `load_model`) chooses its State among
            this many of its most relevant sentences. Other models quote freely.
        cutoff: Sentences that score under this share of the best are left off the shortlist.

    Example:
        >>> from pactgraph import Pact, Reply, TurnView
        >>> Pact(["result"]).project(Reply("Result: It is 391."), TurnView("solver")).result
        'It is 391.'
    """

    def __init__(self, fields: Iterable[str] = FIELDS, *, shortlist: int = 4, cutoff: float = 0.7) -> None:
        chosen = {name.strip().lower() for name in (fields.split(",") if isinstance(fields, str) else fields)}
        if not chosen or not chosen <= set(FIELDS):
            raise InputError(f"PACT's fields are one or more of {', '.join(FIELDS)}, not {sorted(chosen)}.")
        if shortlist < 1 or not 0 <= cutoff <= 1:
            raise InputError(f"shortlist must be at least 1 and cutoff from 0 to 1, not {shortlist} and {cutoff}.")
        self.fields = tuple(name for name in FIELDS if name in chosen)
        self.shortlist, self.cutoff = shortlist, cutoff
        self.name = "pact" if self.fields == FIELDS else f"pact:{','.join(self.fields)}"

    @property
    def _asked_fields(self) -> tuple[str, ...]:
        return self.fields

    def instructions(self, view: TurnView) -> str:
        if view.small_model:
            return aids.instructions(self.fields, view)
        hints = {**_HINTS, "state": _QUOTE.format(sources=view.sources)} if view.sources else _HINTS
        labels = ", ".join(f'"{name.title()}:"' for name in self.fields)
        return " ".join([_OPENING.format(labels=labels), *(f"{name.title()} {hints[name]}." for name in self.fields)])

    def form(self, view: TurnView) -> Form:
        if view.small_model:
            return aids.form(self.fields, view, self._choices(view) if "state" in self.fields and view.evidence else ())
        # The answer has its key in every turn, as a server caches a prompt behind its JSON schema.
        answer = Field("final_answer", "Final Answer", optional=view.answering != "must", description=ANSWER_HINT)
        return Form((*(Field(name, name.title()) for name in self.fields), answer))

    def project(self, reply: Reply, view: TurnView) -> PactMessage:
        parsed = parse_handoff(reply.text, self.fields, view.quoted_labels, view.answering)
        written = parsed.fields
        kept = {name: written[name] for name in self.fields if name in written}
        if view.small_model:
            kept = {name: value for name, value in kept.items() if not aids.is_echo(value, view)}
        # State may be empty, as a sender can have nothing to quote. An empty Action or Result says nothing.
        malformed = any(name not in kept or not (kept[name] or name == "state") for name in self.fields)
        lacks_result = "result" in self.fields and "result" not in written
        if malformed and (len(written) < 2 or not kept or lacks_result or parsed.before or parsed.after):
            kept = {"result": reply.text}
        else:
            kept["result"] = parsed.around(kept.get("result", ""))
        checked = bool(view.evidence) and "state" in self.fields
        heard = [message for message in view.received if message.citations]
        found = evidence.find(kept.get("state", ""), view.evidence, heard) if checked or heard else None
        state, source, citations = found or (kept.get("state", ""), "", ())
        return PactMessage(
            action=kept.get("action", ""),
            state=state,
            result=kept.get("result", ""),
            grounded=bool(found) if found or checked else None,
            source=source,
            citations=citations,
            malformed=malformed,
        )

    def forward(self, message: PactMessage) -> PactMessage:
        dropped = {name: "" for name in FIELDS if name not in self.fields}
        if "state" in dropped:
            message = message.model_copy(update={"grounded": None, "source": "", "citations": ()})
        return message.model_copy(update={**dropped, "result_type": ""} if "result" in dropped else dropped)

    def render(self, message: PactMessage) -> str:
        return labelled(message)

    def _choices(self, view: TurnView) -> tuple[str, ...]:
        heard = " ".join(f"{m.state} {m.text}" for m in view.received if m.sender != view.sender)
        sent = "" if view.answering == "must" else " ".join(m.state for m in view.received)
        ranked = evidence.rank(view.evidence, view.question, heard)
        ranked = {text: score for text, score in ranked.items() if len(text) <= _LONGEST_CHOICE}
        # A later turn should bring something new, while there is anything new that bears on the question.
        ranked = {text: score for text, score in ranked.items() if score and text not in sent} or ranked
        floor = self.cutoff * max(ranked.values(), default=0)
        best = [text for text, score in ranked.items() if score >= floor][: self.shortlist]
        # A line of only marks and numbers may not be found again, and the model must not be made to choose one.
        return tuple(text for text in best if evidence.find(text, view.evidence))
