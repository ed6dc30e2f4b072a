"""`astream_events`: a team's own model calls are left out, and its answer comes as the one call of a chat model."""

from typing import Any
from uuid import uuid4

from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.runnables import RunnableConfig

from pactgraph._langgraph.runtime import is_event_listener
from pactgraph.errors import PactError

_MODELS = ("chat_model", "llm")


def listeners(config: RunnableConfig) -> list[Any]:
    callbacks: Any = config.get("callbacks")
    return [handler for handler in getattr(callbacks, "handlers", callbacks) or () if is_event_listener(handler)]


def keep_private(config: RunnableConfig, marker: str) -> None:
    """Leave out the model calls that have `marker` in their metadata. Listeners pay no heed to the `nostream` tag.

    It fails closed: the run does not start unless each listener is seen to consult the filter.
    """
    for listener in listeners(config):
        ours = getattr(listener, "root_event_filter", None)
        if ours is not None and hasattr(listener, "_send") and not isinstance(ours, _Filter):
            ours = listener.root_event_filter = _Filter(ours, marker)
            probe = {"event": "on_chat_model_start", "name": "", "data": {}, "tags": [], "metadata": {marker: ""}}
            listener._send(probe, "chat_model")
        if not (isinstance(ours, _Filter) and ours.consulted):
            raise PactError(
                "This version of langchain-core would put the agents' private model calls into astream_events, so the "
                "run was not started. Use stream() or astream() instead, or upgrade pactgraph."
            )


class _Filter:
    def __init__(self, users: Any, marker: str) -> None:
        self.users, self.marker, self.consulted = users, marker, False

    def include_event(self, event: dict[str, Any], kind: str) -> bool:
        self.consulted = True
        if self.marker in event["metadata"]:
            # An agent's tools run in a chain whose input is the reply that called them.
            is_node = any(tag.startswith("graph:step:") for tag in event["tags"])
            if kind in _MODELS or (kind == "chain" and event["name"] == "tools" and not is_node):
                return False
        return bool(self.users.include_event(event, kind))


class AnswerEvents:
    def __init__(self) -> None:
        self.run_id = ""

    def send(self, config: RunnableConfig, chunk: AIMessageChunk, whole: str | None = None) -> None:
        """Pass on a chunk. `whole`, the finished answer, comes with the last."""
        if not (heard_by := listeners(config)):
            return
        events: list[tuple[str, dict[str, Any]]] = [] if self.run_id else [("start", {"input": {"messages": []}})]
        events.append(("stream", {"chunk": chunk}))
        if whole is not None:
            events.append(("end", {"output": AIMessage(whole, id=chunk.id)}))
        self.run_id = self.run_id or str(uuid4())
        metadata = {key: value for key, value in config["metadata"].items() if not key.startswith("pactgraph_")}
        parent = getattr(config["callbacks"], "parent_run_id", None)
        for listener in heard_by:
            parents = [*listener._get_parent_ids(parent), str(parent)] if parent else []
            run = {"run_id": self.run_id, "name": "answer", "tags": [], "metadata": metadata, "parent_ids": parents}
            for stage, data in events:
                listener._send({"event": f"on_chat_model_{stage}", "data": data, **run}, "chat_model")
