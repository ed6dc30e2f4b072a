"""Paired outcomes: the same example under each action. A policy is fitted on these and on nothing else."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

Action = Literal["skip", "compress", "raw", "escalate", "refresh"]


@dataclass(frozen=True)
class Outcome:
    score: float
    """From 0 to 1."""
    tokens: int
    """Input and output of every call that the action needs, the sender's included."""


@dataclass(frozen=True)
class Sample:
    instance: str
    """Samples of one instance are correlated, so they are split and resampled together."""
    sender: str
    receiver: str
    kind: str
    features: Mapping[str, float]
    """Only what is known before the sender is called."""
    outcomes: Mapping[Action, Outcome]
