"""Shapes: functions from agents to a compiled graph. None of them knows a protocol by name."""

from collections.abc import Callable, Sequence
from typing import Any

from pactgraph.errors import InputError
from pactgraph.graph.team import Team
from pactgraph.templates.common import Member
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


def arrange(template: str, agents: Sequence[Member], *, early_stop: bool = True, **settings: Any) -> Team:
    """Apply a template by name. Settings that are None take the template's defaults."""
    if template not in TEMPLATES:
        raise InputError(f"Unknown template {template!r}. Choose one of: {', '.join(TEMPLATES)}.")
    if template == "dialogue":
        settings["early_stop"] = early_stop
    return TEMPLATES[template](agents, **{name: value for name, value in settings.items() if value is not None})
