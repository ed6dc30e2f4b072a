"""Name each agent as the app's owner would, and not after the framework's parts."""

import re

from pactgraph.message import USER

_LOOP_NODE = re.compile(
    r"model|agent|tools|llm|call_model|llm_call|tool_node|(pre|post)_model_hook|generate_structured_response"
    r"|.*\.(before|after)_(model|agent)"
)
_NO_NAME = re.compile(r"|LangGraph|Unnamed|<lambda>|Runnable[A-Z].*")


def is_chosen(name: str) -> bool:
    """Whether someone gave a graph, chain or function this name."""
    return not _NO_NAME.fullmatch(name)


def is_machinery(node: str, *, in_team: bool) -> bool:
    """Whether a node is a step of one agent's loop, and not an agent. A team's nodes are all named by its owner."""
    return node.startswith("__") or (not in_team and _LOOP_NODE.fullmatch(node) is not None)


def under(outer: str, name: str) -> str:
    """The name of a subgraph's node, as for a nested team."""
    return outer if is_called(outer, name) else f"{outer}/{name}"


def is_called(path: str, name: str) -> bool:
    return path.rpartition("/")[2] == name


def as_sender(name: str) -> str:
    # In a run, a turn from `user` is a question.
    return f"{name} (node)" if name == USER else name
