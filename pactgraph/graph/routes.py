"""Who may read each sender, and under which protocol."""

from collections.abc import Collection, Iterable, Mapping

from langgraph.constants import END

from pactgraph.errors import InputError
from pactgraph.protocols.base import EdgeProtocol, Route, TurnView


def routes_from(
    sender: str,
    edges: Mapping[str, EdgeProtocol],
    listeners: Collection[str],
    nodes: Collection[str],
    default: EdgeProtocol,
) -> tuple[Route, ...]:
    """A reader gets its own edge's protocol, and those who listen to everyone get the default, which comes first."""
    readers: dict[EdgeProtocol, list[str]] = {default: []}
    for name in nodes:
        if name in edges:
            readers.setdefault(edges[name], []).append(name)
        elif name in listeners and name != sender:
            readers[default].append(name)
    routes = tuple(Route(protocol, tuple(names)) for protocol, names in readers.items() if names)
    return routes or (Route(edges.get(END, default), ()),)


def leading_protocol(sender: str, routes: tuple[Route, ...], edges: Collection[str]) -> EdgeProtocol:
    """The protocol whose demands the sender's one generation follows. It refuses routes that would need two."""
    view = TurnView(sender)
    lead = next((route for route in routes if route.protocol.instructions(view)), routes[0])
    asked = lead.protocol.instructions(view)
    for route in routes:
        if route.protocol.thinking != lead.protocol.thinking or route.protocol.instructions(view) not in ("", asked):
            shared = any(reader not in edges for reader in route.readers + lead.readers)
            way_out = ", or a history (last, inbox) under which only those with an edge read it" if shared else ""
            raise InputError(
                f"{sender} generates once a turn, but {_describe(sender, lead, edges)} and "
                f"{_describe(sender, route, edges)} need different generations. Give them one protocol{way_out}."
            )
    return lead.protocol


def _describe(sender: str, route: Route, edges: Collection[str]) -> str:
    pairs = (f"{sender} -> {reader}{'' if reader in edges else ' by shared history'}" for reader in route.readers)
    return f"{', '.join(pairs)} ({route.protocol.name})"


def reachable(start: str, edges: Mapping[str, Iterable[str]]) -> set[str]:
    """The nodes that one or more edges lead to from `start`."""
    seen, frontier = set[str](), {start}
    while frontier := {receiver for sender in frontier for receiver in edges.get(sender, ())} - seen:
        seen |= frontier
    return seen
