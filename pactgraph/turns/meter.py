"""Split each call's input between the senders that it read and the agent's private input."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from pactgraph.ledger import Charge, Reading, Split, Usage, reads_of

Count = Callable[[str], int | None]


@dataclass
class _Account:
    usage: Usage
    split: Split = "tokenizer"
    readings: dict[str, Reading] = field(default_factory=dict)


class Meter:
    """What one agent has spent so far in a turn, on each model."""

    def __init__(self, agent: str) -> None:
        self.agent = agent
        self._accounts: dict[str, _Account] = {}
        self._sizes: dict[str, int] = {}

    def add(self, model: str, usage: Usage, read: Sequence[Reading], chars: int, count: Count | None = None) -> None:
        """Count a call whose request, `chars` long, held the messages in `read`. The meter keeps those objects."""
        if account := self._accounts.get(model):
            account.usage += usage
        else:
            account = self._accounts[model] = _Account(usage)
        total = usage.input_tokens
        if count and count("") is not None:
            shares = [count(reading.text) or 0 for reading in read]
        else:
            account.split = "length"
            shares = [len(reading.text) * total // chars for reading in read]
        if (claimed := sum(shares)) > total:
            shares = [share * total // claimed for share in shares]
        for reading, share in zip(read, shares, strict=True):
            message = reading.message
            tally = account.readings.setdefault(message.id, reading)
            tally.size = self._sizes[message.id] = self._sizes.get(message.id) or share
            tally.tokens += share
            tally.whole_tokens += max(share, message.generated_tokens)

    def readings(self) -> list[Reading]:
        return [reading for account in self._accounts.values() for reading in account.readings.values()]

    def charges(self) -> list[Charge]:
        return [self._charge(model, account) for model, account in self._accounts.items()]

    def _charge(self, model: str, account: _Account) -> Charge:
        reads, usage = reads_of(list(account.readings.values())), account.usage
        private = usage.input_tokens - sum(read.tokens for read in reads)
        return Charge(
            agent=self.agent, model=model, usage=usage, private_tokens=private, reads=reads, split=account.split
        )
