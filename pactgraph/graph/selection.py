"""Fit a selector into a graph: what it may do with each node follows from the graph's shape."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial

from langchain_core.language_models import BaseChatModel

from pactgraph.agent import Agent, GraphAgent
from pactgraph.graph.routes import reachable
from pactgraph.graph.team import GraphDefinition, Team
from pactgraph.protocols.base import EdgeProtocol, Route
from pactgraph.selector.selector import Selector
from pactgraph.turns.client import ModelClient
from pactgraph.turns.decisions import Selection


def selection_for(
    graph: GraphDefinition,
    members: Mapping[str, Agent | Team],
    edges: Mapping[str, Mapping[str, EdgeProtocol]],
    audiences: Mapping[str, Sequence[Route]],
    client_for: Callable[[BaseChatModel | None], ModelClient],
) -> Selection | None:
    if graph.selector is None:
        return None
    readers = {name: {reader for route in routes for reader in route.readers} for name, routes in audiences.items()}
    # A template's own routers need no message.
    routed = () if graph._arrangement else [name for name, branches in graph.branches.items() if branches]
    read_by_code = {*routed, *(name for name in readers if readers[name] - members.keys())}
    clients = {
        name: client_for(member.model or graph.model)
        for name, member in members.items()
        if isinstance(member, Agent) and not isinstance(member, GraphAgent)
    }
    pairs = [(sender, reader) for sender in readers for reader in readers[sender] if reader in members]
    return Selection(
        graph.selector,
        members,
        clients,
        check=cache(partial(graph.selector._check, pairs, {name: each.name for name, each in clients.items()})),
        ahead={name: reachable(name, edges) for name in audiences},
        leaders={name for name, kind in graph._reply_formats.items() if kind.gives_orders},
        read_by_code=read_by_code,
        dispensable={name for name, member in members.items() if _only_speaks(member)} - read_by_code,
    )


def to_escalate_to(selector: Selector) -> BaseChatModel | None:
    """A model that no rule would use is not loaded."""
    used = any("escalate" in (rule.action, *rule.otherwise) for rule in selector.policy.rules)
    return selector.stronger if used else None


def _only_speaks(member: Agent | Team) -> bool:
    """A tool or a function may change anything, unless the tool is marked as MCP marks those that only read."""
    if isinstance(member, Team):
        inner = member.source._members
        return inner.keys() == member.source.nodes.keys() and all(map(_only_speaks, inner.values()))
    if isinstance(member, GraphAgent):
        return not member.has_tools
    tools = [*member.tools, *(tool for layer in member.middleware for tool in getattr(layer, "tools", None) or ())]
    return all((getattr(tool, "metadata", None) or {}).get("readOnlyHint") is True for tool in tools)
