"""TextMAS: whole generations, reasoning included, and a shared history."""

from pactgraph import preset

graph = preset("textmas")
"""Planner, critic, refiner, solver."""

dialogue = preset("textmas", template="dialogue")
"""Two agents, between whom the input's `documents` are shared out."""
