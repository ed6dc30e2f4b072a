"""Next-step tasks: a receiver picks an action and an artifact, with or without what a sender knows."""

from pactgraph.calibration.nextstep.results import StepResults, read_samples
from pactgraph.calibration.nextstep.runner import run_steps, step_samples
from pactgraph.calibration.nextstep.sources import SOURCES, load_steps

__all__ = ["SOURCES", "StepResults", "load_steps", "read_samples", "run_steps", "step_samples"]
