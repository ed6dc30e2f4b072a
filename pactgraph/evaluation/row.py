"""What an eval keeps of one run."""

from typing import Any

from pydantic import Field

from pactgraph.base.record import Record
from pactgraph.evaluation.store import VERSION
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
    """None if the run or its scoring failed."""
    support: float | None = Field(default=None, ge=0, le=1)
    """The share of the gold supporting sentences that reached the answering agent."""
    usage: Usage = Usage()
    models: tuple[str, ...] = ()
    cut_off: int = 0
    malformed: int = 0
    scores: dict[str, float] = Field(default_factory=dict, exclude=True)
    """By scorer, where there are several. `score` is the first one's."""
    reason: str = Field(default="", exclude=True)
    """The judge's words."""
    judge_usage: Usage = Field(default=Usage(), exclude=True)

    @property
    def finished(self) -> bool:
        return self.score is not None

    @property
    def answered(self) -> bool:
        """As it is saved: whether the team's part is done. The user's scorers come later."""
        return self.finished or not self.error


class Grade(Record):
    """What one scorer, or the judge, made of one answer."""

    score: float | None = Field(ge=0, le=1)
    reason: str = ""
    error: str = ""
    model: str = ""
    usage: Usage = Usage()

    def stored(self, error: str) -> dict[str, Any]:
        return {"format": "pactgraph.grade", "version": VERSION, **self.model_dump(mode="json"), "error": error}
