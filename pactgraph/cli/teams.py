"""From a command's options to a compiled team."""

import argparse
import copy
import importlib.util
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pactgraph.agent import Agent
from pactgraph.cli.options import chosen_model
from pactgraph.document import Document
from pactgraph.errors import InputError
from pactgraph.graph import PactGraph
from pactgraph.history import check_history
from pactgraph.presets import PRESETS, preset
from pactgraph.protocols import as_protocol
from pactgraph.team import Team
from pactgraph.templates import arrange
from pactgraph.text import describe


def build_team(args: argparse.Namespace, documents: Sequence[Document]) -> tuple[Team, dict[str, Any]]:
    """The team, and what to give it besides the question."""
    protocol = load_object(args.protocol) if args.protocol and ".py" in args.protocol else args.protocol
    options = {
        "model": chosen_model(args),
        "protocol": None if protocol is None else as_protocol(protocol),
        "history": None if args.history is None else check_history(args.history),
        "turns": args.turns,
        "budget": args.budget,
        "template": args.template,
        "early_stop": False if args.no_early_stop else None,
    }
    settings: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    if ".py" not in args.team:
        if args.team not in PRESETS:
            raise InputError(f"Unknown preset {args.team!r}. Choose one of: {', '.join(PRESETS)}; or file.py:name.")
        return preset(args.team, documents=documents, **settings), {}
    team = _own_team(args, load_object(args.team), settings)
    if documents and not (team.source._deals_documents and team.source._members):
        raise InputError(f"{args.team} cannot take --doc: it has no agents, or a `documents` key of its own.")
    return team, {"documents": [document.model_dump() for document in documents]} if documents else {}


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


def _own_team(args: argparse.Namespace, found: Any, settings: dict[str, Any]) -> Team:
    if isinstance(found, Agent | list | tuple):
        agents: Sequence[Any] = [found] if isinstance(found, Agent) else found
        has_documents = args.doc or any(getattr(agent, "documents", None) for agent in agents)
        return arrange(settings.pop("template", "dialogue" if has_documents else "pipeline"), agents, **settings)
    if not isinstance(found, Team | PactGraph):
        raise InputError(f"{args.team} is a {type(found).__name__}, not a team, a PactGraph or a list of agents.")
    graph = copy.copy(found.source if isinstance(found, Team) else found)
    if graph.model and "model" in settings and args.model is None:
        raise InputError(f"{args.team} sets its own model. To change the model's settings, give --model as well.")
    if graph._arrangement:
        template, agents, arranged = graph._arrangement
        if settings.get("template", template) != template:
            arranged = {name: arranged[name] for name in ("model", "protocol", "history", "budget")}
        return arrange(settings.pop("template", template), agents, **{**arranged, **settings})
    if "template" in settings or "early_stop" in settings:
        raise InputError(f"{args.team} has its own edges, so --template and --no-early-stop do not apply to it.")
    vars(graph).update(settings)
    return graph.compile(name=found.name, store=found.store) if isinstance(found, Team) else graph.compile()
