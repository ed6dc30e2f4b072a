"""Tell a busy server from one that has stalled, and keep from adding to its queue.

A request that waits its turn hears nothing, but the requests ahead of it do. Giving up on it would only move it to the
back of the queue, so silence is measured over all of them. After a real timeout the server is given less at once.
"""

import functools
import math
import os
import threading
import time
from collections import deque

import httpx2

from pactgraph.base.effects import Effects, sleep

_POLL_SECONDS = 0.02


class Backlog:
    """This process's chat requests to one server."""

    def __init__(self) -> None:
        self.slow = False
        """It has timed out, so its replies are asked for as streams, in which progress shows."""
        self._limit = math.inf
        """How many requests may be without an answer at once."""
        self._slots: set[int] = set()
        self._signs: deque[tuple[float, float]] = deque(maxlen=1024)
        """For the latest data that came: when its request was sent, and when it came."""
        self._lock = threading.Lock()

    def enter(self, timeout: float) -> Effects[int]:
        """Wait until a request may be sent, and take the lowest free slot for it."""
        since = time.monotonic()
        while True:
            with self._lock:
                if len(self._slots) < self._limit:
                    slot = min(set(range(len(self._slots) + 1)) - self._slots)
                    self._slots.add(slot)
                    return slot
            if time.monotonic() > max(since, self.last_sign(math.inf)) + timeout:
                raise httpx2.PoolTimeout("The requests ahead of this one got no answer.")
            yield from sleep(_POLL_SECONDS)

    def leave(self, slot: int, *, answered: bool) -> None:
        with self._lock:
            self._slots.remove(slot)
            self._limit += answered

    def timed_out(self) -> None:
        self.slow, self._limit = True, 1

    def note_sign(self, sent: float) -> None:
        self._signs.append((sent, time.monotonic()))

    def last_sign(self, sent_by: float) -> float:
        return max((came for sent, came in self._signs.copy() if sent <= sent_by), default=-math.inf)


class Patience(float):
    """A request's read timeout, in seconds, which starts afresh whenever a request of about its age gets data.

    Much later requests do not count. Otherwise one that a healthy server has lost would be waited for for ever.
    """

    backlog: Backlog
    sent: float

    @classmethod
    def start(cls, timeout: float, backlog: Backlog) -> "Patience":
        patience = cls(timeout)
        patience.backlog, patience.sent = backlog, time.monotonic()
        return patience

    def heard(self) -> None:
        self.backlog.note_sign(self.sent)

    def left(self) -> float:
        """For when this request itself has heard nothing for the whole timeout."""
        return self.backlog.last_sign(self.sent + self) + self - time.monotonic()


@functools.lru_cache(maxsize=256)
def backlog_of(base_url: str) -> Backlog:
    return Backlog()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=backlog_of.cache_clear)
