"""What reading one message cost in one turn. The ledger keeps it by sender, and a trace by message."""

from collections.abc import Sequence
from dataclasses import dataclass

from pactgraph.ledger import Charge, Read
from pactgraph.message import PactMessage, qualify


@dataclass(slots=True)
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


def seen_from_outside(charge: Charge, path: tuple[str, ...], turn: str) -> Charge:
    """An inner team's charge, with its names under `path`, and its message ids made unique by the outer `turn`."""

    def outside(read: Read) -> Read:
        first = {qualify((turn,), message_id): size for message_id, size in read.first.items()}
        return read.model_copy(update={"sender": qualify(path, read.sender), "first": first})

    return charge.model_copy(update={"agent": qualify(path, charge.agent), "reads": tuple(map(outside, charge.reads))})
