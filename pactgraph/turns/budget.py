"""A run's limits on tokens and on money, shared by parallel turns and nested teams."""

import threading
from dataclasses import dataclass
from typing import NamedTuple

from pactgraph.base import effects
from pactgraph.base.effects import Effects
from pactgraph.ledger import Usage

_SHORTEST_REPLY = 16
_SMALLEST_SHARE = 512
_LAST_REPLY = 1024
"""The tokens that are kept back for a capped run's answer, unless they would take more than `_LAST_REPLY_SHARE`."""
_LAST_REPLY_SHARE = 0.2
_UNLIMITED = 10**9
_LOCK = threading.Lock()


class BudgetSpent(Exception):
    """The next call does not fit in what is left. The node that made it ends the run."""

    def __str__(self) -> str:
        return "The run's budget has no room for this call."


class Quote(NamedTuple):
    """The most that a call can take. Its money is filled in only under a cap on the cost."""

    prompt: int
    prompt_cost: float = 0.0
    token_cost: float = 0.0
    """Of each token in the reply."""
    last: bool = False
    """Whether the call is for the run's answer, and so may use what was kept back."""


@dataclass(eq=False)
class Limit:
    most: float
    in_money: bool
    spent: float = 0
    held: float = 0
    """Set aside for the calls in flight."""
    kept: float = 0
    """Kept back for the last turn."""
    emptied: bool = False

    def rates(self, quote: Quote) -> tuple[float, float]:
        """What the prompt takes of this limit, and what each token of the reply does."""
        return (quote.prompt_cost, quote.token_cost) if self.in_money else (quote.prompt, 1)


class Reservation(NamedTuple):
    reply: int = 0
    held: tuple[tuple[Limit, float], ...] = ()


class Budget:
    """A call's most is set aside before it and settled after it, so that calls in parallel cannot overspend together.

    `answers_for_parent` says that this run is the last turn of the team around it.
    """

    def __init__(
        self,
        tokens: int | None,
        max_cost: float | None = None,
        parent: "Budget | None" = None,
        *,
        answers_for_parent: bool = False,
    ) -> None:
        self.own = [Limit(most, in_money) for most, in_money in ((tokens, False), (max_cost, True)) if most]
        self.limits: list[Limit] = [*self.own, *(parent.limits if parent else [])]
        self.caps = [limit for limit in self.limits if limit.in_money]
        inherited: list[Limit] = parent.answers_under if parent and answers_for_parent else []
        self.answers_under: list[Limit] = [limit for limit in self.caps if limit in self.own or limit in inherited]
        """The caps on the cost whose last turn is in this run."""
        self.longest_reply = 0
        self._latest = Quote(0)

    def catch_up(self, tokens: int, cost: float) -> None:
        """A resumed run starts with what the channel says was spent."""
        with _LOCK:
            for limit in self.own:
                limit.spent = max(limit.spent, cost if limit.in_money else tokens)

    def keep_back(self, last_turn: Quote) -> None:
        """Leave enough for this prompt and an answer. What is kept only grows."""
        with _LOCK:
            for cap in self.answers_under:
                reply = min(_LAST_REPLY * last_turn.token_cost, _LAST_REPLY_SHARE * cap.most)
                cap.kept = max(cap.kept, last_turn.prompt_cost + reply)

    def room(self) -> int:
        """How many more tokens of input the tightest limit has room for, at the latest call's price."""
        price = self._latest.prompt_cost / max(1, self._latest.prompt)
        return self.reply_room(Quote(0, token_cost=price))

    def reply_room(self, quote: Quote, width: int = 1) -> int:
        """The longest reply that each of `width` such calls could have."""
        return min(self._reply_room(limit, quote, width) for limit in self.limits)

    def share(self, quote: Quote, cap: int, width: int) -> int:
        """A cap for one of `width` calls at once that lets all of them run, or `cap` if that would be too tight."""
        share = self.reply_room(quote, width)
        return share if max(_SMALLEST_SHARE, 2 * self.longest_reply) <= share < cap else cap

    def reserve(self, quote: Quote, cap: int) -> Effects[Reservation]:
        """Set aside a prompt and a reply. The reply gets `cap` tokens, or fewer if that is all there is."""
        while not (reservation := self.try_to_reserve(quote, cap, min(cap, _SHORTEST_REPLY))):
            # Calls in flight hold the rest, and will give back what they do not use.
            yield from effects.sleep(0.02)
        return reservation

    def try_to_reserve(self, quote: Quote, cap: int, least: int) -> Reservation | None:
        """None if there will be room only once other calls have ended."""
        with _LOCK:
            self.check(quote, least)
            self._latest, reply = quote, min(cap, self.reply_room(quote))
            if any(limit.held and self._reply_room(limit, quote, 1, limit.held) < reply for limit in self.limits):
                return None
            rates = ((limit, *limit.rates(quote)) for limit in self.limits)
            reservation = Reservation(reply, tuple((limit, prompt + reply * each) for limit, prompt, each in rates))
            for limit, amount in reservation.held:
                limit.held += amount
            return reservation

    def check(self, quote: Quote, least: int = _SHORTEST_REPLY) -> None:
        for limit in self.limits:
            if self._reply_room(limit, quote) < least:
                limit.emptied = True
                raise BudgetSpent

    def settle(self, reservation: Reservation, used: Usage | None) -> None:
        self.spend(used or Usage())
        with _LOCK:
            for limit, amount in reservation.held:
                # Sums of money are not exact, and a call must not wait for a remainder that nobody holds.
                limit.held = left if (left := limit.held - amount) > limit.most * 1e-9 else 0

    def forfeit(self, reservation: Reservation) -> None:
        """For a call whose cost will never be known: it is taken to be the most."""
        with _LOCK:
            for limit, amount in reservation.held:
                limit.spent += amount if limit.in_money else 0

    def spend(self, usage: Usage, *, own_only: bool = False) -> None:
        with _LOCK:
            for limit in self.own if own_only else self.limits:
                limit.spent += usage.spent.priced if limit.in_money else usage.total_tokens

    def _reply_room(self, limit: Limit, quote: Quote, width: int = 1, held: float = 0) -> int:
        kept = 0 if quote.last and limit in self.answers_under else limit.kept
        prompt, each = limit.rates(quote)
        left = (limit.most - limit.spent - kept - held) / width - prompt
        return -1 if left < 0 else int(min(left / each, _UNLIMITED)) if each else _UNLIMITED
