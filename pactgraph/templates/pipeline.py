"""Setting B: each agent speaks once, in order, and the last one answers."""

from collections.abc import Callable, Sequence
from inspect import iscoroutinefunction
from itertools import pairwise
from typing import Any

from langchain_core.language_models import BaseChatModel
from langgraph.constants import END, START
from langgraph.store.base import BaseStore
from langgraph.types import Checkpointer

from pactgraph.channel import History
from pactgraph.errors import InputError
from pactgraph.graph.team import Team
from pactgraph.models.prices.parsing import Pricing
from pactgraph.protocols.base import EdgeProtocol
from pactgraph.selector.selector import SelectorLike
from pactgraph.templates import lean_pipeline
from pactgraph.templates.common import Member, listed, start_graph


def pipeline(
    agents: Sequence[Member],
    *,
    model: BaseChatModel | str | None = None,
    protocol: EdgeProtocol | str = "pact",
    history: History = "all",
    turns: int | None = None,
    budget: int | None = None,
    selector: SelectorLike | None = None,
    checkpointer: Checkpointer = None,
    name: str = "pipeline",
    keep_going: bool = False,
    store: BaseStore | None = None,
    context_schema: type[Any] | None = None,
    lean: bool = False,
    check: Callable[[str], object] | None = None,
    max_cost: float | None = None,
    prices: Pricing | None = None,
) -> Team:
    """Run the agents in order. The last one answers.

    Args:
        agents: Agents, functions or teams, in the order in which they speak.
        model: For the agents that have none: a LangChain chat model, or a string as for `load_model`.
        protocol: What crosses each edge: a protocol's name, or an `EdgeProtocol`.
        history: Which messages an agent reads: `all`, `last`, `round` or `inbox`.
        turns: One for each agent by default. With fewer, the last to get a turn answers.
        budget: The most tokens that a question may take.
        selector: A `Selector`, a `Policy` or a policy's file, to decide how each edge is used.
        checkpointer: A LangGraph checkpointer.
        name: The team's name in traces, and in a team that holds it.
        keep_going: Whether to go on without an agent or a nested team that fails. `channel.failures` then names it.
        store: A LangGraph store, for tools and functions.
        context_schema: The type of the `context` that a run is given, as in LangGraph.
        lean: Whether the first agent answers, and the others are called only if that answer fails a check.
        check: For a lean pipeline. It takes the first answer, and returns True, or False or what is wrong with it.
        max_cost: The most that a question may cost, in dollars. Enough is kept back for an answer.
        prices: `Prices` for all models, or a mapping from model names to them, in place of the published ones.

    Example:
        >>> from pactgraph import Agent, ScriptedModel, pipeline
        >>> model = ScriptedModel({"planner": "Add 17 * 20 and 17 * 3.", "solver": "Final Answer: 391"})
        >>> team = pipeline([Agent("planner"), Agent("solver")], model=model, protocol="conclusion")
        >>> team.invoke({"question": "What is 17 * 23?"})["answer"]
        '391'
    """
    turns = len(listed(agents)) if turns is None else turns
    graph, names = start_graph(
        "pipeline",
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
        check=check,
    )
    if check and (iscoroutinefunction(check) or not (lean and callable(check) and min(turns, len(names)) > 1)):
        raise InputError("check is a function that is not async, for a pipeline with lean=True and at least two turns.")
    if lean and min(turns, len(names)) > 1:
        lean_pipeline.wire(graph, names, check)
    else:
        for sender, receiver in pairwise([START, *names, END]):
            graph.add_edge(sender, receiver)
    return graph.compile(checkpointer, name=name, store=store)
