"""A node that runs the user's tests on a scratch copy with the team's edits.

THIS EXECUTES CODE THAT A MODEL WROTE, with your rights, environment and network. It is not a sandbox.
"""

import math
import os
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pactgraph.errors import InputError
from pactgraph.graph.state import TeamState
from pactgraph.message import PactMessage
from pactgraph.task import TaskState
from pactgraph.teams.process import Finished, run_in_scratch
from pactgraph.workspace.folder import Workspace

MAX_LINES = 20
_LINE_CHARS = 200
_LAST_LINES = 3

_ESCAPES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0e-\x1f\x7f]")
# What failed and why, as pytest, unittest, Jest, TAP, go test, cargo and compilers put it.
_FAILURE = re.compile(
    r"^(E\s|>\s|\s*(not ok|--- FAIL|[●✕✗])|\s*(Expected|Received|left|right):)"
    r"|\b(FAIL|FAILED|ERROR|panicked)\b|(Error|Exception|error|panic)(\[\w+\])?(:|$)"
)
_PLACE = re.compile(r'^\s*(File "(?!/|<).*", line \d|(--> )?[\w.][\w./-]*\.\w+:\d+:)')


def run_tests(
    workspace: Workspace, command: str | None = None, *, seconds: float = 300
) -> Callable[[TeamState], dict[str, Any]]:
    """Run `command`, else `$PACTGRAPH_TEST_COMMAND`, in a shell. It sets `tests_passed`, and `tests` to a sentence.

    The tests pass only if the command exits with status 0 within `seconds`.
    """
    if not 0 < seconds < math.inf:
        raise InputError(f"The time limit must be a positive number of seconds, not {seconds!r}.")
    command = (command or os.environ.get("PACTGRAPH_TEST_COMMAND") or "").strip()

    def tests(state: TeamState) -> dict[str, Any]:
        """Runs the tests on the team's edits so far."""
        if not command:
            raise InputError(
                "There is no test command. Set PACTGRAPH_TEST_COMMAND, such as 'python -m pytest -q', and set "
                "PACTGRAPH_WORKSPACE to the folder that it runs in. `pactgraph run code` also takes them as "
                "--test-command and --folder."
            )
        task = state["channel"].task
        edited = any(file.text != file.original for file in task.files.values())
        try:
            status, output = _run(workspace, task, command, seconds)
        except InputError as error:
            # Edits can clash in ways that no tool sees, such as a file and a folder of one name. Agents can fix that.
            if not edited:
                raise
            status, output, outcome = None, str(error), "The tests could not be run."
        else:
            outcome = _outcome(status, seconds)
        if status in (126, 127) and not edited:
            raise InputError(f"The test command {command!r} cannot be run: {decisive_lines(output)}")
        action = f"I ran the tests {'with the edits so far' if edited else 'on the unchanged files'}."
        message = PactMessage(action=action, state=decisive_lines(output, passed=status == 0), result=outcome)
        return {"channel": message, "tests_passed": status == 0, "tests": outcome}

    return tests


def decisive_lines(output: str, *, passed: bool = False) -> str:
    """The last lines, which hold a runner's summary; and for a failure, the first that say what failed and where."""
    lines = [line.rstrip()[:_LINE_CHARS] for line in _ESCAPES.sub("", output).splitlines()]
    lines = [line for line in lines if re.search(r"\w", line)]
    last = range(len(lines))[-_LAST_LINES:]
    if passed:
        return "\n".join(lines[n] for n in last)
    first = {line: n for n, line in reversed(list(enumerate(lines)))}.values()
    telling = [n for pattern in (_FAILURE, _PLACE) for n in sorted(first) if pattern.search(lines[n])]
    chosen = list(dict.fromkeys([*last, *(telling or reversed(range(len(lines))))]))[:MAX_LINES]
    return "\n".join(lines[n] for n in sorted(chosen))


def _run(workspace: Workspace, task: TaskState, command: str, seconds: float) -> Finished:
    folder = workspace.folder
    with tempfile.TemporaryDirectory(prefix="pactgraph-", ignore_cleanup_errors=True) as name:
        scratch = Path(name).resolve()
        copy = scratch / (folder.name or "workspace")
        workspace.copy(task, copy)
        # First on the path, or a package installed in editable mode would be tested without the edits.
        path = [copy, *([] if (copy / "src/__init__.py").exists() else [copy / "src"]), os.environ.get("PYTHONPATH")]
        ours = {"PYTHONPATH": os.pathsep.join(str(p) for p in path if p), "PACTGRAPH_WORKSPACE": str(folder)}
        status, output = run_in_scratch(command, scratch, copy, {**os.environ, **ours, "NO_COLOR": "1"}, seconds)
    return Finished(status, output.replace(f"{copy}/", "").replace(str(copy), "."))


def _outcome(status: int | None, seconds: float) -> str:
    if status is None:
        return f"The tests did not finish in {seconds:g} seconds."
    if status < 0:
        return f"The tests were killed by signal {-status}."
    return f"The tests failed with exit status {status}." if status else "The tests passed."
