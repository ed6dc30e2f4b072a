"""Stream a run's answer to a front end while the model writes it, and nothing that precedes it."""

import re
from collections.abc import Callable
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.messages.ai import UsageMetadata
from langgraph.config import get_config
from langgraph.graph.message import push_message

from pactgraph._langgraph import events
from pactgraph.base.text import well_formed
from pactgraph.channel import Channel
from pactgraph.models.usage import reasoning_of
from pactgraph.protocols.wrappers import ReplySplitter

REPLY_ID = "pactgraph-"

_READINGS = 64
"""The search for the answer's start reads each character this often at most, however a reply loops."""
_HIGH_SURROGATES = "".join(map(chr, range(0xD800, 0xDC00)))


def reply_id(channel: Channel) -> str:
    """One id for the chunks of an answer and the message that they add up to, so that clients show it once."""
    asked = channel.asked
    again = asked.origin and sum(turn.origin == asked.origin for turn in channel.turns) > 1
    return f"{REPLY_ID}{asked.origin or asked.number}" + (f"-{asked.number}" if again else "")


class AnswerStream:
    """How much of this run's answer has gone out."""

    def __init__(self) -> None:
        self.sent: list[str] = []
        self._events = events.AnswerEvents()

    def append(self, message_id: str, text: str) -> None:
        for word in filter(None, re.findall(r"\s*\S{0,16}", text)):
            self._send(AIMessageChunk(content=word, id=message_id))
            self.sent.append(word)

    def finish(self, message_id: str, answer: str) -> None:
        sent = "".join(self.sent)
        # What has gone out cannot be taken back, so an answer that has changed since follows it.
        self.append(message_id, answer[len(sent) :] if answer.startswith(sent) else f"\n\n{answer}")
        self._send(AIMessageChunk(content="", id=message_id, chunk_position="last"), answer)

    def _send(self, chunk: AIMessageChunk, whole: str | None = None) -> None:
        push_message(chunk, state_key=None)
        self._events.send(get_config(), chunk, whole)


class AnswerFeed(BaseCallbackHandler):
    """Passes on the answer while the model writes it, and neither the reasoning nor the fields before it."""

    run_inline = True

    def __init__(self, stream: AnswerStream, message_id: str, read: Callable[[str], str | None]) -> None:
        """`read` gives the answer in the reply so far, once all that follows is sure to belong to it."""
        self.stream, self.message_id, self.read = stream, message_id, read
        self.begin(in_reasoning=False)

    def begin(self, *, in_reasoning: bool) -> None:
        """Start on a reply. With `in_reasoning`, nothing is public until a marker has ended the reasoning."""
        self.usages: list[UsageMetadata] = []
        self._splitter, self._in_reasoning = ReplySplitter(), in_reasoning
        self._unsent: list[str] = []
        self._length = self._characters_read = 0
        self._recent, self._has_label, self._answering = "", False, False
        self._written: list[str] = []

    def so_far(self) -> AIMessage:
        """All that the model has written, to count what a broken reply cost."""
        return AIMessage("".join(self._written), usage_metadata=self.usages[-1] if self.usages else None)

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **kwargs: Any) -> None:
        if chunk is None:
            return
        self.usages += filter(None, [chunk.message.usage_metadata])
        self._written += reasoning_of(chunk.message), chunk.message.text
        if not self._splitter.has_thought and reasoning_of(chunk.message):
            self._splitter.has_thought = True
        piece = self._splitter.add(chunk.message.text)
        if piece.restart:
            self._unsent, self._answering = [], False
        if not piece.text:
            return
        self._unsent.append(piece.text)
        # Space may prove to be the end of the reply, and half a surrogate pair needs its other half.
        certain = piece.text.rstrip(_HIGH_SURROGATES).rstrip()
        if self._answering and certain:
            text, self._unsent = "".join([*self._unsent[:-1], certain]), [piece.text[len(certain) :]]
            self.stream.append(self.message_id, well_formed(text).replace("\r\n", "\n"))
        elif not self._answering and self._may_have_begun(piece.text) and certain:
            text = "".join([*self._unsent[:-1], certain])
            self._characters_read += len(text)
            if answer := self.read(well_formed(text).lstrip()):
                self.stream.append(self.message_id, answer)
                self._unsent, self._answering = [piece.text[len(certain) :]], True

    def _may_have_begun(self, text: str) -> bool:
        """Note `text`, and say whether to look for the answer now."""
        self._recent, self._length = self._recent[-5:] + text.lower(), self._length + len(text)
        self._has_label = self._has_label or "answer" in self._recent
        private = self._in_reasoning and not self._splitter.has_thought
        affordable = self._characters_read <= _READINGS * self._length
        return self._has_label and affordable and not (private or self.stream.sent)
