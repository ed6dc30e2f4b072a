"""What a request costs, in characters, with the prefix that it shares with the previous request priced as cached."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

from pactgraph.compaction.cache import Cache
from pactgraph.compaction.transcript import Text


@dataclass(frozen=True)
class RequestSize:
    sent: int = 0
    billed: float = 0
    """In characters of plain input."""

    def __add__(self, other: "RequestSize") -> "RequestSize":
        return RequestSize(self.sent + other.sent, self.billed + other.billed)


def size_of(texts: Sequence[Text]) -> int:
    return sum([text.size for text in texts])


def cost_of(texts: Sequence[Text], previous: Sequence[Text], cache: Cache) -> RequestSize:
    """Tool schemas are not counted. The last message has no line break after it."""
    sent = max(0, size_of(texts) - 1)
    cached = min(sent, _cached(texts, previous, cache))
    return RequestSize(sent, cached * cache.read + (sent - cached) * cache.write)


def _cached(texts: Sequence[Text], previous: Sequence[Text], cache: Cache) -> int:
    """A cache with marks has an entry only where a request ended, which is before a reply."""
    shared = at_a_reply = 0
    for text, earlier in zip(texts, previous, strict=False):
        if text.role == "assistant":
            at_a_reply = shared
        if text is not earlier and text != earlier:
            return at_a_reply if cache.has_marks else shared + _shared_length(str(text), str(earlier))
        shared += text.size
    return max(0, shared - 1)


def change(before: float, after: float) -> str:
    return f"{after / before - 1:+.1%}" if before else "n/a"


def _shared_length(one: str, other: str) -> int:
    """By bisection: `os.path.commonprefix` goes through a long result one character at a time."""
    return bisect_left(range(len(other)), True, key=lambda last: not one.startswith(other[: last + 1]))
