"""Find a template by name or a user's own team in its file, and make a team again with other settings."""

import copy
import importlib.util
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pactgraph.agent import Agent, GraphAgent
from pactgraph.base.text import describe
from pactgraph.errors import InputError
from pactgraph.graph.builder import PactGraph, copy_of
from pactgraph.graph.team import Team
from pactgraph.selector.selector import Selector
from pactgraph.templates import TEMPLATES
from pactgraph.templates.common import Member

_CAN_BE_LEAN = ("dialogue", "debate", "pipeline")


def load_object(reference: str) -> Any:
    """The object that `file.py:name` refers to."""
    file, _, name = reference.rpartition(":")
    if not file.endswith(".py") or not name:
        raise InputError(f"Say which object of {reference.rstrip(':')} to use, as file.py:name.")
    path = Path(file).resolve()
    if not path.is_file():
        raise InputError(f"There is no file {file}. Check the path.")
    spec = importlib.util.spec_from_file_location(f"_pactgraph_user_{path.stem}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    # Last on the path, so that the file finds its neighbours and shadows no installed package.
    sys.path += [folder for folder in (str(path.parent), str(Path.cwd())) if folder not in sys.path]
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise InputError(f"Loading {file} failed. {describe(error)}") from error
    if not hasattr(module, name):
        raise InputError(f"{file} defines nothing named {name!r}.")
    return getattr(module, name)


def arrange(template: str, agents: Sequence[Member], *, early_stop: bool = True, **settings: Any) -> Team:
    """Apply a template, given by name or as `file.py:name`. Settings that are None take the template's defaults."""
    settings = {name: value for name, value in settings.items() if value is not None}
    if template != "pipeline":
        settings.pop("check", None)
    if template not in _CAN_BE_LEAN:
        settings.pop("lean", None)
    if template in TEMPLATES:
        return TEMPLATES[template](agents, **settings, **({"early_stop": early_stop} if template == "dialogue" else {}))
    if ".py" not in template:
        raise InputError(f"Unknown template {template!r}. Choose one of: {', '.join(TEMPLATES)}; or file.py:name.")
    shape, name = load_object(template), settings.pop("name", None)
    try:
        inspect.signature(shape).bind(agents, **settings)
    except TypeError as error:
        raise InputError(f"The template {template} must be a function of (agents, **settings): {error}.") from None
    if not isinstance(team := shape(agents, **settings), Team):
        raise InputError(f"The template {template} must return `graph.compile()`, not a {type(team).__name__}.")
    return team.copy({"name": name}) if name else team


def own_model(found: Any) -> Any:
    """The model that a team or a graph sets for its agents, if it sets one."""
    graph = found.source if isinstance(found, Team) else found
    return graph.model if isinstance(graph, PactGraph) else None


def own_selector(found: Any) -> Selector:
    """The selector of a team or a graph, or else one that sends everything."""
    graph = found.source if isinstance(found, Team) else found
    return (graph.selector if isinstance(graph, PactGraph) else None) or Selector()


def remade(
    found: Any, name: str, given: Mapping[str, Any], *, has_documents: bool, each: Callable[[Any], Any] = lambda m: m
) -> Team:
    """A team, a `PactGraph` or a list of agents, compiled with the `given` settings and `each` applied to members."""
    settings = dict(given)
    if reading := {key: settings.pop(key) for key in ("reading_budget", "reader_model") if key in settings}:
        return remade(found, name, settings, has_documents=has_documents, each=lambda m: _reading(each(m), **reading))
    if settings.get("lean") and "template" in settings:
        _check_can_be_lean(settings["template"])
    if isinstance(found, Agent | list | tuple):
        agents = [each(agent) for agent in ([found] if isinstance(found, Agent) else found)]
        has_documents = has_documents or any(getattr(agent, "documents", None) for agent in agents)
        return arrange(settings.pop("template", "dialogue" if has_documents else "pipeline"), agents, **settings)
    if not isinstance(found, Team | PactGraph):
        raise InputError(f"{name} is a {type(found).__name__}, not a team, a PactGraph or a list of agents.")
    graph = copy_of(found)
    if graph._arrangement:
        template, members, arranged = graph._arrangement
        if settings.get("lean"):
            _check_can_be_lean(settings.get("template", template))
        if settings.get("template", template) != template:
            arranged = {key: value for key, value in arranged.items() if key not in ("turns", "early_stop")}
        return arrange(settings.pop("template", template), list(map(each, members)), **{**arranged, **settings})
    if "template" in settings or "early_stop" in settings:
        raise InputError(f"{name} has its own edges, so a template and the early stop do not apply to it.")
    if "lean" in settings:
        raise InputError(f"{name} has its own edges, so --lean does not apply to it. It can take --reading-budget.")
    vars(graph).update(settings, _members={node: each(member) for node, member in graph._members.items()})
    return graph.compile(name=found.name, store=found.store) if isinstance(found, Team) else graph.compile()


def _check_can_be_lean(template: str) -> None:
    if template not in _CAN_BE_LEAN:
        raise InputError(f"--lean does not apply to the template {template}. Its agents can take --reading-budget.")


def _reading(member: Any, reading_budget: Any = None, reader_model: Any = None) -> Any:
    """A member with these settings, if it is one that can take them."""
    if not isinstance(member, Agent) or isinstance(member, GraphAgent):
        return member
    other = copy.copy(member)
    other.reading_budget = reading_budget or member.reading_budget or "auto"
    other.reader_model = reader_model or member.reader_model
    return other


def takes_documents(team: Team) -> bool:
    """Whether the input's documents are shared out among its agents."""
    return bool(team.source._deals_documents and team.source._members)
