"""What keeps a tiny model on the format: terse wording, forced openings, short fields and a check for echoes.

They would cramp a capable model, so they apply only where `TurnView.small_model` is set.
"""

import re
from collections.abc import Sequence

from pactgraph.base.text import plain
from pactgraph.protocols.base import TurnView
from pactgraph.protocols.form import Field, Form

SHORT_ANSWERS = "Keep a final answer to a few words."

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
_ASKS = {
    "no": "Your turn.",
    "may": 'Your turn. If you now know the answer to the question, end with "Final Answer:" and the answer.',
    "must": 'Answer the question now. End with "Final Answer:" and the answer.',
}
# To a bare "Your turn.", a small model replies with a guess at the answer.
_ASK_FOR_FACTS = "Your turn. Share the facts from your documents that bear on the question."
# Left free, a small model fills Action with talk about the format itself.
_ACTION = Field("action", "Action", openings=("I ", "We ", "Please "), max_chars=200)
_ACTION_WITH_DOCUMENTS = Field("action", "Action", openings=("I need to know ",), max_chars=150, one_sentence=True)
_PLACEHOLDER = re.compile(r"<[a-z,]++( [a-z,]++)+>|\.{3}|…")


def instructions(fields: Sequence[str], view: TurnView) -> str:
    hints, labels = _hints(view), ", ".join(f'"{name.title()}:"' for name in fields)
    return " ".join([_OPENING.format(labels=labels), *(f"{name.title()} {hints[name]}." for name in fields)])


def ask(view: TurnView) -> str:
    return _ASK_FOR_FACTS if view.answering == "no" and view.documents else _ASKS[view.answering]


def form(names: Sequence[str], view: TurnView, shortlist: tuple[str, ...]) -> Form:
    # A small model that may not stop before the next label runs on, unless its field has an end.
    lines = 16 if view.answering != "no" and not view.documents else None
    shapes = {
        "action": _ACTION_WITH_DOCUMENTS if view.documents else _ACTION,
        "state": Field("state", "State", choices=shortlist, max_chars=500, quotes=True),
        "result": Field("result", "Result", max_chars=400 if view.documents else None, max_lines=lines),
    }
    fields = [shapes[name] for name in names]
    if view.answering != "no":
        limit = None if view.chat else 1000
        fields.append(Field("final_answer", "Final Answer", max_chars=limit, optional=view.answering == "may"))
    return Form(tuple(fields))


def is_echo(value: str, view: TurnView) -> bool:
    """Whether a field only copies the format's own wording."""
    said = plain(value)
    hints = _hints(view).values()
    return bool(_PLACEHOLDER.fullmatch(said)) or any(hint.partition(" ")[2][:32] in said for hint in hints)


def _hints(view: TurnView) -> dict[str, str]:
    if not view.sources:
        return _WITHOUT_EVIDENCE
    hints = _WITH_EVIDENCE if view.documents else _WITHOUT_EVIDENCE
    return {**hints, "state": _WITH_EVIDENCE["state"].format(sources=view.sources)}
