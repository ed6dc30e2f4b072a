"""Continuous batching: decides which calls share each pass through the network."""

from collections import deque
from collections.abc import Generator

from pactgraph.models.local.sequence import TokenSequence
from pactgraph.models.local.weights import Weights

MAX_BATCH = 8
"""Calls that run at once. Each holds its own keys and values in memory."""

Steps = Generator[TokenSequence, None, None]
"""A call. It yields its sequence whenever that has tokens to read, is thrown the error of a pass, and never raises."""

_schedulers: dict[Weights, "Scheduler"] = {}


def submit(weights: Weights, call: Steps) -> None:
    """Have the weights' worker run `call` to its end, beside the others that are in flight."""
    scheduler = _schedulers.setdefault(weights, Scheduler(weights))
    scheduler.waiting.append(call)
    weights.worker.submit(scheduler.run)


class Scheduler:
    """Calls start in the order in which they came, and join or leave between any two passes."""

    def __init__(self, weights: Weights) -> None:
        self.waiting: deque[Steps] = deque()
        self._weights = weights
        self._running: dict[Steps, TokenSequence] = {}
        self._retrying: set[Steps] = set()

    def run(self) -> None:
        while self.waiting or self._running:
            if self.waiting and self._has_room():
                # Parallel turns often open alike, so the newcomer is offered the prompts of those still running.
                for sequence in self._running.values():
                    sequence.remember()
                self._resume(self.waiting.popleft())
            else:
                self._read([*self._running][: 1 if self._retrying else None])

    def _has_room(self) -> bool:
        # One prompt at a time: a chunk of it keeps the hardware busy, and the next may share its start.
        if self._retrying or any(sequence.in_prompt for sequence in self._running.values()):
            return False
        return len(self._running) < (MAX_BATCH if self._weights.can_batch else 1)

    def _read(self, calls: list[Steps]) -> None:
        sequences = [self._running[call] for call in calls]
        try:
            results = self._weights.forward_all([s.next_chunk() for s in sequences], [s.cache for s in sequences])
        except BaseException as error:  # The callers wait for an answer, whatever went wrong.
            if len(calls) == 1:
                self._resume(calls[0], error)
                return
            # The caches are half updated, and memory may be what ran out. Alone, only a call at fault fails again.
            self._retrying.update(calls)
            for sequence in sequences:
                sequence.rewind()
        else:
            for call, sequence, (logits, cache) in zip(calls, sequences, results, strict=True):
                sequence.advance(logits, cache)
                self._resume(call)

    def _resume(self, call: Steps, error: BaseException | None = None) -> None:
        try:
            self._running[call] = next(call) if error is None else call.throw(error)
        except StopIteration:
            self._running.pop(call, None)
            self._retrying.discard(call)
