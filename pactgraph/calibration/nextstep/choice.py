"""Read which action and which candidate a reply or a message chose. Nothing is snapped to the nearest candidate."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from pactgraph.calibration.nextstep.step import NextStep
from pactgraph.protocols.labels import find_json, read_fields

_ACTION_KEYS = ("action_type", "action")
_ARTIFACT_KEYS = ("target_artifact", "artifact", "target")
_WRAPPING = " \t\"'`*.,"


class StepChoice(NamedTuple):
    """Each is one of the step's own, or empty."""

    action: str
    artifact: str


def read_choice(text: str, step: NextStep) -> StepChoice:
    """From labelled lines or JSON. A field that is missing is looked for in the whole text."""
    fields = read_fields(text)
    keyed = {key.lower(): value for found in find_json(text) for key, value in found.items() if isinstance(value, str)}
    action = next((keyed[key] for key in _ACTION_KEYS if key in keyed), fields.get("action"))
    artifacts = [*(keyed.get(key) for key in _ARTIFACT_KEYS), fields.get("result"), fields.get("answer")]
    chosen = (_one_of(said, step.candidates) for said in [each for each in artifacts if each] or [text])
    artifact = next(filter(None, chosen), "")
    # `read` in `src/read.py` is no action.
    said = action or (text.replace(artifact, " ") if artifact else text)
    return StepChoice(step.actions[0] if len(step.actions) == 1 else _one_of(said, step.actions), artifact)


def named_in(text: str, names: Sequence[str]) -> list[str]:
    """Those that stand whole in the text: `a.py` is not in `data.py`, `lib/a.py` or `a.py.bak`."""
    found = []
    for name in sorted(names, key=len, reverse=True):
        if name.lower() in text.lower():
            whole = rf"(?<![\w/-])(?<!\w\.){re.escape(name)}(?![\w/-]|\.\w)"
            text, count = re.subn(whole, " ", text, flags=re.IGNORECASE)
            found += [name] * bool(count)
    return found


def _one_of(said: str, names: Sequence[str]) -> str:
    """A reply that names two has chosen neither."""
    first = said.strip().partition("\n")[0].strip()
    for exact in (first, first.strip(_WRAPPING)):
        if exact in names:
            return exact
    named = named_in(first, names) or named_in(said, names)
    return named[0] if len(named) == 1 else ""
