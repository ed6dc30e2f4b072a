"""Split each call's input between the senders that it read and the sources of the agent's private input."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from pactgraph.ledger import INSTRUCTIONS, RESULT, Charge, Reading, Split, Usage, reads_of

Count = Callable[[str], int | None]
Private = Iterable[tuple[str, str | int]]
"""Parts of a request, each under a key of `Charge.sources`: its text, or how many characters it weighs."""


@dataclass
class _Account:
    usage: Usage
    split: Split = "tokenizer"
    readings: dict[str, Reading] = field(default_factory=dict)
    sources: Counter[str] = field(default_factory=Counter)


class Meter:
    """What one agent has spent so far in a turn, on each model."""

    def __init__(self, agent: str) -> None:
        self.agent = agent
        self._accounts: dict[tuple[str, bool], _Account] = {}
        self._sizes: dict[str, int] = {}

    def add(
        self,
        model: str,
        usage: Usage,
        read: Sequence[Reading],
        chars: int,
        count: Count | None = None,
        private: Private = (),
        *,
        replayed: bool = False,
    ) -> None:
        """Count a call whose request, `chars` long, held the messages in `read`. The meter keeps those objects."""
        if account := self._accounts.get((model, replayed)):
            account.usage += usage
        else:
            account = self._accounts[model, replayed] = _Account(usage)
        total = usage.input_tokens
        if count and count("") is not None:
            shares = [count(reading.text) or 0 for reading in read]
        else:
            account.split, count = "length", None
            shares = [len(reading.text) * total // chars for reading in read]
        if (claimed := sum(shares)) > total:
            shares = [share * total // claimed for share in shares]
        for reading, share in zip(read, shares, strict=True):
            message = reading.message
            tally = account.readings.setdefault(message.id, reading)
            tally.size = self._sizes[message.id] = self._sizes.get(message.id) or share
            tally.tokens += share
            tally.whole_tokens += max(share, message.generated_tokens) if usage.calls else 0
        account.sources.update(by_source(private, total - sum(shares), total / chars, count))

    def readings(self) -> list[Reading]:
        return [reading for account in self._accounts.values() for reading in account.readings.values()]

    def charges(self) -> list[Charge]:
        return [self._charge(*key, account) for key, account in self._accounts.items()]

    def _charge(self, model: str, replayed: bool, account: _Account) -> Charge:
        reads, usage = reads_of(list(account.readings.values())), account.usage
        return Charge(
            agent=self.agent,
            model=model,
            usage=usage,
            private_tokens=usage.input_tokens - sum(read.tokens for read in reads),
            reads=reads,
            split=account.split,
            sources=account.sources,
            replayed=replayed,
        )


def weight(part: str | int) -> int:
    return part if isinstance(part, int) else len(part)


def by_source(private: Private, tokens: int, per_char: float, count: Count | None = None) -> dict[str, int]:
    """Share out a call's private `tokens`. What no part claims asks for the reply or frames the messages."""
    sizes: dict[str, float] = {}
    for key, part in private:
        counted = count(part) if count and isinstance(part, str) else None
        sizes[key] = sizes.get(key, 0) + (weight(part) * per_char if counted is None else counted)
    scale = min(1, tokens / (sum(sizes.values()) or 1))
    # Running totals are rounded, so that a thousand small documents do not each lose their fraction.
    shares, so_far, given = {}, 0.0, 0
    for key, size in sizes.items():
        so_far += size * scale
        shares[key] = share = min(tokens, round(so_far)) - given
        given += share
    shares[INSTRUCTIONS] = shares.get(INSTRUCTIONS, 0) + tokens - given
    return {key: share for key, share in shares.items() if share or key.startswith(RESULT)}
