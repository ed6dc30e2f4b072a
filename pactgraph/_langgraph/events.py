"""`astream_events`: a team's own model calls are left out, and its answer comes as the one call of a chat model."""

from typing import Any
from uuid import uuid4

from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.runnables import RunnableConfig

_MODELS = ("chat_model", "llm")


def is_listener(handler: object) -> bool:
    """Whether it is the callback behind `astream_events`. Its class is private, and slow to import."""
    return hasattr(handler, "root_event_filter")


def listeners(config: RunnableConfig) -> list[Any]:
    callbacks: Any = config.get("callbacks")
    return [handler for handler in getattr(callbacks, "handlers", callbacks) or () if is_listener(handler)]


def keep_private(config: RunnableConfig, marker: str) -> None:
    """Leave out the model calls that have `marker` in their metadata. Listeners pay no heed to the `nostream` tag."""
    for listener in listeners(config):
        if not isinstance(listener.root_event_filter, _Filter):
            listener.root_event_filter = _Filter(listener.root_event_filter, marker)


class _Filter:
    def __init__(self, users: Any, marker: str) -> None:
        self.users, self.marker = users, marker

    def include_event(self, event: dict[str, Any], kind: str) -> bool:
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
