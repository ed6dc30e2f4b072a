"""What a folder of next steps keeps: a file for each step, named after its content."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

from pactgraph.calibration.nextstep.record import Arm, StepRecord
from pactgraph.errors import InputError
from pactgraph.evaluation.folder import EvalIndex
from pactgraph.evaluation.store import FolderIndex, Key

INDEX = "steps.json"

logger = logging.getLogger("pactgraph")


class StepIndex(FolderIndex[str, StepRecord]):
    FILE, FORMAT, RECORD = INDEX, "pactgraph.steps", StepRecord
    COMMAND, HOLDS, TITLE = "diagnose", "steps", "a folder of next steps"

    models: dict[str, dict[str, Any]]
    """From each model's key to its name and settings."""
    arms: dict[str, Arm]
    """By name: the selector's actions, and a diagnosis's probes. `compress` has the sender and the receiver."""
    steps: dict[str, Key]
    """From each step's id to the digest of its content, in their order."""

    def jobs(self) -> Iterable[str]:
        return self.steps

    def file(self, job: str) -> Path:
        return Path("steps", f"{self.steps[job]}.json")

    def model_name(self, key: str) -> str:
        return str(self.models[key].get("model"))

    @classmethod
    def read(cls, folder: Path) -> Self:
        index = super().read(folder)
        named = {key for arm in index.arms.values() for key in (arm.receiver, arm.sender) if key}
        if not ("compress" in index.arms and index.arms["compress"].sender and named <= index.models.keys()):
            raise InputError(f"{folder / INDEX} is damaged: 'arms' is wrong.")
        return index

    def enter(self, folder: Path) -> Self:
        if (folder / EvalIndex.FILE).exists():
            raise InputError(f"{folder} holds the results of an eval. Choose another folder.")
        return super().enter(folder)

    def _paid_for(self, record: StepRecord) -> bool:
        return bool(record.trials)

    def _after(self, old: Self, folder: Path) -> Self:
        same_pair = old.arms["compress"] == self.arms["compress"]
        if not same_pair:
            logger.warning(
                "%s was last used with another sender, receiver or budget. Calls that still apply are reused and the "
                "rest are kept, but its report now shows this pair.",
                folder,
            )
        return type(self)(
            settings=self.settings,
            models=old.models | self.models,
            arms=old.arms | self.arms if same_pair else self.arms,
            # Not their union: steps that are no longer in the data must drop out.
            steps=old.steps if same_pair and self.steps.items() <= old.steps.items() else self.steps,
        )
