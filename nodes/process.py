"""Run a shell command in a scratch folder, within limits of time and output."""

from pactgraph.teams.process import KEPT_BYTES, Finished, run_in_scratch

__all__ = ["KEPT_BYTES", "Finished", "run_in_scratch"]
