"""A model that says what it is told to, for tests."""

import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from langchain_core.callbacks import CallbackManagerForLLMRun
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import ensure_config
from pydantic import Field, PrivateAttr

from pactgraph._langgraph.namespace import enclosing_node
from pactgraph.errors import ModelError
from pactgraph.models.engine import Engine

Line = str | AIMessage | BaseException | Callable[[list[BaseMessage]], str | AIMessage]
Script = Line | Sequence[Line]


class ScriptedModel(Engine):
    """A model for testing a team without a real one: it replies from a script, and keeps the requests that it got.

    One word counts as one token.

    Args:
        script: One reply for every call, a list of replies given in order, or a mapping from node names to either.
            A reply is a text, an `AIMessage` (for tool calls), an exception to raise, or a function of the
            request's messages.
        **settings: Other fields of the model, such as `model_name`, or `max_tokens` to cut replies off.

    Example:
        >>> model = ScriptedModel(["Paris", "Tokyo"])
        >>> model.invoke("Capital of France?").text, model.invoke("And of Japan?").text
        ('Paris', 'Tokyo')
        >>> model.requests[1][0].text
        'And of Japan?'
    """

    model_name: str = "scripted"
    script: Any = Field(repr=False)
    requests: list[list[BaseMessage]] = Field(default_factory=list, repr=False)
    """Every request's messages, in order."""
    requests_by: dict[str, list[list[BaseMessage]]] = Field(default_factory=dict, repr=False)
    """The same, by the node that made them."""
    _lock: threading.Lock = PrivateAttr(default_factory=threading.Lock)

    def __init__(self, script: Script | Mapping[str, Script], **settings: Any) -> None:
        super().__init__(**{"script": script, **settings})

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def count_tokens(self, text: str) -> int:
        return len(text.split())

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        # LangChain gives a streamed call no run manager.
        metadata = run_manager.metadata if run_manager else ensure_config().get("metadata", {})
        line = self._next_line(messages, _node(metadata))
        if isinstance(line, BaseException):
            raise line
        line = line(messages) if callable(line) else line
        reply = AIMessage(line) if isinstance(line, str) else line.model_copy(deep=True)
        words = _words(reply.text)
        if len(words) > (cap := kwargs.get("max_tokens") or self.max_tokens):
            reply.content, reply.response_metadata = "".join(words[:cap]), {"finish_reason": "length"}
        read = sum(self.count_tokens(message.text) for message in messages)
        written = self.count_tokens(reply.text)
        if reply.usage_metadata is None:
            reply.usage_metadata = {"input_tokens": read, "output_tokens": written, "total_tokens": read + written}
        return ChatResult(generations=[ChatGeneration(message=reply)])

    def _stream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> Iterator[ChatGenerationChunk]:
        reply = self._generate(messages, stop, run_manager, **kwargs).generations[0].message
        for word in _words(reply.text):
            yield ChatGenerationChunk(message=AIMessageChunk(content=word))
        rest = reply.model_dump(include={"tool_calls", "usage_metadata", "response_metadata", "additional_kwargs"})
        yield ChatGenerationChunk(message=AIMessageChunk(content="", **rest))

    def _next_line(self, messages: list[BaseMessage], node: str) -> Line:
        with self._lock:
            self.requests.append(messages)
            self.requests_by.setdefault(node, []).append(messages)
            script, made = self.script, len(self.requests)
            if isinstance(script, Mapping):
                script, made = script.get(node, ()), len(self.requests_by[node])
        if not isinstance(script, list | tuple):
            return script  # type: ignore[no-any-return]
        if made > len(script):
            raise ModelError(f"The script has {len(script)} replies, and {node or 'the caller'} asked for one more.")
        return script[made - 1]  # type: ignore[no-any-return]


def _node(metadata: Mapping[str, Any]) -> str:
    """The node that calls. In a LangChain agent that is always `model`, so it is the node around the agent."""
    node: str = metadata.get("langgraph_node", "")
    return (enclosing_node(metadata) or node) if node == "model" else node


def _words(text: str) -> list[str]:
    return re.findall(r"\s*\S+\s*", text)
