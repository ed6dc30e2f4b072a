"""LangChain's tree of runs, with the agent that each belongs to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from opentelemetry.trace import Span

from pactgraph._langgraph.inspection import is_node_run, step_in_node
from pactgraph.measure import names
from pactgraph.measure.calls import MeasuredCall
from pactgraph.measure.provenance import Source
from pactgraph.turns.context import TEAM

Kind = Literal["chain", "prompt", "node", "router", "tool", "retriever", "model"]


@dataclass(eq=False)
class Actor:
    """One stretch of an agent's work. Its span starts when it is first needed, and ends with its frame."""

    name: str
    frame: "Frame"
    span: Span | None = None
    is_default: bool = False
    """Whether it has only the app's name, for want of its own."""


@dataclass(eq=False)
class Frame:
    """One run of a chain, node, tool or model."""

    kind: Kind
    name: str
    parent: "Frame | None"
    metadata: Mapping[str, Any]
    started: int
    """The serial number of the last thing written before it."""
    actor: Actor = field(init=False)
    """On whose account its children run."""
    actors: list[Actor] = field(default_factory=list)
    caller: Actor | None = None
    """For a tool, the agent that asked for it."""
    span: Span | None = None
    call: MeasuredCall | None = None
    last_reply: Source | None = None
    """The latest reply of any model under it."""
    last_call: tuple[str, str | None, int] | None = None
    """The client, reply id and start of the latest call directly under it."""
    is_graph: bool = False
    step: int = 0
    """For a node, the latest of its steps that has started."""
    routing: bool = False

    def __post_init__(self) -> None:
        parent = self.parent
        self.in_team: bool = TEAM in self.metadata
        self.in_graph: bool = self.kind == "node" or bool(parent and parent.in_graph)
        self.nested: bool = bool(parent and (parent.nested or parent.kind in ("node", "router", "tool")))

    def add_actor(self, name: str) -> Actor:
        self.actors.append(Actor(names.as_sender(name), self))
        return self.actors[-1]

    def spans(self) -> list[Span]:
        """Those that end with it, innermost first. A tool's lies between its caller's and its subagent's."""
        spans = [actor.span for actor in reversed(self.actors)]
        spans.insert(1 if self.kind == "tool" else 0, self.span)
        return [span for span in spans if span is not None]

    def lineage(self) -> "list[Frame]":
        frames = [self]
        while frames[-1].parent:
            frames.append(frames[-1].parent)
        return frames


def chain_kind(parent: Frame | None, name: str, tags: Sequence[str], metadata: Mapping[str, Any]) -> Kind:
    if is_node_run(name, tags, metadata):
        return "node"
    if parent and parent.kind == "node":
        step = step_in_node(tags)
        # Conditional edges follow a gap in the steps.
        parent.routing = parent.routing or step > max(parent.step, 1) + 1 or parent.name == "__start__"
        parent.step = max(parent.step, step)
        if parent.routing and step > 1:
            return "router"
    return "chain"


def assign(frame: Frame, app: str, caller: str | None) -> None:
    """Decide whose work `frame` is. `caller` is the agent whose reply asked for it, if it is a tool."""
    parent, name, metadata = frame.parent, frame.name, frame.metadata
    if parent is None:
        # A callback that is bound to one model sees no graph, but the model's metadata names its place in one.
        node = str(metadata.get("langgraph_node") or "__")
        place = metadata.get("lc_agent_name") or (None if names.is_machinery(node, in_team=frame.in_team) else node)
        frame.actor = frame.add_actor(str(place or app))
        frame.actor.is_default = not place
    else:
        frame.actor = parent.actor
    if frame.kind == "node":
        _assign_node(frame)
    elif frame.kind == "tool":
        caller = caller or frame.actor.name
        frame.caller = frame.actor if caller == frame.actor.name else frame.add_actor(caller)
        frame.actor = frame.add_actor(name)
    elif frame.kind == "router":
        frame.actor = frame.add_actor(name if names.is_chosen(name) else f"{frame.actor.name} router")
    elif frame.kind in ("chain", "model") and not (frame.in_graph or frame.nested) and names.is_chosen(name):
        frame.actor = frame.add_actor(name)


def _assign_node(node: Frame) -> None:
    graph = node.parent
    if graph and not graph.is_graph and graph.kind == "chain":
        graph.is_graph = True
        holder = next((frame for frame in graph.lineage() if frame.kind in ("node", "tool")), None)
        # A graph goes by the node that holds it, unless that is no name. A tool is a verb, so the graph's comes first.
        by_its_own = (
            graph.metadata.get("lc_agent_name") == graph.name
            or graph.actor.is_default
            or (holder is not None and holder.kind == "tool" and not graph.in_team)
            or (holder is not None and holder.kind == "node" and not holder.actors)
        )
        if by_its_own and names.is_chosen(graph.name) and not names.is_called(graph.actor.name, graph.name):
            graph.actor = graph.add_actor(graph.name)
    node.actor = graph.actor if graph else node.actor
    in_team_itself = node.in_team and not (graph and graph.parent and _same_team(graph, graph.parent))
    if not names.is_machinery(node.name, in_team=in_team_itself):
        inner = graph is not None and graph.nested
        name = names.under(node.actor.name, node.name) if inner else node.name
        node.actor = node.add_actor(name)


def _same_team(one: Frame, other: Frame) -> bool:
    return one.metadata.get(TEAM) == other.metadata.get(TEAM)
