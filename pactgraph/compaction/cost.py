"""What a request costs, in characters, with the prefix that it shares with the previous request priced as cached."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

from pactgraph.compaction.transcript import Text

CACHE_PRICE = 0.1
"""The price of cached input, as a share of the full price."""


@dataclass(frozen=True)
class RequestSize:
    sent: int = 0
    cached: int = 0

    def __add__(self, other: "RequestSize") -> "RequestSize":
        return RequestSize(self.sent + other.sent, self.cached + other.cached)

    def billed(self, cache_price: float = CACHE_PRICE) -> float:
        return self.sent - self.cached * (1 - cache_price)


def size_of(texts: Sequence[Text]) -> int:
    return sum([text.size for text in texts])


def cost_of(texts: Sequence[Text], previous: Sequence[Text]) -> RequestSize:
    """Images and tool schemas are not counted."""
    sent, shared = size_of(texts), 0
    for text, earlier in zip(texts, previous, strict=False):
        if text is not earlier and text != earlier:
            return RequestSize(sent - 1, shared + _shared_length(str(text), str(earlier)))
        shared += text.size
    # The last message has no line break after it.
    return RequestSize(max(0, sent - 1), max(0, shared - 1))


def change(before: float, after: float) -> str:
    return f"{after / before - 1:+.1%}" if before else "n/a"


def _shared_length(one: str, other: str) -> int:
    """By bisection: `os.path.commonprefix` goes through a long result one character at a time."""
    return bisect_left(range(len(other)), True, key=lambda last: not one.startswith(other[: last + 1]))
