"""What a selector chose for one edge in one turn."""

from typing import Literal, get_args

from pactgraph.record import Record

Action = Literal["skip", "compress", "raw", "escalate", "refresh"]
ACTIONS: tuple[Action, ...] = get_args(Action)


class Decision(Record):
    sender: str
    receiver: str
    action: Action
    reason: str = ""
    empty: bool = False
    """Whether the sender's message turned out to say nothing, so that the receiver was not given it."""
