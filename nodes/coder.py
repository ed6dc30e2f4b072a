"""Agents that plan a change, and make it."""

from pactgraph.teams.coder import CODER, PLANNER, coder, planner

__all__ = ["CODER", "PLANNER", "coder", "planner"]
