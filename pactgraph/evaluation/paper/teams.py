"""The presets as the paper ran them: the format is only asked for, and nothing is enforced, repaired or checked."""

from dataclasses import replace
from typing import Any

from pactgraph.agent import Agent
from pactgraph.channel import Channel
from pactgraph.errors import InputError
from pactgraph.graph.builder import copy_of
from pactgraph.graph.team import Team
from pactgraph.message import PactMessage
from pactgraph.presets import ROLES
from pactgraph.protocols.base import Answering, EdgeProtocol, TurnView
from pactgraph.protocols.pact import Pact
from pactgraph.protocols.reply import Reply, parse_handoff
from pactgraph.protocols.reply_format import ReplyFormat

_BOXED = r"Put the final answer in \boxed{}. Where the question lists options, that is the letter of one."
_PARTNER = (
    "You hold half of the paragraphs gathered for the question, and your partner holds the other half. Most of them "
    "are beside the point, and the answer needs evidence from both of you."
)
_DEBATER = "Work out the answer. Once you have seen the others' answers, weigh them and revise yours."
_SOLO = "Answer the question, from your documents if you have any."
_ROLES = {
    "dialogue": {"a": _PARTNER, "b": _PARTNER},
    "pipeline": {
        "planner": "Write a plan, step by step, for solving the problem. Do not give the answer.",
        "critic": "Repeat the plan that you were given, then add your feedback on it. Do not give the answer.",
        "refiner": "Write a new plan that takes the feedback into account. Do not give the answer.",
        "solver": "Solve the problem. You have a plan to draw on, but it may be wrong.",
    },
    "debate": dict.fromkeys(ROLES["debate"], _DEBATER),
    "supervisor": {"lead": "Have your workers find what the question needs."},
}
_ANSWERS = {"pipeline": ("solver", "solo"), "debate": tuple(ROLES["debate"])}

_LABELS = {"action": "Action Required", "state": "Environment State", "result": "Action Result"}
_OPENING = "Write one line for each of these labels, in order: {labels}."
_BRIEFLY = "Keep each line to one sentence, and show no reasoning in your reply."
_WHILE_SHARING = {
    "action": "names the fact that you offer, or the one that you want",
    "state": "quotes, word for word, the sentence of your own paragraphs that matters most",
    "result": "states one fact",
}
_WHEN_ANSWERING = {
    "action": "names the fact that was needed",
    "state": "quotes the sentence that decides the question",
    "result": "puts your evidence and your partner's together",
}
_IN_A_PIPELINE = {
    "action": "says what you did, or what should be done next",
    "state": "gives the facts that your work rests on",
    "result": "is the product of your role, in compact form",
}


class PromptedPact(EdgeProtocol):
    """PACT by prompt alone, under the paper's labels. A pipeline's solver hands nothing on, so it has no format."""

    def __init__(self, pact: Pact) -> None:
        self.name, self.fields = pact.name, pact.fields

    @property
    def _asked_fields(self) -> tuple[str, ...]:
        return self.fields

    def instructions(self, view: TurnView) -> str:
        if view.sender == "solver":
            return ""
        hints = _WHEN_ANSWERING if view.answering == "must" else _WHILE_SHARING
        hints, length = (hints, [_BRIEFLY]) if view.documents else (_IN_A_PIPELINE, [])
        opening = _OPENING.format(labels=", ".join(f'"{_LABELS[name]}:"' for name in self.fields))
        return " ".join([opening, *(f"{_LABELS[name]} {hints[name]}." for name in self.fields), *length])

    def project(self, reply: Reply, view: TurnView) -> PactMessage:
        parsed = parse_handoff(reply.text, self.fields, view.quoted_labels, view.answering)
        written = parsed.fields
        if any(name not in written for name in self.fields):
            return PactMessage(result=reply.text, malformed=view.sender != "solver")
        kept = {name: written[name] for name in self.fields}
        return PactMessage.model_validate({**kept, "result": parsed.around(kept.get("result", ""))})

    def render(self, message: PactMessage) -> str:
        if message.malformed:
            return message.text
        fields = {"action": message.action, "state": message.state, "result": message.text}
        return "\n".join(f"{_LABELS[name]}: {value}" for name, value in fields.items() if value)


class _Unrepaired(ReplyFormat):
    """A reply out of format is still marked and counted, but the sender is not asked again."""

    def fault(self, reply: Reply) -> str | None:
        return None


def as_in_paper(team: Team) -> Team:
    """A preset or a reference team with the paper's roles and stop rule, and without repairs."""
    graph = copy_of(team)
    if not graph._arrangement:
        raise InputError("The paper's studies use the built-in templates. Leave out --paper, or your own template.")
    template, _, settings = graph._arrangement

    def recast(agent: Any) -> Agent:
        role = _SOLO if agent.name == "solo" else _ROLES[template].get(agent.name, agent.instructions)
        boxes = agent.name in _ANSWERS.get(template, ()) and not agent.documents
        return Agent(agent.name, f"{role} {_BOXED}" if boxes else role, documents=agent.documents)

    graph._members = {name: recast(agent) for name, agent in graph._members.items()}
    graph._reply_formats = {**dict.fromkeys(graph._members, _Unrepaired), **graph._reply_formats}
    if template == "dialogue" and settings["early_stop"]:
        graph.rules = replace(graph.rules, may_answer=_at_any_turn)
    graph.protocol = PromptedPact(graph.protocol) if type(graph.protocol) is Pact else graph.protocol
    return graph.compile(name=team.get_name())


def _at_any_turn(agent: str, channel: Channel, holders: frozenset[str]) -> Answering:
    """The paper's dialogues average under two turns, so there the first speaker may answer unheard."""
    return "may"
