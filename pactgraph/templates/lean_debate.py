"""A lean debate: two agents answer apart, and the rest are called in only while the answers differ."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from langgraph.constants import END, START
from langgraph.types import Command

from pactgraph.agent import Agent
from pactgraph.channel import Channel, Turn
from pactgraph.errors import InputError
from pactgraph.graph.builder import PactGraph
from pactgraph.message import PactMessage
from pactgraph.protocols.base import Route
from pactgraph.protocols.history import SHARED
from pactgraph.protocols.reply import Reply
from pactgraph.protocols.reply_format import Projection, Replies, ReplyFormat
from pactgraph.protocols.rules import TeamRules
from pactgraph.templates.agreement import agree
from pactgraph.templates.common import adds_sources, unused_name

AGREED, DIFFER = "The answers agree.", "The answers differ."
_ASK = "Do their final answers say the same thing, whatever the wording? Reply with yes or no."


@dataclass(frozen=True)
class VerdictFormat(ReplyFormat):
    """The referee's. It is called only for answers whose words do not show whether they agree."""

    def instructions(self) -> str:
        return ""

    def ask(self) -> str:
        return _ASK

    def form(self) -> None:
        return None

    def fault(self, reply: Reply) -> None:
        return None

    def can_be_rewritten(self, reply: Reply) -> bool:
        return False

    def project(self, replies: Replies, routes: Sequence[Route]) -> Projection:
        said = replies.final.text.lower().removeprefix("final answer:").lstrip(" *_\"'")
        message = PactMessage(result=AGREED if said.startswith("yes") else DIFFER)
        return Projection([(route, message) for route in routes])


def wire(graph: PactGraph, names: Sequence[str]) -> None:
    if graph.history not in SHARED:
        raise InputError(f"In a lean debate everyone reads everyone, so its history is {' or '.join(SHARED)}.")
    rounds, tally, referee = graph.turns, unused_name("tally", names), unused_name("referee", names)
    private = {name for name in names if adds_sources(graph, name, names[0])}

    def count(state: dict[str, Any]) -> Command[Any]:
        channel: Channel = state["channel"]
        taken = [turn for turn in channel.current if turn.sender in names]
        if not taken:
            # Only functions can stay silent. If both did, the agents and teams start.
            speakers = [name for name in names[2:] if name in graph._members]
            return Command(goto=speakers) if speakers else _ended("Nobody gave an answer.")
        latest = [turn for turn in taken if turn.number == taken[-1].number]
        verdict = _verdict(latest)
        if private - channel.speakers and any(turn.coverage and turn.coverage.whole for turn in latest):
            verdict = False  # the question is also about the documents of those who have not spoken
        if channel.current[-1].sender == referee:
            verdict = channel.current[-1].messages[0].text == AGREED
        if verdict:
            return _ended(AGREED)
        # One agent's documents may hold what another's quotation lacks.
        worth_a_round = private - channel.speakers or (private and _quoted(latest) - _quoted(taken[: -len(latest)]))
        if all(turn.coverage and not turn.conclusion for turn in latest) and not worth_a_round:
            return _ended("Nobody found the answer in the documents.")
        if len({turn.number for turn in taken}) >= rounds:
            return _ended("The last round is over, so the vote decides.")
        return Command(goto=referee if verdict is None else list(names))

    model = next((each.model for each in graph._members.values() if isinstance(each, Agent) and each.model), None)
    graph.add_node(Agent(referee, model=graph.model or model, history="round"))
    graph.add_node(tally, count, destinations=(*names, referee, END))
    graph._reply_formats[referee] = VerdictFormat
    graph.rules = TeamRules(
        may_answer=lambda name, *_: "no" if name == referee else "must", choose_answer=partial(_most_agreed, names)
    )
    # A round may be followed by the referee's turn, and the last by the tally's.
    graph.turns = 2 * rounds + 1
    for name in names[:2]:
        graph.add_edge(START, name)
    for name in (*names, referee):
        graph.add_edge(name, tally)


def _verdict(turns: Sequence[Turn]) -> bool | None:
    """Whether more than half of them give one answer."""
    answers = [turn.conclusion for turn in turns if turn.conclusion and not turn.failed]
    matches = [[agree(answer, other) for other in answers] for answer in answers]
    if any(2 * row.count(True) > len(turns) for row in matches):
        return True
    return None if any(False not in row and len(row) == len(turns) for row in matches) else False


def _quoted(turns: Sequence[Turn]) -> set[str]:
    return {citation.sentence for turn in turns for message in turn.messages for citation in message.citations}


def _most_agreed(voters: Sequence[str], messages: Sequence[PactMessage]) -> str:
    """The vote on each voter's last answer, in which answers that agree count as one. A tie goes to the earliest."""
    latest = {message.sender: message.answer for message in messages if message.answer}
    answers = [latest[voter] for voter in voters if voter in latest]
    return max(answers, key=lambda answer: sum(agree(answer, other) is True for other in answers), default="")


def _ended(why: str) -> Command[Any]:
    return Command(update={"channel": PactMessage(result=why)}, goto=END)
