"""Multi-agent debate: four agents answer four times each, and then vote."""

from pactgraph import preset

graph = preset("debate")
