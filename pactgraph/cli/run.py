"""`pactgraph run`: ask a team a question."""

import argparse
import re
import sys
import uuid
from pathlib import Path

from pactgraph.base.files import check_writable, decode_text
from pactgraph.base.text import well_formed
from pactgraph.cli.options import (
    add_model_options,
    add_price_options,
    add_trace_options,
    amount,
    chosen_tracing,
    positive,
)
from pactgraph.errors import InputError

_MAX_QUESTION_BYTES = 2**20
_MAX_THREAD_CHARS = 200
SUMMARY = "ask a team a question, and see the tokens on each edge"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "team", metavar="TEAM", help="lean, pact, textmas, coa, debate, research, code, or file.py:name"
    )
    parser.add_argument("question", metavar="QUESTION", nargs="?", help="read from standard input if left out")
    parser.add_argument(
        "--doc",
        metavar="FILE_OR_FOLDER",
        type=Path,
        action="append",
        default=[],
        help="documents: text, PDF, Word, HTML, CSV or spreadsheets; repeatable",
    )
    parser.add_argument("--template", metavar="T", help="dialogue, pipeline, debate, supervisor or file.py:name")
    parser.add_argument(
        "--protocol",
        metavar="P",
        help="pact, pact:FIELD,FIELD, numbered, full, concise, conclusion, summary, artifact, or file.py:name",
    )
    parser.add_argument("--history", metavar="H", help="all, last, round or inbox")
    parser.add_argument("--turns", metavar="N", type=positive, help="the limit on turns; parallel ones count as one")
    parser.add_argument("--no-early-stop", action="store_true", help="use all of a dialogue's turns")
    parser.add_argument("--budget", metavar="TOKENS", type=positive, help="the limit on input and output together")
    parser.add_argument("--max-cost", metavar="MONEY", type=amount, help="the limit on the cost, in dollars")
    add_price_options(parser)
    parser.add_argument("--tag", metavar="TAG", action="append", help="a label for `pactgraph spend`; repeatable")
    parser.add_argument("--keep-going", action="store_true", help="go on without an agent that fails, and say so")
    parser.add_argument("--out", metavar="RUN.json", type=Path, help="save the run, even if it breaks off")
    parser.add_argument("--json", action="store_true", help="print the run as JSON")
    group = parser.add_argument_group("reading less")
    group.add_argument(
        "--reading-budget",
        metavar="TOKENS",
        type=_reading_budget,
        help="what an agent reads at first: a number, or auto",
    )
    group.add_argument("--reader-model", metavar="SPEC", help="the model that goes through what one prompt cannot hold")
    group.add_argument("--lean", action="store_true", help="call only the agents of your team that the question needs")
    group = parser.add_argument_group("the research and code teams")
    group.add_argument(
        "--folder", metavar="DIR", type=Path, help="where they work (default: $PACTGRAPH_WORKSPACE, or this folder)"
    )
    group.add_argument("--test-command", metavar="COMMAND", help="runs the tests, with a model's code and no sandbox")
    group.add_argument("--unattended", action="store_true", help="let the reviewer approve the change, and ask nobody")
    group = parser.add_argument_group("selector")
    group.add_argument("--policy", metavar="FILE", type=Path, help="use each edge as this file from `calibrate` says")
    group.add_argument("--kind", metavar="KIND", help="the kind of task, where the policy tells kinds apart")
    group.add_argument("--allow-raw", action="store_true", help="let the policy forward private documents")
    group.add_argument("--stronger", metavar="SPEC", help="the model that the policy may escalate a receiver to")
    group = parser.add_argument_group("durable runs")
    group.add_argument("--checkpoint", metavar="PATH_OR_URL", help="save each turn in a SQLite file or in Postgres")
    group.add_argument(
        "--thread", metavar="ID", help="the run to start, resume or follow up in the checkpoint (default: a new one)"
    )
    group.add_argument(
        "--reply", metavar="TEXT", action="append", default=[], help="answer a paused thread; one for each question"
    )
    add_model_options(parser)
    add_trace_options(parser)


