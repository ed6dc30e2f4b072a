"""ToolSandbox: the tool calls of a recorded run that met one of their scenario's milestones."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pactgraph.calibration.nextstep.sources.fields import label, objects, part, words
from pactgraph.calibration.nextstep.step import Draft, calls_so_far, cut, drawn, one_line, tool_draft
from pactgraph.errors import InputError
from pactgraph.evaluation.datasets.rows import BadRow, Columns, DataRow, parsed

_FILE = "conversation.json"
_COLUMNS = Columns(
    required=("role",),
    optional=("content", "tool_calls", "tool_call_id", "details"),
    spellings={"details": "[a-z]+details"},
)
_LINE_CHARS = 400


@dataclass(frozen=True)
class _Message:
    role: str
    text: str
    calls: list[tuple[str, str]]
    """The id and the tool of each."""
    answers: str
    """The id of the call whose result this is."""
    milestone: bool
    minefield: bool
    update: Any


def drafts(path: Path) -> Iterator[Draft]:
    """The receiver sees the user's first request. The sender sees what has been said and returned since."""
    files = sorted(path.rglob(_FILE)) if path.is_dir() else [path]
    if not files:
        raise InputError(f"The folder {path} holds no {_FILE}. Name the folder that a ToolSandbox run wrote.")
    runs = {file: parsed(file, _COLUMNS, _message) for file in files}
    pool = [tool for messages in runs.values() for _, tool in _gold(messages)]
    called = [tool for messages in runs.values() for message in messages for _, tool in message.calls]
    for file, messages in runs.items():
        run = file.parent.relative_to(path).as_posix() if path.is_dir() else file.resolve().parent.name
        gold = _gold(messages)
        for n, (at, tool) in enumerate(gold):
            key, before = f"{run}/{n + 1}", messages[:at]
            request = next((message for message in before if message.role == "user"), None)
            done = [name for message in before for _, name in message.calls] + [t for a, t in gold[:n] if a == at]
            since = [each for each in before if each is not request and each.role != "system" and each.text]
            to_come = {name for _, name in gold[n:]} | {name for _, name in messages[at].calls}
            world = {table: rows for message in before for table, rows in message.update.items()}
            yield tool_draft(
                id=key,
                instance=file.resolve().parent.name,
                position=n,
                view=f"The user asks: {request.text if request else ''}\n{calls_so_far(done)}",
                # The newest first, since a long context is cut at its end.
                context="\n".join(f"{back} back, {each.role}: {each.text}" for back, each in enumerate(since[::-1], 1)),
                state="\n".join(f"{words(table)}: {json.dumps(rows)}" for table, rows in world.items()),
                artifact=tool,
                distractors=[name for name in drawn(pool, key) + drawn(called, key) if name not in to_come],
            )


def _gold(messages: Sequence[_Message]) -> list[tuple[int, str]]:
    """A milestone is noted on the call's result, or on the message with the call, which must then hold no other."""
    gold = []
    for at, message in enumerate(messages):
        for call, tool in message.calls:
            results = [each for each in messages[at + 1 : at + 1 + len(message.calls)] if each.answers == call]
            met = (message.milestone and len(message.calls) == 1) or any(each.milestone for each in results)
            if met and not any(each.minefield for each in (message, *results)):
                gold.append((at, tool))
    return gold


def _message(row: DataRow) -> _Message:
    calls = objects(row.nested("tool_calls"), "tool_calls") if row.values("tool_calls") else []
    details = next(iter(row.values("details")), None)
    update = part(details, "database_update")
    return _Message(
        role=row.text("role"),
        text=cut(one_line(words(next(iter(row.values("content")), ""))), _LINE_CHARS),
        calls=[(words(call.get("id")), label(part(call, "function", "name"), "a tool's name")) for call in calls],
        answers=row.text("tool_call_id", optional=True),
        milestone=_best(details, "milestone") >= 1,
        minefield=_best(details, "minefield") > 0,
        update=update if isinstance(update, dict) else {},
    )


def _best(details: Any, what: str) -> float:
    matches = objects(part(details, f"{what}_matches") or [], f"{what}_matches")
    try:
        return max((float(match[f"{what}_similarity"]) for match in matches), default=0)
    except (KeyError, TypeError, ValueError):
        raise BadRow(f"each of the {what}_matches needs a number as its {what}_similarity") from None
