"""The user's own steps."""

import logging
import unicodedata
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from pactgraph.base.text import counted, plain
from pactgraph.calibration.nextstep.choice import named_in
from pactgraph.calibration.nextstep.sources.fields import label
from pactgraph.calibration.nextstep.step import Draft, drawn
from pactgraph.errors import InputError
from pactgraph.evaluation.datasets.rows import BadRow, Columns, DataRow, parsed
from pactgraph.evaluation.fingerprint import digest

MAX_CANDIDATES = 200

_COLUMNS = Columns(
    required=("view", "context", "candidates", "artifact"),
    optional=("action", "actions", "id", "instance", "kind", "question", "state"),
    spellings={
        "view": "view|receiverview",
        "context": "context|sendercontext",
        "artifact": "artifact|goldartifact|targetartifact",
        "action": "action|goldaction|actiontype",
        "instance": "instance|instanceid",
    },
)
_QUESTION = "What is the next step?"
_ONLY_ACTION = "choose"

logger = logging.getLogger("pactgraph")


def drafts(path: Path) -> list[Draft]:
    found = parsed(path, _COLUMNS, _draft)
    # A row that lists no actions offers all those that are right somewhere in the file.
    actions = sorted({draft.action for draft in found if not draft.actions})
    _check_spelling(path, "actions", actions)
    _check_spelling(path, "kinds", {draft.kind for draft in found})
    if told := [
        draft for draft in found if named_in(draft.view, (draft.artifact, *draft.distractors)) == [draft.artifact]
    ]:
        logger.warning(
            "In %s, the first of them %s, the view names the right candidate and no other. "
            "The receiver needs no message there.",
            counted(len(told), "step"),
            told[0].id,
        )
    steps: dict[str, int] = {}
    for n, draft in enumerate(found):
        steps[draft.instance] = steps.get(draft.instance, -1) + 1
        found[n] = replace(draft, position=steps[draft.instance], actions=draft.actions or actions)
    return found


def _check_spelling(path: Path, what: str, names: Iterable[str]) -> None:
    """Two spellings of one name would silently split its steps."""
    seen: dict[str, str] = {}
    for name in sorted(names):
        if (first := seen.setdefault(plain(name).rstrip("."), name)) != name:
            raise InputError(f"The data file {path} has the {what} {first!r:.60} and {name!r:.60}. Spell them alike.")


def _draft(row: DataRow) -> Draft:
    view, context = _text(row, "view", optional=False), _text(row, "context")
    candidates, artifact = _names(row, "candidates"), _name(row.text("artifact"), "the artifact")
    action = _name(row.text("action"), "the action") if row.values("action") else ""
    actions = _names(row, "actions") if row.values("actions") else []
    if "context" not in row.fields:
        raise BadRow('the context is missing (if the sender has none, give "")')
    if len(candidates) < 2:
        raise BadRow("it needs at least 2 different candidates")
    if artifact not in candidates:
        raise BadRow(f"the artifact {artifact!r:.60} is not among its candidates")
    if actions and action not in actions:
        raise BadRow(f"the action {action!r:.60} is not among its actions")
    # Not the row's number, so that a row added above does not make the rest new steps.
    key = row.text("id", optional=True) or f"step-{digest([view, context, sorted(candidates), artifact, action])[:8]}"
    return Draft(
        id=key,
        instance=_text(row, "instance") or key,
        kind=_text(row, "kind"),
        view=view,
        question=_text(row, "question") or _QUESTION,
        context=context,
        state=_text(row, "state"),
        artifact=artifact,
        action=action or _ONLY_ACTION,
        actions=actions if action else [_ONLY_ACTION],
        distractors=drawn(candidates, key),
    )


def _names(row: DataRow, column: str) -> list[str]:
    names = row.nested(column)
    if not isinstance(names, list) or len(names) > MAX_CANDIDATES:
        raise BadRow(f"the {column} must be a JSON list of up to {MAX_CANDIDATES} texts, not {names!r:.60}")
    return list(dict.fromkeys(_name(name, f"each of the {column}") for name in names))


def _name(value: object, what: str) -> str:
    return unicodedata.normalize("NFC", label(value, what))


def _text(row: DataRow, column: str, *, optional: bool = True) -> str:
    return unicodedata.normalize("NFC", row.text(column, optional=optional)).replace("\u00a0", " ")
