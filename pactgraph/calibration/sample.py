"""Paired outcomes: the same example under each action. A policy is fitted on these and on nothing else."""

from collections.abc import Mapping
from dataclasses import dataclass

from pactgraph.decision import Action


@dataclass(frozen=True)
class ActionOutcome:
    score: float
    """From 0 to 1."""
    tokens: int
    """Input and output of every call that the action needs, the sender's included."""
    sender_tokens: int = 0
    """The part of `tokens` that the sender's call took."""
    risk: float = 0.0
    """From 0 to 1: the trouble that the action left for later turns."""
    empty: bool = False
    """Whether the sender was called and its message said nothing."""
    malformed: bool = False
    """Whether the receiver's reply could not be read."""


@dataclass(frozen=True)
class Sample:
    instance: str
    """Samples of one instance are correlated, so they are split and resampled together."""
    sender: str
    receiver: str
    kind: str
    features: Mapping[str, float]
    """Only what is known before the sender is called."""
    outcomes: Mapping[Action, ActionOutcome]
