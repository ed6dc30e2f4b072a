"""Split each call's input between the senders that it read and the agent's private input."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from pactgraph.ledger import Charge, Reading, Split, Usage, reads_of

Count = Callable[[str], int | None]

_NOTHING = Usage()


@dataclass
class _Account:
    usage: Usage = _NOTHING
    split: Split = "tokenizer"
    readings: dict[str, Reading] = field(default_factory=dict)


class Meter:
    """What one turn has spent so far, on each model."""

    def __init__(self, agent: str, readings: list[Reading]) -> None:
        self.agent, self.readings = agent, readings
        self.others: list[Charge] = []
        """Spent by agents that this one called as tools."""
        self._left_out: set[str] = set()
        self._accounts: dict[str, _Account] = {}

    def add(self, model: str, usage: Usage, read: Sequence[Reading], chars: int, count: Count | None = None) -> None:
        """Count a call whose request, `chars` long, held the messages in `read`."""
        account, total = self._accounts.setdefault(model, _Account()), usage.input_tokens
        account.usage = account.usage + usage if account.usage.calls else usage
        if self._left_out:
            read = [reading for reading in read if reading.message.id not in self._left_out]
        if count and count("") is not None:
            shares = [count(reading.text) or 0 for reading in read]
        else:
            account.split = "length"
            shares = [len(reading.text) * total // chars for reading in read]
        if (claimed := sum(shares)) > total:
            shares = [share * total // claimed for share in shares]
        for reading, share in zip(read, shares, strict=True):
            reading.size = reading.size or share
            message = reading.message
            if message.id not in account.readings:
                account.readings[message.id] = Reading(message, reading.text, reading.new, reading.size)
            whole = max(share, message.generated_tokens)
            for tally in (reading, account.readings[message.id]):
                tally.tokens += share
                tally.whole_tokens += whole

    def fold(self, shown: Mapping[str, str | None]) -> None:
        """From now on these messages have this text in requests, or with None, are not in them."""
        self._left_out.update(message for message, text in shown.items() if text is None)
        for reading in self.readings:
            reading.text = shown.get(reading.message.id) or reading.text

    @property
    def read(self) -> list[Reading]:
        """The readings that were in a request."""
        read = set[str]().union(*(account.readings for account in self._accounts.values()))
        return [reading for reading in self.readings if reading.message.id in read]

    def charges(self) -> tuple[Charge, ...]:
        own = []
        for model, account in self._accounts.items():
            reads = reads_of(list(account.readings.values()))
            private = account.usage.input_tokens - sum(read.tokens for read in reads)
            own.append(
                Charge(
                    agent=self.agent,
                    model=model,
                    usage=account.usage,
                    private_tokens=private,
                    reads=reads,
                    split=account.split,
                )
            )
        return *own, *self.others
