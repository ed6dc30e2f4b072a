"""What a front end sees of a run: the answer in the `messages` stream, and turns and tool calls as custom events."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager
from langchain_core.messages import AIMessageChunk
from langchain_core.messages.ai import UsageMetadata
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.config import get_config
from langgraph.graph.message import push_message
from langgraph.pregel._messages import StreamMessagesHandler

from pactgraph._langgraph import events
from pactgraph.channel import Channel, Turn
from pactgraph.protocols.reply import split_reasoning

if TYPE_CHECKING:
    from pactgraph.turns.client import Caller

REPLY_ID = "pactgraph-"

_LONGEST_LABEL = 24
_LONGEST_REFUSAL = 32


def reply_id(channel: Channel) -> str:
    """One id for the chunks of an answer and the message that they add up to, so that clients show it once."""
    asked = channel.asked
    again = asked.origin and sum(turn.origin == asked.origin for turn in channel.turns) > 1
    return f"{REPLY_ID}{asked.origin or asked.number}" + (f"-{asked.number}" if again else "")


def is_streamed(config: RunnableConfig) -> bool:
    """Whether somebody takes message chunks. The event-protocol handler, a subclass, takes only whole messages."""
    handlers = getattr(config.get("callbacks"), "handlers", ())
    return any(type(handler) is StreamMessagesHandler or events.is_listener(handler) for handler in handlers)


@contextmanager
def unstreamed(config: RunnableConfig) -> Iterator[RunnableConfig]:
    """For an inner graph, whose nodes' messages would otherwise reach the stream whatever its tags."""
    manager = config.get("callbacks")
    if isinstance(manager, BaseCallbackManager):
        manager = manager.copy()
        for handler in list(manager.handlers):
            if isinstance(handler, StreamMessagesHandler) or events.is_listener(handler):
                manager.remove_handler(handler)
    quiet: RunnableConfig = {**config, "callbacks": manager}
    # A graph adds the ambient config's callbacks to those that it is given.
    token = var_child_runnable_config.set(quiet)
    try:
        yield quiet
    finally:
        var_child_runnable_config.reset(token)


class AnswerStream:
    """How much of this run's answer has gone out."""

    def __init__(self) -> None:
        self.sent = ""
        self._events = events.AnswerEvents()

    def extend(self, message_id: str, answer: str) -> None:
        if answer.startswith(self.sent):
            for word in re.findall(r"\s*\S{1,16}", answer[len(self.sent) :]):
                self._send(AIMessageChunk(content=word, id=message_id))
            self.sent = answer

    def finish(self, message_id: str, answer: str) -> None:
        # What has gone out cannot be taken back, so an answer that the model then revised follows it.
        self.extend(message_id, answer if answer.startswith(self.sent) else f"{self.sent}\n\n{answer}")
        self._send(AIMessageChunk(content="", id=message_id, chunk_position="last"), answer)

    def _send(self, chunk: AIMessageChunk, whole: str | None = None) -> None:
        push_message(chunk, state_key=None)
        self._events.send(get_config(), chunk, whole)


class AnswerFeed(BaseCallbackHandler):
    """Passes on what follows `Final Answer:` while the model writes it, and nothing before."""

    run_inline = True

    def __init__(
        self, stream: AnswerStream, message_id: str, read: Callable[[str], str | None], *, required: bool
    ) -> None:
        """`read` gives the answer in the reply so far, if that is sure to be the run's."""
        self.stream, self.message_id, self.read, self.required = stream, message_id, read, required
        self.begin(in_reasoning=False)

    def begin(self, *, in_reasoning: bool) -> None:
        self.content = "<think>" if in_reasoning else ""
        self.usages: list[UsageMetadata] = []

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **kwargs: Any) -> None:
        if chunk is None:
            return
        self.usages += filter(None, [chunk.message.usage_metadata])
        self.content += (piece := chunk.message.text)
        if piece and "answer" in self.content.lower() and (answer := self._so_far()):
            self.stream.extend(self.message_id, answer)

    def _so_far(self) -> str | None:
        text = split_reasoning(self.content)[1]
        before, _, line = text.rpartition("\n")
        # A short last line may yet turn out to be another label or a tag. JSON and markup are sent when whole.
        settled = before if len(line) < _LONGEST_LABEL and "answer" not in line.lower() else text
        answer = None if text.startswith(("{", "`")) else self.read(settled)
        if not answer or answer[0] in "*$\\(" or (not self.required and len(answer) < _LONGEST_REFUSAL):
            return None
        return answer


def report_turn(caller: "Caller", turn: Turn) -> None:
    _report(
        caller,
        type="turn",
        turn=turn.number,
        messages=[message.model_dump(mode="json") for message in turn.messages],
        input_tokens=sum(charge.usage.input_tokens for charge in turn.charges),
        output_tokens=sum(charge.usage.output_tokens for charge in turn.charges),
        **({"decisions": [each.model_dump(mode="json") for each in turn.decisions]} if turn.decisions else {}),
    )


def report_tool_call(caller: "Caller", tool: str, arguments: Any) -> None:
    _report(caller, type="tool_call", tool=tool, arguments=arguments)


def _report(caller: "Caller", **event: Any) -> None:
    caller.config["configurable"]["__pregel_runtime"].stream_writer({**event, "agent": caller.name})
