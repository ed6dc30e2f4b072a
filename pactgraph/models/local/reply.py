"""Sorts a reply, as it is written, into reasoning and answer."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

THINK, END_THINK = "<think>", "</think>"


class Delta(NamedTuple):
    """Text that is new and final."""

    reasoning: str = ""
    answer: str = ""


class ReasoningSplitter:
    """Takes text in any pieces, and holds back what may yet turn out to be a think tag or a stop string."""

    def __init__(self, *, thinking: bool, stop: Sequence[str] = ()) -> None:
        self.phase: Literal["opening", "thinking", "answering", "stopped"] = "thinking" if thinking else "opening"
        self._stop = [text for text in stop if text]
        self._held = ""
        self._after_tag = thinking

    def add(self, text: str) -> Delta:
        self._held += text
        reasoning = answer = ""
        if self.phase == "opening":
            start = self._held.lstrip()
            if start.startswith(THINK):
                self.phase, self._held, self._after_tag = "thinking", start.removeprefix(THINK), True
            elif not THINK.startswith(start):
                self.phase = "answering"
        if self.phase == "thinking":
            reasoning, ended = self._release([END_THINK])
            if ended:
                self.phase, self._after_tag = "answering", True
        if self.phase == "answering":
            answer, ended = self._release(self._stop)
            if ended:
                self.phase = "stopped"
        return Delta(reasoning, answer)

    def flush(self) -> Delta:
        """What was held back, now that nothing will follow it."""
        held, self._held = self._held, ""
        if self.phase == "stopped":
            return Delta()
        return Delta(reasoning=held) if self.phase == "thinking" else Delta(answer=held)

    def _release(self, ends: Iterable[str]) -> tuple[str, bool]:
        """The text that is sure to come before any of `ends`, and whether one was reached."""
        if self._after_tag:
            self._held = self._held.lstrip()
            self._after_tag = not self._held
        held = self._held
        if found := [(held.index(end), len(end)) for end in ends if end in held]:
            at, length = min(found)
            self._held = held[at + length :]
            return held[:at], True
        doubtful = max((n for end in ends for n in range(1, len(end)) if held.endswith(end[:n])), default=0)
        self._held = held[len(held) - doubtful :]
        return held[: len(held) - doubtful], False
