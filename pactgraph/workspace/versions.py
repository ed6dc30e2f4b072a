"""Which version of each edited file is on the disk. A thread's edits may be applied, followed up and applied again."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from pactgraph.channel import Channel, reduce_channel
from pactgraph.errors import InputError
from pactgraph.task import File, TaskState
from pactgraph.workspace.apply import holds
from pactgraph.workspace.contents import encode


def from_the_disk(root: Path, channel: Channel) -> TaskState:
    """The task, in which a file that holds an earlier version of the team's own starts from that version."""
    files, unknown = dict(channel.task.files), changed_by_others(root, channel.task)
    for earlier in _tasks(channel) if unknown else ():
        for path in [path for path in unknown if path in earlier.files]:
            if _has(root, path, files[path], text := earlier.files[path].text):
                files[path] = files[path].model_copy(update={"original": text})
                unknown.remove(path)
    return channel.task.model_copy(update={"files": files})


def changed_by_others(root: Path, task: TaskState) -> list[str]:
    """The edited files that are neither as the team found them nor as it left them."""
    return [
        path
        for path, file in task.files.items()
        if not (_has(root, path, file, file.original) or _has(root, path, file, file.text))
    ]


def _tasks(channel: Channel) -> Iterator[TaskState]:
    replayed = Channel()
    for _, step in groupby(channel.turns, lambda turn: turn.number):
        before, replayed = replayed.task, reduce_channel(replayed, list(step))
        if replayed.task is not before:
            yield replayed.task


def _has(root: Path, path: str, file: File, text: str | None) -> bool:
    try:
        return holds(root, path, None if text is None else encode(text, file.encoding, path))
    except (InputError, OSError):
        return False
