"""Which node a call comes from when graphs are nested. LangGraph names only the innermost one in public."""

from collections.abc import Mapping
from typing import Any


def enclosing_node(metadata: Mapping[str, Any]) -> str | None:
    """The node that runs the graph whose node made a call with this metadata, if that graph is inside another."""
    # A part with no task id only numbers the graphs that one node has run.
    parts: list[str] = metadata.get("langgraph_checkpoint_ns", "").split("|")
    nodes = [part.partition(":")[0] for part in parts if ":" in part]
    return nodes[-2] if len(nodes) > 1 else None
