"""`pactgraph apply`: write a saved run's edits to a folder, or print them."""

import argparse
import json
import sys
from pathlib import Path

from pactgraph.base.text import counted, printable
from pactgraph.cli.output import note, one_line

SUMMARY = "write a saved run's file edits to a folder, or print them as a diff"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN.json", type=Path, help="a file from `pactgraph run --out`")
    parser.add_argument(
        "--to", metavar="DIR", type=Path, help="the team's folder (default: $PACTGRAPH_WORKSPACE, else this one)"
    )
    parser.add_argument("--diff", action="store_true", help="print a diff for `git apply`, and write nothing")
    parser.add_argument("--json", action="store_true", help="print the paths written and the diff as JSON")


def execute(args: argparse.Namespace) -> int:
    from pactgraph.run import Run
    from pactgraph.workspace.folder import Workspace

    run, workspace = Run.load(args.run), Workspace(args.to)
    task = run.channel.task
    diff = workspace.diff(task)
    if diff and run.stop != "answered":
        note(f"The run did not finish ({run.stop.replace('_', ' ')}), so its edits may be incomplete or untested.")
    for conflict in task.conflicts:
        note(f"Conflict {conflict.id} is open, and the changes that it holds are left out.")
    written = [] if args.diff or not task.files else workspace.apply(run.channel)
    if not (diff or written):
        note("The run changed no files.")
    elif written:
        note(f"Changed {counted(len(written), 'file')} in {workspace.folder}.")
    elif not args.diff:
        note(f"{workspace.folder} already has these changes.")
    if args.json:
        print(json.dumps({"written": written, "diff": diff}, indent=1))
    elif not args.diff:
        sys.stdout.writelines(f"{one_line(path)}\n" for path in written)
    elif sys.stdout.isatty():
        sys.stdout.write(printable(workspace.diff(task, binary=False)))
    else:
        # Bytes, as neither the locale nor newline translation may touch a patch.
        sys.stdout.buffer.write(diff.encode())
        sys.stdout.buffer.flush()
    return 0
