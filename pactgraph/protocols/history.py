"""Which messages an agent reads."""

from collections.abc import Collection, Sequence
from typing import cast, get_args

from pactgraph.channel import Channel, History, Turn
from pactgraph.errors import InputError
from pactgraph.message import USER, PactMessage

SHARED: tuple[History, ...] = ("all", "round")
"""Under these an agent may read everyone. Under the others, only those with an edge to it."""
GROWING: tuple[History, ...] = ("all", "inbox")
"""Under these a prompt only grows at its end. The others show the latest messages and a snapshot of the task."""


def check_history(history: str) -> History:
    if history not in get_args(History):
        raise InputError(f"Unknown history {history!r}. Choose one of: {', '.join(get_args(History))}.")
    return cast(History, history)


def readable(turn: Turn, reader: str) -> PactMessage | None:
    """The one message of a turn that `reader` may see."""
    if turn.addressed and turn.sender == reader:
        orders = "\n".join(f"To {', '.join(message.to)}: {message.text}" for message in turn.messages)
        return turn.messages[0].model_copy(update={"result": orders, "to": (), "protocol": ""})
    for message in turn.messages:
        if reader in message.to:
            return message
    return turn.messages[0] if turn.messages and turn.sender in (reader, USER) and not turn.spared else None


def select(turns: Sequence[Turn], reader: str, history: History) -> list[tuple[Turn, PactMessage]]:
    """The questions and messages in `reader`'s next prompt, oldest first."""
    if history in GROWING:
        return [(turn, message) for turn in turns if (message := readable(turn, reader))]
    questions = [n for n, turn in enumerate(turns) if turn.sender == USER]
    current = turns[questions[-1] + 1 :] if questions else turns
    return [(turns[n], turns[n].messages[0]) for n in questions] + _latest(current, reader, history)


def select_now(channel: Channel, reader: str, history: History) -> list[tuple[Turn, PactMessage]]:
    """`select` on the whole channel, without going through turns that the history leaves out."""
    if history in GROWING:
        return select(channel.turns, reader, history)
    index = channel._index
    latest = sorted(n for (_, sees), positions in index.latest.items() if sees == reader for n in positions)
    return select([channel.turns[n] for n in (*index.questions, *latest)], reader, history)


def last_turn_of(turns: Sequence[Turn], reader: str) -> int:
    """The number of `reader`'s last completed turn. Messages from that turn on are new to it."""
    return next((turn.number for turn in reversed(turns) if turn.sender == reader and turn.charges), -1)


def _latest(turns: Sequence[Turn], reader: str, history: History) -> list[tuple[Turn, PactMessage]]:
    waiting: Collection[str] = {turn.sender for turn in turns}
    latest: dict[str, int] = {}
    chosen = []
    for turn in reversed(turns):
        if len(latest) == len(waiting) and turn.number < min(latest.values()):
            break
        message = readable(turn, reader)
        # Copies of a node that ran in parallel share a number, and all of them count as its latest.
        if message and latest.setdefault(turn.sender, turn.number) == turn.number:
            chosen.append((turn, message))
    return [(turn, message) for turn, message in reversed(chosen) if history == "round" or reader in message.to]
