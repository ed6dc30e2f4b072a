"""What all templates do before they add their edges."""

from collections.abc import Callable, Sequence
from typing import Any

from langchain_core.runnables import Runnable

from pactgraph.agent import Agent
from pactgraph.errors import InputError
from pactgraph.graph.builder import PactGraph
from pactgraph.graph.team import Arrangement

Member = Agent | Runnable[Any, Any] | Callable[..., Any]

_OF_THE_TEMPLATE = ("early_stop", "store", "lean", "check")
_IF_SET = ("lean", "check", "max_cost", "prices")


def start_graph(template: str, agents: Sequence[Member], **settings: Any) -> tuple[PactGraph, list[str]]:
    """A graph with the agents as its nodes, and their names in order."""
    graph = PactGraph(**{name: value for name, value in settings.items() if name not in _OF_THE_TEMPLATE})
    graph._lean = bool(settings.get("lean"))
    # Only where they are set, as another template may be given these settings, and may not know them.
    settings = {name: value for name, value in settings.items() if value or name not in _IF_SET}
    graph._arrangement = Arrangement(template, agents, settings)
    for agent in listed(agents):
        graph.add_node(agent)
    return graph, list(graph.nodes)


def listed(agents: Sequence[Member]) -> Sequence[Member]:
    if not isinstance(agents, list | tuple) or not agents or any(isinstance(agent, str) for agent in agents):
        raise InputError("A template takes a list of at least one Agent, team or function.")
    return agents


def unused_name(wanted: str, names: Sequence[str]) -> str:
    """For a node that a template adds."""
    return unused_name(f"{wanted}_", names) if wanted in names else wanted


def adds_sources(graph: PactGraph, name: str, first: str) -> bool:
    """Whether a member may know something that `first` does not."""
    member, known = graph._members.get(name), getattr(graph._members.get(first), "documents", ())
    return (
        not isinstance(member, Agent)
        or member.has_tools
        or bool(member.retriever)
        or member.documents not in ((), known)
    )
