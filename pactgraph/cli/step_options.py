"""The options of the commands that run next steps."""

import argparse

from pactgraph.cli.options import positive

DATASETS = ("contextbench", "swe-bench-lite", "repobench", "toolsandbox", "tau-bench", "bfcl", "steps")

STEP_SETTINGS = ("data", "message_budget", "candidates", "context_chars", "limit", "concurrency", "ray")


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
