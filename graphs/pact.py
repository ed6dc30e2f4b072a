"""PACT: Action / State / Result messages, and a shared history."""

from pactgraph import preset

graph = preset("pact")
"""Planner, critic, refiner, solver."""

dialogue = preset("pact", template="dialogue")
"""Two agents, between whom the input's `documents` are shared out."""
