"""`pactgraph run`: ask a team a question."""

import argparse
import json
import re
import sys
from pathlib import Path
from typing import Any

from pactgraph.cli.options import add_model_options, add_trace_options, chosen_tracing, positive
from pactgraph.errors import InputError

_MAX_QUESTION_BYTES = 2**20


def add_parser(commands: Any) -> None:
    summary = "ask a team a question, and see the tokens on each edge"
    parser = commands.add_parser("run", help=summary, description=summary.capitalize() + ".")
    parser.set_defaults(execute=execute)
    parser.add_argument("team", metavar="TEAM", help="pact, textmas, coa, debate, or file.py:name")
    parser.add_argument("question", metavar="QUESTION", nargs="?", help="read from standard input if left out")
    parser.add_argument(
        "--doc", metavar="FILE", type=Path, action="append", default=[], help="a text file to deal out; repeatable"
    )
    parser.add_argument("--template", metavar="T", help="dialogue, pipeline, debate or supervisor")
    parser.add_argument(
        "--protocol",
        metavar="P",
        help="pact, pact:FIELD,FIELD, full, concise, conclusion, summary, artifact, or file.py:name",
    )
    parser.add_argument("--history", metavar="H", help="all, last, round or inbox")
    parser.add_argument("--turns", metavar="N", type=positive, help="the limit on turns; parallel ones count as one")
    parser.add_argument("--no-early-stop", action="store_true", help="use all of a dialogue's turns")
    parser.add_argument("--budget", metavar="TOKENS", type=positive, help="the limit on input and output together")
    parser.add_argument("--out", metavar="RUN.json", type=Path, help="save the run, even if it breaks off")
    parser.add_argument("--json", action="store_true", help="print the run as JSON")
    add_model_options(parser)
    add_trace_options(parser)


def execute(args: argparse.Namespace) -> int:
    from pactgraph.document import Document
    from pactgraph.files import check_writable

    if args.question is None and args.trace and not re.fullmatch(r"\S+:\S+", args.trace):
        # `--trace` takes an optional URL, so it swallows a question that follows it.
        args.question, args.trace = args.trace, ""
    documents = [Document.from_file(path) for path in args.doc]
    if args.out:
        check_writable(args.out)
        if any(args.out.exists() and args.out.samefile(path) for path in args.doc):
            raise InputError(f"--out would overwrite the document {args.out}. Choose another name.")

    from pactgraph.cli.display import Display
    from pactgraph.cli.teams import build_team
    from pactgraph.cli.watch import watch

    team, given = build_team(args, documents)
    given["question"] = _question(args.question)
    display = Display(quiet=args.json)
    tracing = chosen_tracing(args)
    with display.notices():
        run, failure = watch(team, given, args.team, display)
    if run.channel.current or not failure:
        try:
            if args.out:
                run.save(args.out)
        finally:
            if args.json:
                print(json.dumps(run.to_json(), indent=1))
            else:
                display.outcome(run)
    if tracing:
        with display.notices():
            tracing.shutdown()
        display.trace(tracing.link)
    if failure:
        raise failure
    return 0


def _question(argument: str | None) -> str:
    from pactgraph.document import decode_text

    if argument in (None, "-") and sys.stdin and not sys.stdin.isatty():
        data = sys.stdin.buffer.read(_MAX_QUESTION_BYTES + 1)
        if len(data) > _MAX_QUESTION_BYTES:
            raise InputError("The question is larger than the limit of 1 MB. Pass long texts with --doc.")
        argument = decode_text(data, "The question on standard input")
    if not argument or argument.strip() in ("", "-"):
        raise InputError("The question is empty. Give it after the team's name, or on standard input.")
    return argument
