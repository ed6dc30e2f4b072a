"""Which node a call comes from when graphs are nested. LangGraph names only the innermost one in public."""

from collections.abc import Mapping
from typing import Any


def enclosing_node(metadata: Mapping[str, Any]) -> str | None:
    """The node that runs the graph whose node made a call with this metadata, if that graph is inside another."""
    # A part with no task id only numbers the graphs that one node has run.
    parts = task_of(metadata).split("|")
    nodes = [part.partition(":")[0] for part in parts if ":" in part]
    return nodes[-2] if len(nodes) > 1 else None


def task_of(metadata: Mapping[str, Any]) -> str:
    """`node:id` for the run of a node that made a call with this metadata, after those of the nodes around it."""
    return str(metadata.get("langgraph_checkpoint_ns", ""))
