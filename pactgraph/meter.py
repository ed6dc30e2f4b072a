"""Split each call's input between the senders that it read and the agent's private input."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from pactgraph.channel import Turn
from pactgraph.ledger import Charge, Split, Usage
from pactgraph.message import PactMessage
from pactgraph.reading import Reading, reads_of
from pactgraph.speaker import Generation, Speaker


@dataclass
class Meter:
    """What one turn has spent so far."""

    agent: str
    speaker: Speaker
    readings: list[Reading]
    usage: Usage = field(default_factory=Usage)
    split: Split = "tokenizer"
    others: list[Charge] = field(default_factory=list)
    """Spent in this turn on other models, or by agents that this one called."""

    @classmethod
    def start(cls, agent: str, speaker: Speaker, parts: Sequence[tuple[Turn, PactMessage, str]], since: int) -> "Meter":
        return cls(agent, speaker, [Reading(message, text, turn.number >= since) for turn, message, text in parts])

    def add(self, generation: Generation) -> None:
        """Count a call whose request held the turn's prompt."""
        total = generation.usage.input_tokens
        if self.speaker.count("") is None:
            self.split = "length"
            shares = [len(reading.text) * total // generation.chars for reading in self.readings]
        else:
            shares = [self.speaker.size(reading.text) for reading in self.readings]
        if (claimed := sum(shares)) > total:
            shares = [share * total // claimed for share in shares]
        for reading, share in zip(self.readings, shares, strict=True):
            reading.size = reading.size if self.usage.calls else share
            reading.tokens += share
            reading.whole_tokens += max(share, reading.message.generated_tokens)
        self.usage += generation.usage

    def add_private(self, speaker: Speaker, usage: Usage) -> None:
        """Count a call that read no teammate, such as a summariser's."""
        split: Split = "length" if speaker.count("") is None else "tokenizer"
        charge = Charge(
            agent=self.agent, model=speaker.name, usage=usage, private_tokens=usage.input_tokens, split=split
        )
        self.others.append(charge)

    def charges(self) -> tuple[Charge, ...]:
        if not self.usage.calls:
            return tuple(self.others)
        reads = reads_of(self.readings)
        own = Charge(
            agent=self.agent,
            model=self.speaker.name,
            usage=self.usage,
            private_tokens=self.usage.input_tokens - sum(read.tokens for read in reads),
            reads=reads,
            split=self.split,
        )
        return own, *self.others
