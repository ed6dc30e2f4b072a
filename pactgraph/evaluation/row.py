"""What an eval keeps of one run."""

from pydantic import Field

from pactgraph.base.record import Record
from pactgraph.ledger import Usage


class Row(Record):
    """One team on one item with one seed."""

    team: str
    item: str
    seed: int
    gold: str
    answer: str = ""
    error: str = ""
    score: float | None = Field(default=None, ge=0, le=1)
    """None if the run failed."""
    support: float | None = Field(default=None, ge=0, le=1)
    """The share of the gold supporting sentences that reached the answering agent."""
    usage: Usage = Usage()
    models: tuple[str, ...] = ()
    cut_off: int = 0
    malformed: int = 0

    @property
    def finished(self) -> bool:
        return self.score is not None
