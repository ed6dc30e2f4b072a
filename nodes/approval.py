"""A node that asks a person."""

from pactgraph.teams.approval import YES, approval

__all__ = ["YES", "approval"]
