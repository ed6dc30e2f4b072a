"""The state keys that these nodes set, for routers to read."""

from pactgraph.teams.state import CodeState, ResearchState, said

__all__ = ["CodeState", "ResearchState", "said"]
