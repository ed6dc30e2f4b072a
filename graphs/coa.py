"""Chain of Agents: each agent reads only its predecessor's latest conclusion."""

from pactgraph import preset

graph = preset("coa")
"""Planner, critic, refiner, solver."""

dialogue = preset("coa", template="dialogue")
"""Two agents, between whom the input's `documents` are shared out."""
