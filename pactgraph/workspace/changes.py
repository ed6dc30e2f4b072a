"""A task's edits as exact bytes, checked: the task may come from a saved run, or from any node."""

from dataclasses import dataclass

from pactgraph.errors import InputError
from pactgraph.task import File, TaskState
from pactgraph.workspace.contents import encode
from pactgraph.workspace.paths import folders_of, normal


@dataclass(frozen=True)
class Change:
    path: str
    file: File
    before: bytes | None
    after: bytes | None


def changes_of(task: TaskState) -> list[Change]:
    """The files that end up different, by path."""
    if not isinstance(task, TaskState):
        raise InputError(f'Give a TaskState, such as out["channel"].task, not a {type(task).__name__}.')
    changes: dict[str, Change] = {}
    for given, file in task.files.items():
        if file.text == file.original:
            continue
        path = normal(given)
        if not path or path in changes:
            raise InputError(f"The edits name {given!r}, which is {'edited twice' if path else 'not a file'}.")
        before, after = (None if t is None else encode(t, file.encoding, path) for t in (file.original, file.text))
        changes[path] = Change(path, file, before, after)
    for path in changes:
        if clash := next((folder for folder in folders_of(path) if folder in changes), None):
            raise InputError(f"The edits make {clash!r} both a file and the folder of {path!r}. Delete one of them.")
    return [changes[path] for path in sorted(changes)]
