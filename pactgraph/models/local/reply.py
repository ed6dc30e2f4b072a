"""Follows a reply as it is written: its reasoning, its answer, and the stop string that ends it."""

from collections.abc import Sequence
from typing import NamedTuple

from pactgraph.protocols.wrappers import ReplySplitter


class Delta(NamedTuple):
    """Text that is new and final."""

    reasoning: str = ""
    answer: str = ""


class ReplyStream:
    """Takes text in any pieces. `opened` is the marker of reasoning that the prompt ends with, if any."""

    def __init__(self, *, opened: str = "", stop: Sequence[str] = ()) -> None:
        # What is streamed cannot be taken back, so a closing marker that closes nothing is left to the reply's reader.
        self._splitter = ReplySplitter(opened=opened, separate=True)
        self._stop = [text for text in stop if text]
        self._held = ""
        self._reasoned = self.answering = self.stopped = False

    @property
    def thinking(self) -> bool:
        return self._splitter.thinking

    def add(self, text: str, *, last: bool = False) -> Delta:
        if self.stopped:
            return Delta()
        reasoning, answer, _ = self._splitter.add(text, last=last)
        # The blank lines around a marker belong to neither part.
        reasoning = reasoning if self._reasoned else reasoning.lstrip()
        answer = answer if self.answering else answer.lstrip("\n")
        self._reasoned |= bool(reasoning)
        self.answering |= bool(answer)
        return Delta(reasoning, self._before_stop(self._held + answer, last))

    def _before_stop(self, text: str, last: bool) -> str:
        """The part of `text` that is sure to come before any stop string. The rest is held back."""
        if found := [text.index(stop) for stop in self._stop if stop in text]:
            self.stopped = True
            return text[: min(found)]
        doubtful = (n for stop in self._stop for n in range(1, len(stop)) if text.endswith(stop[:n]))
        sure = len(text) - (0 if last else max(doubtful, default=0))
        self._held = text[sure:]
        return text[:sure]
