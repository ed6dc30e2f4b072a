"""A team that answers from a folder of documents: retrieve, read in parallel, follow up, and write.

PACTGRAPH_WORKSPACE=~/notes pactgraph run graphs/research_team.py:graph "Where was the Halcyon Tern built?"
"""

from pathlib import Path

from pactgraph.teams.research import READER, WRITER, research_team

__all__ = ["READER", "WRITER", "example", "graph", "research_team"]

graph = research_team()
"""Over `$PACTGRAPH_WORKSPACE`, or else the current folder."""

example = research_team(Path(__file__).parent.parent / "examples" / "library", passages=2)
"""Over three short documents in this checkout."""
