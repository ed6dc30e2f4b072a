"""What all templates do before they add their edges."""

from collections.abc import Callable, Sequence
from typing import Any

from langchain_core.runnables import Runnable

from pactgraph.agent import Agent
from pactgraph.errors import InputError
from pactgraph.graph.builder import PactGraph
from pactgraph.graph.team import Arrangement

Member = Agent | Runnable[Any, Any] | Callable[..., Any]


def start_graph(template: str, agents: Sequence[Member], **settings: Any) -> tuple[PactGraph, list[str]]:
    """A graph with the agents as its nodes, and their names in order."""
    graph = PactGraph(**{name: value for name, value in settings.items() if name not in ("early_stop", "store")})
    graph._arrangement = Arrangement(template, agents, settings)
    for agent in listed(agents):
        graph.add_node(agent)
    return graph, list(graph.nodes)


def listed(agents: Sequence[Member]) -> Sequence[Member]:
    if not isinstance(agents, list | tuple) or not agents or any(isinstance(agent, str) for agent in agents):
        raise InputError("A template takes a list of at least one Agent, team or function.")
    return agents
