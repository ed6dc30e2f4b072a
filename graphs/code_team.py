"""A team that changes a repository: plan, code in parallel, test, review, and ask a person.

It runs code that a model wrote, and that is not sandboxed. Your files change only when you apply the saved run:

    export PACTGRAPH_WORKSPACE=~/project PACTGRAPH_TEST_COMMAND='python -m pytest -q'
    pactgraph run graphs/code_team.py:graph "Fix the rounding of totals" --out run.json
    pactgraph apply run.json
"""

import shlex
import sys
from pathlib import Path

from pactgraph.teams.code import code_team

__all__ = ["code_team", "example", "graph", "unattended"]

graph = code_team()
"""On `$PACTGRAPH_WORKSPACE` (else the current folder), tested by `$PACTGRAPH_TEST_COMMAND`."""

unattended = code_team(ask=False)
"""The same, with nobody to ask: the reviewer has the last word."""

example = code_team(
    Path(__file__).parent.parent / "examples" / "till",
    f"{shlex.quote(sys.executable)} -m unittest",
    rounds=2,
    tool_rounds=4,
    ask=False,
)
"""On a small repository in this checkout, whose tests fail."""
