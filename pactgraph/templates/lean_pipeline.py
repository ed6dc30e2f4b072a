"""A lean pipeline: the first agent answers, and the others are called only if that answer fails a check."""

import re
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

from langgraph.constants import END, START
from langgraph.types import Command

from pactgraph.base.text import describe
from pactgraph.channel import Channel
from pactgraph.graph.builder import PactGraph
from pactgraph.message import PactMessage
from pactgraph.protocols.base import Answering
from pactgraph.protocols.rules import TeamRules
from pactgraph.templates.common import adds_sources, unused_name

Check = Callable[[str], object]

_DOUBT = re.compile(
    r"(?i)\bI(?: am|'m) (?:not (?:sure|certain)|unsure|(?:only |just )?guessing)|\b(?:my|a) (?:best )?guess\b"
)


def wire(graph: PactGraph, names: Sequence[str], check: Check | None) -> None:
    first, checker = names[0], unused_name("check", names)
    others_know_more = any(adds_sources(graph, name, first) for name in names[1:])

    def checked(state: dict[str, Any]) -> Command[Any]:
        channel: Channel = state["channel"]
        turn = channel.current[-1] if channel.current else None
        message = turn.messages[0] if turn and turn.messages else PactMessage()
        if others_know_more and turn and turn.coverage and turn.coverage.whole:
            return _said("The question is about all the documents, and others hold some of them.", names[1])
        if not (fault := _fault(message, check)):
            return _said("The first answer passed the check.", END)
        read_all = turn and turn.coverage and turn.coverage.finished
        if read_all and message.action.startswith("Search:") and not others_know_more:
            return _said("The documents do not answer the question.", END)
        return _said(f"The first answer failed the check. {fault}", names[1])

    def may_answer(name: str, *_: Any) -> Answering:
        return "may" if name == first else "must" if name == names[-1] else "no"

    def last_answer(messages: Sequence[PactMessage]) -> str:
        return next((message.answer or "" for message in reversed(messages) if message.sender != checker), "")

    graph.add_node(checker, checked, destinations=(names[1], END))
    graph.rules = TeamRules(may_answer=may_answer, choose_answer=last_answer)
    graph.turns += 1
    graph.add_edge(START, first)
    # The second agent has an edge from the first so that it can read it, under any history.
    graph.add_conditional_edges(first, lambda _: checker, [checker, names[1]])
    for sender, receiver in pairwise([*names[1:], END]):
        graph.add_edge(sender, receiver)


def _fault(message: PactMessage, check: Check | None) -> str:
    if not message.answer:
        return "It gave none that is settled."
    if message.cut_off:
        return "It was cut off."
    if check is None:
        return "It is unsure." if _DOUBT.search(f"{message.text}\n{message.answer}") else ""
    try:
        verdict = check(message.answer)
    except ValueError as error:  # as from int(), json.loads() or pydantic, for an answer of the wrong form
        verdict = describe(error)
    if verdict and isinstance(verdict, str):
        return verdict
    return "" if verdict else "No reason was given."


def _said(text: str, goto: str) -> Command[Any]:
    return Command(update={"channel": PactMessage(result=text)}, goto=goto)
