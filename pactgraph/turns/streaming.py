"""Stream a run's answer to a front end while the model writes it, and nothing that precedes it."""

import re
from collections.abc import Callable
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessageChunk
from langchain_core.messages.ai import UsageMetadata
from langgraph.config import get_config
from langgraph.graph.message import push_message

from pactgraph._langgraph import events
from pactgraph.channel import Channel
from pactgraph.protocols.reply import split_reasoning

REPLY_ID = "pactgraph-"

_LONGEST_LABEL = 24
_LONGEST_REFUSAL = 32


def reply_id(channel: Channel) -> str:
    """One id for the chunks of an answer and the message that they add up to, so that clients show it once."""
    asked = channel.asked
    again = asked.origin and sum(turn.origin == asked.origin for turn in channel.turns) > 1
    return f"{REPLY_ID}{asked.origin or asked.number}" + (f"-{asked.number}" if again else "")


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
