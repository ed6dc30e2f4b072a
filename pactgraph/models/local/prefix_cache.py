"""The attention states of recent calls, so that an agent's next turn computes only what is new."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

State = TypeVar("State")


@dataclass(frozen=True)
class _Prefix(Generic[State]):
    tokens: tuple[int, ...]
    prompt_length: int
    state: State
    size: int


class PrefixCache(Generic[State]):
    """Keeps the most recent states within `max_entries` and `max_bytes`. The newest is kept whatever its size."""

    def __init__(self, max_entries: int = 16, max_bytes: int = 2 * 1024**3) -> None:
        self._max_entries, self._max_bytes = max_entries, max_bytes
        self._entries: list[_Prefix[State]] = []

    def find(self, tokens: Sequence[int]) -> tuple[int, State | None]:
        """The longest known prefix of `tokens`: its length, and a state that covers it and must not be changed.

        A hit does not refresh the entry, because the caller is about to store one that holds the same prefix.
        """
        matches = ((_shared(entry.tokens, tokens), entry.state) for entry in self._entries)
        length, state = max(matches, key=lambda match: match[0], default=(0, None))
        return length, state if length else None

    def store(self, tokens: Sequence[int], prompt_length: int, state: State, size: int) -> None:
        """Keep the state of `tokens`, of which the first `prompt_length` were the prompt and the rest the reply."""
        # An entry whose whole prompt is in the new one is an earlier turn of the same conversation.
        entries = [entry for entry in self._entries if _shared(entry.tokens, tokens) < entry.prompt_length]
        entries.append(_Prefix(tuple(tokens), prompt_length, state, size))
        while entries[1:] and (len(entries) > self._max_entries or sum(e.size for e in entries) > self._max_bytes):
            del entries[0]
        self._entries = entries


def _shared(a: Sequence[int], b: Sequence[int]) -> int:
    return next((n for n, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
