"""Shapes: functions from agents to a compiled graph. None of them knows a protocol by name."""

from collections.abc import Callable

from pactgraph.graph.team import Team
from pactgraph.templates.debate import debate
from pactgraph.templates.dialogue import dialogue
from pactgraph.templates.pipeline import pipeline
from pactgraph.templates.supervisor import supervisor

TEMPLATES: dict[str, Callable[..., Team]] = {
    "dialogue": dialogue,
    "pipeline": pipeline,
    "debate": debate,
    "supervisor": supervisor,
}
