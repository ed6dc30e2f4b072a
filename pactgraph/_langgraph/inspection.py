"""What LangGraph records about a graph and its runs, and offers no public way to read."""

from collections.abc import Mapping, Sequence
from typing import Any

from langgraph.checkpoint.base import Checkpoint
from langgraph.constants import START
from langgraph.pregel._checkpoint import LATEST_VERSION

CHECKPOINT_VERSION = LATEST_VERSION
"""The format of the checkpoints that the installed LangGraph writes."""
_TRIGGER = "branch:to:"
_NODE_STEP = "seq:step:"


def nodes_called(checkpoint: Checkpoint) -> set[str]:
    """The nodes that a thread has run, or was about to."""
    return {key.removeprefix(_TRIGGER) for key in checkpoint["channel_versions"] if key.startswith(_TRIGGER)}


def arriving_input(checkpoint: Checkpoint) -> dict[str, Any]:
    """A run's input, which is not in the state until the first step has run."""
    arriving = checkpoint["channel_values"].get(START)
    return arriving if isinstance(arriving, dict) else {}


def tools_of(graph: Any) -> list[Any]:
    """The tools of a compiled agent, such as `create_agent` returns."""
    node = graph.nodes.get("tools")
    return list(getattr(node.bound, "tools_by_name", {}).values()) if node else []


def is_node_run(name: str, tags: Sequence[str], metadata: Mapping[str, Any]) -> bool:
    """Whether a callback's chain is a node itself, and not something that runs in one."""
    return name == metadata.get("langgraph_node") and any(tag.startswith("graph:step:") for tag in tags)


def step_in_node(tags: Sequence[str]) -> int:
    """A node's steps are its own work (1), a write that makes no run, and its conditional edges. 0 is no step."""
    numbers = (tag.removeprefix(_NODE_STEP) for tag in tags if tag.startswith(_NODE_STEP))
    return next((int(number) for number in numbers if number.isdigit()), 0)
