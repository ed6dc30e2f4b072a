"""Agents answer in parallel, revise after reading each other, and then vote."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableConfig
from langgraph.constants import END, START
from langgraph.types import Checkpointer

from pactgraph.base.effects import inline
from pactgraph.channel import History
from pactgraph.graph.team import Team
from pactgraph.message import PactMessage
from pactgraph.protocols.base import EdgeProtocol
from pactgraph.protocols.rules import TeamRules
from pactgraph.selector.selector import SelectorLike
from pactgraph.templates.common import Member, start_graph
from pactgraph.templates.vote import vote


def debate(
    agents: Sequence[Member],
    *,
    model: BaseChatModel | str | None = None,
    protocol: EdgeProtocol | str = "pact",
    history: History = "round",
    turns: int | None = None,
    budget: int | None = None,
    selector: SelectorLike | None = None,
    checkpointer: Checkpointer = None,
    name: str = "debate",
) -> Team:
    """Let every agent answer `turns` times (4 by default), then take the majority of their last answers.

    A tie goes to the agent that comes first in `agents`.
    """
    turns = 4 if turns is None else turns
    graph, names = start_graph(
        "debate", agents, model=model, protocol=protocol, history=history, turns=turns, budget=budget, selector=selector
    )

    def onward(others: list[str], state: dict[str, Any], config: RunnableConfig) -> list[str] | str:
        return END if state["channel"].turns_taken >= turns else others

    def count_votes(messages: Sequence[PactMessage]) -> str:
        latest = {message.sender: message.answer for message in messages if message.answer}
        return vote([latest[agent] for agent in names if agent in latest])

    graph.rules = TeamRules(may_answer=lambda *_: "must", choose_answer=count_votes)
    for agent in names:
        others = [other for other in names if other != agent] or names
        graph.add_edge(START, agent)
        graph.add_conditional_edges(agent, inline("next round", partial(onward, others)), [*others, END])
    return graph.compile(checkpointer, name=name)
