"""PACT: a message of Action, State and Result, with the format enforced and State held to evidence."""

import re
from collections.abc import Iterable

from pactgraph.base.text import plain
from pactgraph.errors import InputError
from pactgraph.message import PactMessage
from pactgraph.protocols import evidence
from pactgraph.protocols.base import EdgeProtocol, TurnView, labelled
from pactgraph.protocols.form import Field, Form
from pactgraph.protocols.labels import read_fields
from pactgraph.protocols.reply import Reply

FIELDS = ("action", "state", "result")

# Described in sentences, not shown as a template: a small model copies whatever it sees after a label.
_OPENING = "Reply with one line for each of these labels, in order, and nothing else: {labels}."
_WITH_EVIDENCE = {
    "action": "names what you need to find out",
    "state": "copies, word for word, the most helpful sentence of your {sources}",
    "result": "says in one sentence what that tells the team",
}
_WITHOUT_EVIDENCE = {
    "action": "says in one sentence what you did, or what you need next",
    "state": "gives briefly the facts that your work rests on",
    "result": "is the product of your role, complete enough for a teammate to use",
}
# Left free, a small model fills Action with talk about the format itself.
_ACTION = Field("action", "Action", openings=("I ", "We ", "Please "), max_chars=200)
_ACTION_WITH_DOCUMENTS = Field("action", "Action", openings=("I need to know ",), max_chars=150, one_sentence=True)
_LONGEST_CHOICE = 2000
"""A longer sentence would swell the grammar, and could use up the token cap."""
_PLACEHOLDER = re.compile(r"<[a-z ,]+ [a-z ,]+>|\.{3}|…")


class Pact(EdgeProtocol):
    """The PACT protocol: a message of Action, State and Result, with State checked against the sender's evidence.

    Args:
        fields: Those to send, of `action`, `state` and `result`.
        shortlist: Where the engine enforces the format, a sender with evidence chooses its State among this many of
            its most relevant sentences. A wider choice suits a stronger model.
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

    def instructions(self, view: TurnView) -> str:
        hints = self._hints(view)
        labels = ", ".join(f'"{name.title()}:"' for name in self.fields)
        return " ".join([_OPENING.format(labels=labels), *(f"{name.title()} {hints[name]}." for name in self.fields)])

    def form(self, view: TurnView) -> Form:
        choices = self._choices(view) if "state" in self.fields and view.evidence else ()
        shapes = {
            "action": _ACTION_WITH_DOCUMENTS if view.documents else _ACTION,
            "state": Field("state", "State", choices=choices, max_chars=500),
            "result": Field("result", "Result", max_chars=400 if view.documents else None),
        }
        fields = [shapes[name] for name in self.fields]
        if view.answering != "no":
            limit = None if view.chat else 1000
            fields.append(Field("final_answer", "Final Answer", max_chars=limit, optional=view.answering == "may"))
        return Form(tuple(fields))

    def project(self, reply: Reply, view: TurnView) -> PactMessage:
        written = read_fields(reply.text, view.quoted_labels, self.fields)
        kept = {name: written[name] for name in self.fields if name in written and not self._echo(written[name], view)}
        # State may be empty, as a sender can have nothing to quote. An empty Action or Result says nothing.
        malformed = any(name not in kept or not (kept[name] or name == "state") for name in self.fields)
        if malformed and (len(written) < 2 or not kept or ("result" in self.fields and "result" not in written)):
            kept = {"result": reply.text}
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

    def _hints(self, view: TurnView) -> dict[str, str]:
        sources = [name for name, held in (("documents", view.documents), ("tool results", view.has_tools)) if held]
        if not sources:
            return _WITHOUT_EVIDENCE
        hints = _WITH_EVIDENCE if view.documents else _WITHOUT_EVIDENCE
        return {**hints, "state": _WITH_EVIDENCE["state"].format(sources=" or ".join(sources))}

    def _choices(self, view: TurnView) -> tuple[str, ...]:
        heard = " ".join(f"{m.state} {m.text}" for m in view.received if m.sender != view.sender)
        sent = "" if view.answering == "must" else " ".join(m.state for m in view.received)
        ranked = evidence.rank(view.evidence, view.question, heard)
        ranked = {text: score for text, score in ranked.items() if len(text) <= _LONGEST_CHOICE}
        # A later turn should bring something new, while there is anything new that bears on the question.
        ranked = {text: score for text, score in ranked.items() if score and text not in sent} or ranked
        floor = self.cutoff * max(ranked.values(), default=0)
        return tuple(text for text, score in ranked.items() if score >= floor)[: self.shortlist]

    def _echo(self, value: str, view: TurnView) -> bool:
        """Small models copy the format's own wording into a field."""
        said = plain(value)
        return bool(_PLACEHOLDER.fullmatch(said)) or any(
            hint.partition(" ")[2][:32] in said for hint in self._hints(view).values()
        )
