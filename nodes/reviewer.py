"""An agent that reads the team's diff and gives a verdict."""

from pactgraph.teams.reviewer import REVIEWER, Review, reviewer, verdict

__all__ = ["REVIEWER", "Review", "reviewer", "verdict"]
