"""What the commands print: results on standard output, and notes on standard error."""

import json
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pactgraph.base.text import printable


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")


def note(text: str) -> None:
    print(one_line(text), file=sys.stderr)


def print_result(result: Any, as_json: bool) -> None:
    print(json.dumps(result.to_json(), indent=1) if as_json else result)


def note_saved(folder: Path, offer: str) -> None:
    note(f"Saved. For {offer}: pactgraph report {shlex.quote(str(folder))} -o report.html")


@contextmanager
def resumable(what: str) -> Iterator[None]:
    """Show the log of a long job that saves its work as it goes, and say so if it is interrupted."""
    from pactgraph.cli.display import Display

    try:
        with Display(quiet=True).notices():
            yield
    except KeyboardInterrupt:
        note(f"Finished {what} are saved. The same command resumes.")
        raise
