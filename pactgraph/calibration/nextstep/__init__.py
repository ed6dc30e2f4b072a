"""Next-step tasks: a receiver picks an action and an artifact, with or without what a sender knows."""

from pactgraph.calibration.nextstep.arms import run_steps
from pactgraph.calibration.nextstep.results import StepResults
from pactgraph.calibration.nextstep.sources import SOURCES, load_steps

__all__ = ["SOURCES", "StepResults", "load_steps", "run_steps"]
