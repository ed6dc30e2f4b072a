"""Setting B: each agent speaks once, in order, and the last one answers."""

from collections.abc import Sequence
from itertools import pairwise

from langchain_core.language_models import BaseChatModel
from langgraph.constants import END, START
from langgraph.types import Checkpointer

from pactgraph.channel import History
from pactgraph.graph.team import Team
from pactgraph.protocols.base import EdgeProtocol
from pactgraph.selector.selector import SelectorLike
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
) -> Team:
    """Run the agents in order. With fewer `turns` than agents, the last to get a turn answers."""
    turns = len(listed(agents)) if turns is None else turns
    graph, names = start_graph(
        "pipeline",
        agents,
        model=model,
        protocol=protocol,
        history=history,
        turns=turns,
        budget=budget,
        selector=selector,
    )
    for sender, receiver in pairwise([START, *names, END]):
        graph.add_edge(sender, receiver)
    return graph.compile(checkpointer, name=name)
