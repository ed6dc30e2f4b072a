"""A folder of next steps: an index, and one file for each step, named after its content."""

import json
import logging
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from pactgraph.base.files import write_text
from pactgraph.base.record import Record, check_version
from pactgraph.calibration.nextstep.record import Arm, StepRecord
from pactgraph.errors import InputError
from pactgraph.evaluation import folder as evals
from pactgraph.evaluation.folder import Key, read_object

FORMAT = "pactgraph.steps"
VERSION = 1
INDEX = "steps.json"

logger = logging.getLogger("pactgraph")


class Index(Record):
    settings: dict[str, Any]
    """What all steps share: the data set, how they were cut to size, and the prompts' version."""
    models: dict[str, dict[str, Any]]
    """From each model's key to its name and settings."""
    arms: dict[str, Arm]
    """By name: the selector's actions, and a diagnosis's probes. `compress` has the sender and the receiver."""
    steps: dict[str, Key]
    """From each step's id to the digest of its content, in their order."""

    def file(self, step: str) -> Path:
        return Path("steps", f"{self.steps[step]}.json")

    def model_name(self, key: str) -> str:
        return str(self.models[key].get("model"))


def read_index(folder: Path) -> Index:
    path = folder / INDEX
    if not path.is_file():
        raise InputError(f"The folder {folder} holds no steps. Make them with `pactgraph diagnose ... --out {folder}`.")
    data = read_object(path)
    if data.pop("format", None) != FORMAT:
        raise InputError(f"{path} is not the index of a folder of next steps. Choose another folder.")
    check_version(data.pop("version", None), VERSION, str(path))
    try:
        index = Index.model_validate(data)
    except ValidationError as error:
        raise InputError(f"{path} is damaged: {error.errors()[0]['loc'][0]!r} is wrong.") from None
    named = {key for arm in index.arms.values() for key in (arm.receiver, arm.sender) if key}
    if not ("compress" in index.arms and index.arms["compress"].sender and named <= index.models.keys()):
        raise InputError(f"{path} is damaged: 'arms' is wrong.")
    return index


def enter(folder: Path, wanted: Index) -> None:
    """Add a run to the folder's index. It refuses steps that were made or asked in another way."""
    if (folder / evals.INDEX).exists():
        raise InputError(f"{folder} holds the results of an eval. Choose another folder.")
    index = _merged(folder, read_index(folder), wanted) if (folder / INDEX).exists() else wanted
    stored = index.model_dump(exclude_defaults=True)
    write_text(folder / INDEX, json.dumps({"format": FORMAT, "version": VERSION, **stored}, indent=1))


def _merged(folder: Path, old: Index, new: Index) -> Index:
    if old.settings != new.settings:
        if not any(record.trials for record in read_records(folder, old).values()):
            return new
        name = next(name for name in (*new.settings, *old.settings) if old.settings.get(name) != new.settings.get(name))
        raise InputError(
            f"{folder} holds steps from other settings: {name} was {old.settings.get(name)!r}, and is now "
            f"{new.settings.get(name)!r}. Choose another folder, or go back to those settings."
        )
    same_pair = old.arms["compress"] == new.arms["compress"]
    if not same_pair:
        logger.warning(
            "%s was last used with another sender, receiver or budget. Calls that still apply are reused and the rest "
            "are kept, but its report now shows this pair.",
            folder,
        )
    return Index(
        settings=new.settings,
        models=old.models | new.models,
        arms=old.arms | new.arms if same_pair else new.arms,
        # Not their union: steps that are no longer in the data must drop out.
        steps=old.steps if same_pair and new.steps.items() <= old.steps.items() else new.steps,
    )


def save(path: Path, record: StepRecord) -> None:
    path.parent.mkdir(exist_ok=True)
    write_text(path, json.dumps({"version": VERSION, **record.model_dump(mode="json", exclude_defaults=True)}) + "\n")


def read_records(folder: Path, index: Index) -> dict[str, StepRecord]:
    """The steps that have been started, by id. A damaged file counts as one that has not."""
    records = {}
    for step in index.steps:
        if (path := folder / index.file(step)).is_file():
            data = read_object(path)
            check_version(data.pop("version", None), VERSION, str(path))
            try:
                records[step] = StepRecord.model_validate(data)
            except ValidationError:
                logger.warning("%s is damaged, so it counts as not yet run.", path)
    return records
