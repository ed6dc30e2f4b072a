"""What a selector chose for one edge in one turn."""

from typing import Literal, get_args

from pactgraph.base.record import Record

Action = Literal["skip", "compress", "raw", "escalate", "refresh"]
ACTIONS: tuple[Action, ...] = get_args(Action)


class Situation(Record):
    """All that a decision is made from. It is known before the sender is called."""

    kind: str
    features: dict[str, float]
    offered: tuple[Action, ...]


class Decision(Record):
    turn: int
    sender: str
    receiver: str
    action: Action
    reason: str = ""
    call_saved: bool = False
    """Whether the sender was not called, because no reader needed its message."""
    cut: bool = False
    """Whether the message was shortened to the budget."""
    empty: bool = False
    """Whether the message turned out to say nothing, so that the receiver was not given it."""
    situation: Situation | None = None
    """Kept only in calibration."""

    @property
    def remark(self) -> str:
        """What came of it, if that is more than its action says."""
        remarks = {"call saved": self.call_saved, "cut to the budget": self.cut, "the message was empty": self.empty}
        return ", ".join(remark for remark, applies in remarks.items() if applies)
