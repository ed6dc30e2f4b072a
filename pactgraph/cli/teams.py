"""From a command's options to a compiled team."""

import argparse
from typing import Any

from pactgraph.cli.options import chosen_model, chosen_prices
from pactgraph.document import Documents
from pactgraph.errors import InputError
from pactgraph.graph.team import Team
from pactgraph.presets import PRESETS, preset
from pactgraph.protocols import as_protocol
from pactgraph.protocols.history import check_history
from pactgraph.teams.code import code_team
from pactgraph.teams.research import research_team
from pactgraph.templates.loading import load_object, own_model, own_selector, remade, takes_documents


def build_team(args: argparse.Namespace, documents: Documents) -> tuple[Team, dict[str, Any]]:
    """The team, and what to give it besides the question."""
    protocol = load_object(args.protocol) if args.protocol and ".py" in args.protocol else args.protocol
    options = {
        "model": chosen_model(args),
        "protocol": None if protocol is None else as_protocol(protocol),
        "history": None if args.history is None else check_history(args.history),
        "turns": args.turns,
        "budget": args.budget,
        "max_cost": args.max_cost,
        "prices": chosen_prices(args),
        "template": args.template,
        "keep_going": args.keep_going or None,
        "early_stop": False if args.no_early_stop else None,
        "reading_budget": args.reading_budget,
        "reader_model": chosen_model(args, args.reader_model) if args.reader_model else None,
    }
    settings: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    ready = _ready_team(args, documents)
    if not ready and ".py" not in args.team:
        if args.team not in PRESETS:
            names = ", ".join([*PRESETS, "research", "code"])
            raise InputError(f"Unknown preset {args.team!r}. Choose one of: {names}; or file.py:name.")
        if args.lean and args.team != "lean":
            raise InputError(f"{args.team} is a paper's method, and stays as it is. Run the preset lean instead.")
        return preset(args.team, documents=documents, **settings, **_selector(args, None)), {}
    found = ready or load_object(args.team)
    # The research team searches them, and hands its readers only what it finds.
    documents = Documents() if args.team == "research" else documents
    settings |= _selector(args, found) | ({"lean": True} if args.lean else {})
    if own_model(found) and "model" in settings and args.model is None:
        raise InputError(f"{args.team} sets its own model. To change the model's settings, give --model as well.")
    team = remade(found, args.team, settings, has_documents=bool(documents))
    if documents and not takes_documents(team):
        raise InputError(f"{args.team} cannot take --doc: it has no agents, or a `documents` key of its own.")
    return team, {"documents": documents.as_input()} if documents else {}


def _ready_team(args: argparse.Namespace, documents: Documents) -> Team | None:
    if args.team != "code" and (args.test_command or args.unattended):
        raise InputError("--test-command and --unattended are for the team named code.")
    if args.team == "code":
        return code_team(args.folder, args.test_command, ask=not args.unattended)
    if args.team == "research":
        return research_team(args.folder, documents=documents)
    if args.folder:
        raise InputError("--folder is for the teams named research and code. Give other teams a folder with --doc.")
    return None


def _selector(args: argparse.Namespace, found: Any) -> dict[str, Any]:
    """The options change the team's own selector, and leave the rest of it as it is."""
    if not (args.policy or args.kind or args.allow_raw or args.stronger):
        return {}
    own = own_selector(found)
    if not (args.policy or own.policy.rules):
        raise InputError("--kind, --allow-raw and --stronger are for a policy. Give --policy as well.")
    stronger = chosen_model(args, args.stronger) if args.stronger else None
    changed = own._changed(policy=args.policy, kind=args.kind, allow_raw=args.allow_raw or None, stronger=stronger)
    return {"selector": changed}
