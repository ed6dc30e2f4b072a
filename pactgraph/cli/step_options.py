"""The options of the commands that run next steps."""

import argparse
from typing import TYPE_CHECKING, Any

from pactgraph.cli.options import chosen_model, positive

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

DATASETS = ("contextbench", "swe-bench-lite", "repobench", "toolsandbox", "tau-bench", "bfcl", "steps")

_PLAIN = ("data", "message_budget", "candidates", "context_chars", "limit", "concurrency", "ray")


def add_step_options(parser: argparse.ArgumentParser) -> None:
    """The command adds `--data`, its folder and `add_model_options` itself."""
    roles = parser.add_argument_group("roles", "Each SPEC may end in an @URL of its own. Model settings apply to all.")
    roles.add_argument("--sender", metavar="SPEC", help="the model that writes the message (default: --model)")
    roles.add_argument("--receiver", metavar="SPEC", help="the model that chooses the step (default: --model)")
    roles.add_argument("--stronger", metavar="SPEC", help="a stronger receiver, to escalate to")
    group = parser.add_argument_group("steps")
    group.add_argument("--message-budget", metavar="TOKENS", type=positive, help="a message's size (default: 128)")
    group.add_argument("--candidates", metavar="N", type=positive, help="choices in each step (default: 8)")
    group.add_argument(
        "--context-chars", metavar="N", type=positive, help="the most that only the sender sees (default: 4000)"
    )
    group.add_argument("--limit", metavar="N", type=positive, help="use only N; a larger N later adds to them")
    group.add_argument("--concurrency", metavar="N", type=positive, help="how many to run at once (default: 4)")
    group.add_argument("--ray", metavar="ADDRESS", help="run on a Ray cluster: HOST:PORT, ray://HOST or auto")


def step_settings(args: argparse.Namespace) -> dict[str, Any]:
    """The keyword arguments of `run_steps`, but for `out`."""
    settings = {name: value for name in _PLAIN if (value := getattr(args, name)) is not None}
    models = {"sender": model_for(args, args.sender), "receiver": model_for(args, args.receiver)}
    return settings | models | ({"stronger": model_for(args, args.stronger)} if args.stronger else {})


def model_for(args: argparse.Namespace, spec: str | None) -> "BaseChatModel | None":
    """One role's model, with the settings that all roles share."""
    return chosen_model(argparse.Namespace(**{**vars(args), "model": spec or args.model}))
