"""What reading one message cost in one turn. The ledger keeps it by sender, and a trace by message."""

from collections.abc import Sequence
from dataclasses import dataclass

from pactgraph.ledger import Read
from pactgraph.message import PactMessage


@dataclass
class Reading:
    """One message in one turn's prompt."""

    message: PactMessage
    text: str
    new: bool
    size: int = 0
    tokens: int = 0
    whole_tokens: int = 0


def reads_of(readings: Sequence[Reading]) -> tuple[Read, ...]:
    by_sender: dict[str, list[Reading]] = {}
    for reading in readings:
        by_sender.setdefault(reading.message.sender, []).append(reading)
    return tuple(
        Read(
            sender=sender,
            protocol=group[-1].message.protocol,
            tokens=sum(reading.tokens for reading in group),
            whole_tokens=sum(reading.whole_tokens for reading in group),
            first={reading.message.id: reading.size for reading in group if reading.new},
        )
        for sender, group in by_sender.items()
    )
