"""Make a request smaller after the model has said that it does not fit. Sizes are in characters."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from langchain_core.messages import BaseMessage

from pactgraph.errors import ContextError
from pactgraph.turns.folding import chars, shorten_loop
from pactgraph.turns.window import Window

_CHARS_PER_TOKEN = 3
"""On the low side, for a refusal that gives the context's size and not the prompt's."""
_ANY_CONTEXT = 4000
_log = logging.getLogger("pactgraph")


@dataclass(frozen=True)
class RequestParts:
    """A request has the turn's tool calls either as messages, beside the tools' schemas, or as plain results."""

    window: Window
    exchange: Sequence[BaseMessage] = ()
    schema_size: int = 0
    results: Sequence[str] = ()

    @cached_property
    def size(self) -> int:
        return chars(self.window.prompt.messages) + self._calls_size + self.schema_size

    @cached_property
    def removable(self) -> int:
        return max(0, self.size - chars(self.window.smallest_prompt.messages) - self.schema_size)

    @property
    def _calls_size(self) -> int:
        return chars(self.exchange) + sum(map(len, self.window.tool_results(self.results) if self.results else ()))

    def rooms(self, overflow: ContextError, context: int | None) -> list[int]:
        """How much to keep, in each attempt. Half of what is free, so that the prompt can then grow for a while."""
        if not context:
            rooms = [self.removable // 2, self.removable // 16]
            # One tool's result may be many times the size of any context.
            while rooms[-1] > _ANY_CONTEXT:
                rooms.append(rooms[-1] // 4)
            return [*rooms, 0]
        holds = context * self.size // overflow.prompt if overflow.prompt else context * _CHARS_PER_TOKEN
        return [max(0, self.removable - max(0, self.size - holds)) // 2, 0]

    def shrunk(self, room: int) -> "RequestParts | None":
        """Share `room` between the messages and the tool calls. None if that leaves the request no smaller."""
        parts, calls = self, self._calls_size
        messages = max(0, chars(self.window.prompt.messages) - chars(self.window.smallest_prompt.messages))
        for_messages = max(room - calls, room // 2)
        for_calls = room - min(messages, for_messages)
        if calls > for_calls and self.exchange:
            if (exchange := shorten_loop(self.exchange, for_calls)) is None:
                return None
            parts = replace(self, exchange=exchange)
        elif calls > for_calls:
            parts = replace(self, window=replace(self.window, results_room=for_calls))
        if messages > for_messages and (window := _folded(parts.window, for_messages)):
            return replace(parts, window=window)
        return parts if parts._calls_size < calls else None

    def too_large(self, overflow: ContextError, context: int | None) -> ContextError:
        size = f"{overflow.prompt} tokens" if overflow.prompt else f"{self.size} characters"
        holds = f"holds {context} tokens" if context else "holds less"
        return ContextError(
            f"The prompt of {self.window.context.name} does not fit in the model's context, and no fold can help: its "
            f"instructions, documents, tools, question and the task's outline alone take {size}, and the context "
            f"{holds}. Shorten those, or use a model with a longer context.",
            prompt=overflow.prompt,
            context=context,
        )


def _folded(window: Window, room: int) -> Window | None:
    folded = window.folded(room)
    if chars(folded.prompt.messages) >= chars(window.prompt.messages):
        return None
    _log.info(
        "%s's prompt outgrew the context. It now has the question, the task state and %d of %d messages%s.",
        window.context.name,
        len(folded.selected) - 1,
        len(window.selected) - 1,
        ", shortened" if any(len(window.context.show(m)) > folded.clip for _, m, _ in folded.prompt.parts) else "",
    )
    return folded
