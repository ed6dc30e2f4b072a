"""What the nodes of one run share, and what they ask of LangGraph's internals."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from langchain_core.runnables import RunnableConfig

from pactgraph.channel import Turn
from pactgraph.tracing.spans import RunTrace
from pactgraph.turns.budget import Budget
from pactgraph.turns.prompt import Exchanges
from pactgraph.turns.streaming import AnswerStream

SCOPE = "__pactgraph_scope"
TEAM = "pactgraph_run"
"""In LangChain's metadata: which run of which team a call belongs to."""
OPENING = "__pactgraph_opening"


@dataclass(frozen=True)
class Opening:
    """How a graph starts a team that is nested in it."""

    seat: str
    turn: str
    """The id of the outer turn."""
    turns: tuple[Turn, ...]
    """What the team is shown, ending with its question."""


@dataclass
class Scope:
    """Lives for one `invoke` or `stream`. Nothing in it is needed to resume a run."""

    purse: Budget
    trace: RunTrace
    inner: bool
    """Whether it runs inside another team, and so has no user to answer."""
    opening: tuple[Turn, ...] = ()
    channels: Mapping[str, Any] = field(default_factory=dict)
    """The graph's, for their reducers."""
    in_chat: bool = False
    """Whether it is nested in a team that was asked in a chat, so that its answer may reach a person."""
    answer: AnswerStream = field(default_factory=AnswerStream)
    shown: dict[tuple[str, bool], str] = field(default_factory=dict)
    """Messages as already rendered for prompts."""
    exchanges: Exchanges = field(default_factory=dict)


def scope_of(config: RunnableConfig) -> Scope:
    scope: Scope = config["configurable"][SCOPE]
    return scope


def read_state(config: RunnableConfig, *keys: str, fresh: bool = False) -> dict[str, Any]:
    """The graph's state, whatever the node was given: `Send` and narrow input schemas hide it.

    `fresh` includes the running node's own writes.
    """
    values: dict[str, Any] = config["configurable"]["__pregel_read"](list(keys), fresh)
    return values


def send_index(config: RunnableConfig) -> int:
    """Which of this step's `Send`s started the node, from 1; or 0 if an edge did."""
    path = config["metadata"]["langgraph_path"]
    return int(path[1]) + 1 if path[0] == "__pregel_push" and isinstance(path[1], int) else 0


def others_are_running(config: RunnableConfig, deferred: list[str]) -> bool:
    """Whether a deferred node shares its step: LangGraph starts it beside other deferred nodes, and beside `Send`s."""
    return bool(read_state(config, "__pregel_tasks", *(f"branch:to:{node}" for node in deferred)))
