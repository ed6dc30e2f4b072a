"""What the sender and the receiver are asked. All share their opening, so that a server's prefix cache serves it."""

import json
from dataclasses import dataclass, replace
from functools import cache
from string import ascii_uppercase

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage

from pactgraph.calibration.nextstep.choice import read_choice
from pactgraph.calibration.nextstep.step import NextStep, cut
from pactgraph.document import Document
from pactgraph.evaluation.fingerprint import digest
from pactgraph.protocols import evidence
from pactgraph.protocols.form import Field, Form
from pactgraph.protocols.labels import defuse, defuse_value, find_json, read_fields

_SYSTEM = "You choose the next step of a task."
# The artifact comes first: a small model that must name the action before it often gets the action wrong.
_CHOOSE = (
    'Reply with "Result:" and the best candidate. On the next line, write "Action:" and what to do with it: {actions}.'
)
_SEND = (
    ' On a third line, write "State:" and the part of the notes that best supports it.'
    " A teammate who cannot see the notes will read your first {budget} tokens."
)
_REPAIR = "That reply is not in the format."
_FIELDS = ("action", "result", "state")
_QUOTATIONS = 16
_QUOTATION_CHARS = 3
"""For each token of the budget."""


@dataclass(frozen=True)
class StepPrompt:
    text: str
    form: Form
    format: str
    question: str

    def messages(self, failed: str | None = None) -> list[BaseMessage]:
        """With the reply that `failed`, it asks for a repair."""
        again = [] if failed is None else [AIMessage(failed or "…"), HumanMessage(f"{_REPAIR} {self.format}")]
        return [SystemMessage(_SYSTEM), HumanMessage(f"{self.text}\n\n{self.format}\n{self.question}"), *again]


def for_receiver(step: NextStep, *, raw: bool = False, state: bool = False, message: str = "") -> StepPrompt:
    """One prompt serves every action: only what the receiver is given differs."""
    parts = [defuse(step.view), defuse("\n".join(["Candidates:", *(f"- {name}" for name in step.candidates)]))]
    parts += [f"Notes:\n{defuse(step.context)}"] if raw and step.context else []
    parts += [f"Message from a teammate:\n{defuse(message, keep=_FIELDS)}"] if message else []
    parts += [f"Task state:\n{defuse(step.state)}"] if state and step.state else []
    form = Form((Field("result", "Result", choices=step.candidates), Field("action", "Action", choices=step.actions)))
    format = _CHOOSE.format(actions=defuse_value(", ".join(step.actions)))
    return StepPrompt("\n\n".join(parts), form, format, defuse(step.question))


def for_sender(step: NextStep, budget: int) -> StepPrompt:
    """A PACT message, with the decision before its evidence, so that a cut spares the decision."""
    prompt = for_receiver(step, raw=True)
    lines = [Document(title="", text=line) for line in step.context.splitlines() if line.strip()]
    ranked = evidence.rank(lines, step.view, " ".join(step.candidates))
    quotations = dict.fromkeys(cut(text, budget * _QUOTATION_CHARS) for text in list(ranked)[:_QUOTATIONS])
    state = Field("state", "State", choices=tuple(quotations), max_chars=budget * _QUOTATION_CHARS)
    return replace(prompt, form=Form((*prompt.form.fields, state)), format=prompt.format + _SEND.format(budget=budget))


def recoded(message: str, step: NextStep) -> str:
    """The same information under other field names, with the action as a code that a legend explains."""
    fields, action = read_fields(message), read_choice(message, step).action
    if not fields:
        return json.dumps({"note": message}, ensure_ascii=False)
    codes = {name: _code(n) for n, name in enumerate(sorted(step.actions))}
    names = {"action": "op", "result": "item", "state": "basis", "summary": "gist", "answer": "verdict"}
    renamed = {names[name]: value for name, value in fields.items()}
    lines = [line for line in message.splitlines() if line.strip()]
    if lead := "\n".join(lines[: next((n for n, line in enumerate(lines) if read_fields(line)), 0)]):
        renamed["note"] = lead
    if message.lstrip().startswith(("{", "```")):
        renamed |= {key: value for found in _objects(message) for key, value in found.items()}
    if "op" not in renamed or not action:
        return json.dumps(renamed, ensure_ascii=False)
    renamed["op"] = renamed["op"].replace(action, codes[action], 1)
    legend = ", ".join(f"{code} means {name}" for name, code in codes.items())
    return f"{json.dumps(renamed, ensure_ascii=False)}\nIn op, {legend}."


def _objects(message: str) -> list[dict[str, str]]:
    """The keys of a JSON message that are not PACT's, which would otherwise be lost."""
    return [
        {f"x_{key}": value for key, value in found.items() if not read_fields(json.dumps({key: value}))}
        for found in find_json(message)
    ]


def _code(n: int) -> str:
    return f"{ascii_uppercase[n % 26]}{n // 26 + 1}"


@cache
def prompts_version() -> str:
    """A digest of the prompts for one fixed step, which changes whenever they do."""
    step = NextStep(
        **dict.fromkeys(("id", "instance", "kind", "view", "question", "state"), "One."),
        position=0,
        context="Two. Three.",
        candidates=("a", "b"),
        actions=("edit", "read"),
        artifact="a",
        action="edit",
    )
    message = recoded("Action: edit\nResult: a\nState: Two.", step)
    prompts = for_sender(step, 16), for_receiver(step, state=True, message=message)
    return digest([[[each.text for each in prompt.messages("")], prompt.form.regex()] for prompt in prompts])
