"""Next-step tasks: a receiver picks an action and an artifact, with or without what a sender knows."""

from pactgraph.selector.nextstep.results import StepResults, read_samples
from pactgraph.selector.nextstep.runner import run_steps, step_samples
from pactgraph.selector.nextstep.sources import SOURCES, load_steps

__all__ = ["SOURCES", "StepResults", "load_steps", "read_samples", "run_steps", "step_samples"]
