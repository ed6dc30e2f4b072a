"""The command line. Only `argparse` loads until a command runs."""

import argparse
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from pactgraph.base.secrets import masked_url
from pactgraph.base.text import describe, printable, redacted
from pactgraph.cli import apply, calibrate, diagnose, eval, proxy, replay, report, run, spend
from pactgraph.errors import InputError

COMMANDS = (run, apply, eval, diagnose, calibrate, report, spend, proxy, replay)
INTERRUPTED = 130


class _RedactingParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """It quotes the arguments that it does not know, such as `--api-key KEY`."""
        super().error(printable(redacted(masked_url(message))))


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. The status is 0 done, 1 the run failed, 2 bad usage or input, 130 interrupted."""
    argv = list(sys.argv[1:] if argv is None else argv)
    parser = _RedactingParser(
        prog="pactgraph", description="Run teams of language-model agents, and see the tokens on every edge."
    )
    parser.add_argument("--version", action="store_true", help="print the version")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for command in COMMANDS:
        name, summary = command.__name__.rpartition(".")[2], command.SUMMARY
        own = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        own.set_defaults(execute=command.execute)
        command.add_arguments(own)
    try:
        # Intermixed, so that the question may follow options. Only a parser without subcommands can do that.
        chosen = commands.choices.get(argv[0]) if argv else None
        if chosen is None:
            return _without_command(parser, parser.parse_args(argv))
        args = chosen.parse_intermixed_args(argv[1:])
        status: int = args.execute(args)
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except Exception as error:
        if os.environ.get("PACTGRAPH_DEBUG"):
            raise
        print(f"pactgraph: {printable(describe(error))}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    return status


def entry() -> None:
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace")
    status = main()
    if status == INTERRUPTED:
        # Everything is printed and saved. A normal exit would wait for threads that are still in a call.
        sys.stdout.flush()
        os._exit(status)
    sys.exit(status)


def _without_command(parser: argparse.ArgumentParser, args: argparse.Namespace) -> int:
    if not args.version:
        parser.print_help(sys.stderr)
        return 2
    from importlib.metadata import version

    print(f"pactgraph {version('pactgraph')}")
    return 0
