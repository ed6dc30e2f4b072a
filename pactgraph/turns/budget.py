"""A run's token budget, shared by parallel turns and nested teams."""

import threading

from pactgraph.base import effects
from pactgraph.base.effects import Effects

_SHORTEST_REPLY = 16
_SMALLEST_SHARE = 512
_LOCK = threading.Lock()


class BudgetSpent(Exception):
    """The next call does not fit in what is left. The node that made it ends the run."""


class Budget:
    """Tokens are set aside before a call and settled after it, so that calls in parallel cannot overspend together."""

    def __init__(self, limit: int | None, parent: "Budget | None" = None) -> None:
        self.limit = limit
        self.spent = 0
        self.held = 0
        self.emptied = False
        self.longest_reply = 0
        self.limits: list[Budget] = [*([self] if limit else []), *(parent.limits if parent else [])]

    def catch_up(self, recorded: int) -> None:
        """A resumed run starts with what the channel says was spent."""
        with _LOCK:
            self.spent = max(self.spent, recorded)

    def room(self) -> int:
        """What the tightest limit has left."""
        return min(map(Budget._left, self.limits))

    def share(self, prompt: int, cap: int, width: int) -> int:
        """A cap for one of `width` calls at once that lets all of them run, or `cap` if that would be too tight."""
        share = self.room() // width - prompt
        return share if max(_SMALLEST_SHARE, 2 * self.longest_reply) <= share < cap else cap

    def reserve(self, prompt: int, cap: int) -> Effects[int]:
        """Set aside a prompt and a reply, and return the reply's cap: `cap`, or less if that is all there is."""
        while True:
            with _LOCK:
                tightest = min(self.limits, key=Budget._left)
                granted = min(cap, tightest._left() - prompt)
                if granted < min(cap, _SHORTEST_REPLY):
                    tightest.emptied = True
                    raise BudgetSpent
                if all(budget._left() - budget.held >= prompt + granted for budget in self.limits):
                    for budget in self.limits:
                        budget.held += prompt + granted
                    return granted
            # Calls in flight hold the rest, and will give back what they do not use.
            yield from effects.sleep(0.02)

    def check(self, prompt: int) -> None:
        """For a call that pactgraph does not make itself, and so cannot cap."""
        for budget in self.limits:
            if budget._left() - prompt < _SHORTEST_REPLY:
                budget.emptied = True
                raise BudgetSpent

    def settle(self, reserved: int, used: int) -> None:
        with _LOCK:
            for budget in self.limits:
                budget.held -= reserved
                budget.spent += used

    def _left(self) -> int:
        return (self.limit or 0) - self.spent
