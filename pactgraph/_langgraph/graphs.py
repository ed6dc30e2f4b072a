"""What building a team needs of `StateGraph` beyond its documented verbs."""

import copy
from collections.abc import Mapping
from typing import Any, TypeVar

from langgraph.graph import StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Checkpointer

Graph = StateGraph[Any, Any, Any, Any]
Compiled = CompiledStateGraph[Any, Any, Any, Any]
G = TypeVar("G", bound=Graph)
C = TypeVar("C", bound=Compiled)


def all_edges(graph: Graph) -> set[tuple[str, str]]:
    """The unconditional edges, with those that join several senders."""
    return graph.edges | {(sender, receiver) for senders, receiver in graph.waiting_edges for sender in senders}


def is_managed(hint: Any) -> bool:
    """Whether a state key is one that LangGraph fills in, such as `RemainingSteps`."""
    return "langgraph.managed" in repr(hint)


def rerouted(branch: Any, path: Any, ends: Any) -> Any:
    """A conditional edge with another router and other ends."""
    return branch._replace(path=path, ends=ends)


def copy_as(kind: type[G], graph: Graph) -> G:
    """A graph of another class with the same nodes and edges, which can be changed apart from the original."""
    other = kind.__new__(kind)
    vars(other).update({name: copy.copy(vars(graph)[name]) for name in vars(StateGraph(graph.state_schema))})
    other.compiled = False
    return other


def compile_as(
    kind: type[C],
    graph: Graph,
    checkpointer: Checkpointer,
    options: Mapping[str, Any],
    *,
    routed_on_output: list[str],
    subgraphs: Mapping[str, Compiled],
) -> C:
    """Compile to a subclass.

    The routers of the nodes in `routed_on_output` take their node's output in place of a copy of the state.
    `subgraphs` names the graphs that nodes run, which LangGraph cannot find inside a runnable.
    """
    later = {name: graph.branches.pop(name) for name in routed_on_output}
    compiled = graph.compile(checkpointer, **options)
    graph.branches |= later
    for sender, branches in later.items():
        for name, branch in branches.items():
            compiled.attach_branch(sender, name, branch, with_reader=False)
    for name, inner in subgraphs.items():
        compiled.nodes[name].subgraphs = [inner]
    compiled.__class__ = kind
    return compiled  # type: ignore[return-value]