def execute(args: argparse.Namespace) -> int:
    from pactgraph.document import as_documents

    if args.question is None and args.trace and not re.fullmatch(r"\S+:\S+", args.trace):
        # `--trace` takes an optional URL, so it swallows a question that follows it.
        args.question, args.trace = args.trace, ""
    documents = as_documents(args.doc)
    _check_options(args)

    from pactgraph.checkpoints import store_at
    from pactgraph.checkpoints.sqlite import Memory, Sqlite
    from pactgraph.cli.display import Display
    from pactgraph.cli.teams import build_team
    from pactgraph.cli.thread import Thread
    from pactgraph.cli.watch import LiveRun

    store = Memory() if args.checkpoint is None else store_at(args.checkpoint)
    if args.out and isinstance(store, Sqlite) and args.out.resolve() == store.path.resolve():
        raise InputError(f"--out would overwrite the checkpoint {args.out}. Choose another name.")
    team, given = build_team(args, documents)
    question, thread = _question(args), args.thread or uuid.uuid4().hex[:8]
    display = Display(quiet=args.json)
    with store.open(thread, create=question is not None and not args.reply) as saver:
        team.checkpointer = saver
        replies = [well_formed(reply) for reply in args.reply]
        start = Thread(team, saver, thread, store.name).start(question, given, documents, replies, args.doc)
        if start.note or (args.checkpoint and not args.thread):
            display.note(start.note or f"Starting a new thread. To resume it or follow it up, add: --thread {thread}")
        tracing = chosen_tracing(args)
        # Memory does not outlive a crash, so it is written only when the run ends or pauses.
        live = LiveRun(team, start, display, "exit" if isinstance(store, Memory) else None)
        with display.notices():
            run = live.run(args.team, args.tag or [])
        try:
            if run.channel.current or not live.failure:
                live.deliver(run, args.out, as_json=args.json)
        finally:
            if run.stop == "paused" or (live.failure and args.checkpoint):
                live.say_how_to_resume(args, store.keep() if isinstance(store, Memory) else store, thread)
    if tracing:
        with display.notices():
            tracing.shutdown()
        display.trace(tracing.link)
    if live.failure:
        raise live.failure
    return 0


def _reading_budget(text: str) -> int | str:
    return text if text == "auto" else positive(text)


def _check_options(args: argparse.Namespace) -> None:
    from pactgraph.formats import is_saved_run
    from pactgraph.workspace.folder import Workspace

    if args.thread is not None:
        if args.checkpoint is None:
            raise InputError("--thread names a run in a checkpoint. Give --checkpoint as well.")
        if not (args.thread.strip() and args.thread.isprintable() and len(args.thread) <= _MAX_THREAD_CHARS):
            raise InputError(f"--thread takes 1 to {_MAX_THREAD_CHARS} printable characters.")
    elif args.reply:
        raise InputError("--reply answers a paused run. Give its --checkpoint and --thread as well.")
    if args.out:
        check_writable(args.out)
        for what, path in [*(("document", path) for path in args.doc), ("policy", args.policy)]:
            if path and path.exists() and args.out.exists() and args.out.samefile(path):
                raise InputError(f"--out would overwrite the {what} {args.out}. Choose another name.")
        searched = args.doc or ([Workspace(args.folder).folder] if args.team == "research" else [])
        inside = any(args.out.resolve().is_relative_to(path.resolve()) for path in searched)
        if inside and args.out.is_file() and not is_saved_run(args.out):
            raise InputError(f"--out would overwrite the document {args.out}. Choose another name.")


def _question(args: argparse.Namespace) -> str | None:
    """None where a thread is named and there is no question: that goes on with the thread's own."""
    question: str | None = args.question
    wanted = question == "-" or (question is None and not args.reply)
    if wanted and sys.stdin and not sys.stdin.isatty():
        data = sys.stdin.buffer.read(_MAX_QUESTION_BYTES + 1)
        if len(data) > _MAX_QUESTION_BYTES:
            raise InputError("The question is larger than the limit of 1 MB. Pass long texts with --doc.")
        question = decode_text(data, "The question on standard input").strip()
    if question and question.strip() not in ("", "-"):
        return well_formed(question)
    if args.thread and args.question is None:
        return None
    resume = " To resume a run, give its --thread." if args.checkpoint and not args.thread else ""
    raise InputError(f"The question is empty. Give it after the team's name, or on standard input.{resume}")
