"""A node that runs the user's tests with the team's edits. It executes a model's code, and is not a sandbox."""

from pactgraph.teams.tester import MAX_LINES, decisive_lines, run_tests

__all__ = ["MAX_LINES", "decisive_lines", "run_tests"]
