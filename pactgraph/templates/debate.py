"""Agents answer in parallel, revise after reading each other, and then vote."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableConfig
from langgraph.constants import END, START
from langgraph.store.base import BaseStore
from langgraph.types import Checkpointer

from pactgraph.base.effects import inline
from pactgraph.channel import History
from pactgraph.graph.team import Team
from pactgraph.models.prices.parsing import Pricing
from pactgraph.protocols.base import EdgeProtocol
from pactgraph.protocols.rules import TeamRules
from pactgraph.selector.selector import SelectorLike
from pactgraph.templates import lean_debate
from pactgraph.templates.common import Member, start_graph
from pactgraph.templates.vote import count_votes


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
    keep_going: bool = False,
    store: BaseStore | None = None,
    context_schema: type[Any] | None = None,
    lean: bool = False,
    max_cost: float | None = None,
    prices: Pricing | None = None,
) -> Team:
    """Let the agents answer in parallel and revise, then take the majority of their last answers.

    Args:
        agents: Agents, functions or teams. A tie goes to the one that comes first.
        model: For the agents that have none: a LangChain chat model, or a string as for `load_model`.
        protocol: What crosses each edge: a protocol's name, or an `EdgeProtocol`.
        history: Which messages an agent reads: `all`, `last`, `round` or `inbox`.
        turns: How many times each agent answers. 4 by default.
        budget: The most tokens that a question may take.
        selector: A `Selector`, a `Policy` or a policy's file, to decide how each edge is used.
        checkpointer: A LangGraph checkpointer.
        name: The team's name in traces, and in a team that holds it.
        keep_going: Whether to go on without an agent or a nested team that fails. `channel.failures` then names it.
        store: A LangGraph store, for tools and functions.
        context_schema: The type of the `context` that a run is given, as in LangGraph.
        lean: Whether to start with the first two agents alone, and to stop as soon as the answers agree.
        max_cost: The most that a question may cost, in dollars. Enough is kept back for an answer.
        prices: `Prices` for all models, or a mapping from model names to them, in place of the published ones.

    Example:
        >>> from pactgraph import Agent, ScriptedModel, debate
        >>> model = ScriptedModel({"a": "Final Answer: 381", "b": "Final Answer: 391", "c": "Final Answer: 391"})
        >>> team = debate([Agent("a"), Agent("b"), Agent("c")], model=model, protocol="conclusion", turns=2)
        >>> team.invoke({"question": "What is 17 * 23?"})["answer"]
        '391'
    """
    turns = 4 if turns is None else turns
    graph, names = start_graph(
        "debate",
        agents,
        model=model,
        protocol=protocol,
        history=history,
        turns=turns,
        budget=budget,
        max_cost=max_cost,
        prices=prices,
        selector=selector,
        keep_going=keep_going,
        store=store,
        context_schema=context_schema,
        lean=lean,
    )
    if lean:
        lean_debate.wire(graph, names)
        return graph.compile(checkpointer, name=name, store=store)

    def onward(others: list[str], state: dict[str, Any], config: RunnableConfig) -> list[str] | str:
        return END if state["channel"].turns_taken >= turns else others

    graph.rules = TeamRules(may_answer=lambda *_: "must", choose_answer=partial(count_votes, names))
    for agent in names:
        others = [other for other in names if other != agent] or names
        graph.add_edge(START, agent)
        graph.add_conditional_edges(agent, inline("next round", partial(onward, others)), [*others, END])
    return graph.compile(checkpointer, name=name, store=store)
