"""What a running node learns from the private keys and handlers in its config."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from langchain_core.callbacks import BaseCallbackManager
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.pregel._messages import StreamMessagesHandler

DURABILITY = "__pregel_durability"
RESUMING = "__pregel_resuming"
RUNTIME = "__pregel_runtime"
SYNC_BY_DEFAULT = "__pactgraph_sync_by_default"
UNCHECKPOINTED = {DURABILITY: "async"}
"""For the `configurable` of a graph that has no checkpointer: LangGraph fails on one that inherits "sync"."""


def read_state(config: RunnableConfig, *keys: str, fresh: bool = False) -> dict[str, Any]:
    """The graph's state, whatever the node was given: `Send` and narrow input schemas hide it.

    `fresh` includes the running node's own writes.
    """
    values: dict[str, Any] = config["configurable"]["__pregel_read"](list(keys), fresh)
    return values


def is_resumed(config: RunnableConfig) -> bool:
    """Whether the run goes on from a checkpoint, with no new input."""
    return bool(config["configurable"].get(RESUMING))


def send_index(config: RunnableConfig) -> int:
    """Which of this step's `Send`s started the node, from 1; or 0 if an edge did."""
    path = config["metadata"]["langgraph_path"]
    return int(path[1]) + 1 if path[0] == "__pregel_push" and isinstance(path[1], int) else 0


def tasks_in_step(config: RunnableConfig, nodes: Iterable[str]) -> int:
    """How many `Send`s this step runs, and how many of `nodes` an edge has started or has waiting to start."""
    triggers = read_state(config, "__pregel_tasks", *(f"branch:to:{node}" for node in nodes))
    return len(triggers.pop("__pregel_tasks", ())) + len(triggers)


def emit(config: RunnableConfig, event: Any) -> None:
    """Write to the `custom` stream. `get_stream_writer` would give an inner graph's writer inside an agent's graph."""
    token = var_child_runnable_config.set(config)  # the event's namespace is that of the config in force
    try:
        config["configurable"][RUNTIME].stream_writer(event)
    finally:
        var_child_runnable_config.reset(token)


def reset_durability(config: RunnableConfig) -> None:
    """Keep a team's default mode from the other graphs that its node calls. In place: LangChain shares the config."""
    if config["configurable"].get(SYNC_BY_DEFAULT):
        config["configurable"].update(UNCHECKPOINTED)


def ambient_config() -> RunnableConfig:
    """The config of the runnable that this code runs in, as it is: `ensure_config` would make a copy."""
    return var_child_runnable_config.get() or {}


def is_event_listener(handler: object) -> bool:
    """Whether it is the callback behind `astream_events`.

    Any of LangChain's handlers that taps streams counts, but for `astream_log`'s, so that a rename cannot hide it.
    """
    module = type(handler).__module__
    taps = hasattr(handler, "tap_output_aiter") and module.startswith("langchain_core.")
    return hasattr(handler, "root_event_filter") or (taps and not module.endswith(".log_stream"))


def is_streamed(config: RunnableConfig) -> bool:
    """Whether somebody takes message chunks. The event-protocol handler, a subclass, takes only whole messages."""
    handlers = getattr(config.get("callbacks"), "handlers", ())
    return any(type(handler) is StreamMessagesHandler or is_event_listener(handler) for handler in handlers)


@contextmanager
def unstreamed(config: RunnableConfig) -> Iterator[RunnableConfig]:
    """For an inner graph, whose nodes' messages would otherwise reach the stream whatever its tags."""
    manager = config.get("callbacks")
    if isinstance(manager, BaseCallbackManager):
        manager = manager.copy()
        for handler in list(manager.handlers):
            if isinstance(handler, StreamMessagesHandler) or is_event_listener(handler):
                manager.remove_handler(handler)
    quiet: RunnableConfig = {**config, "callbacks": manager}
    # A graph adds the ambient config's callbacks to those that it is given.
    token = var_child_runnable_config.set(quiet)
    try:
        yield quiet
    finally:
        var_child_runnable_config.reset(token)
