"""The files of a folder, less those that git ignores; and a scratch copy of them."""

import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from pactgraph.errors import InputError
from pactgraph.task import TaskState
from pactgraph.workspace.changes import Change
from pactgraph.workspace.databases import is_open_database
from pactgraph.workspace.paths import is_git, locate

MAX_FILES = 100_000
MAX_COPY_BYTES = 2**30

_GENERATED = frozenset({"__pycache__", "node_modules", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".tox", ".hg"})


def walk(root: Path) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Every folder, file and link, with its path. A folder comes before what it holds."""
    ignored, waiting, count = _ignored(root), [""], 0
    while waiting:
        folder = waiting.pop()
        where = root / folder
        try:
            entries = list(os.scandir(where))
        except OSError:
            continue
        names = {entry.name for entry in entries}
        for entry in entries:
            path = folder + entry.name
            if is_git(entry.name) or path in ignored or is_open_database(where, entry.name, names.__contains__):
                continue
            if entry.is_dir(follow_symlinks=False):
                if entry.name in _GENERATED or os.path.lexists(f"{entry.path}/pyvenv.cfg"):
                    continue
                waiting.append(f"{path}/")
            if (count := count + 1) > MAX_FILES:
                raise InputError(f"{root} has more than the limit of {MAX_FILES:,} files. Use a folder inside it.")
            yield path, entry


def files_in(root: Path, task: TaskState) -> list[str]:
    stored = {path for path, entry in walk(root) if entry.is_file(follow_symlinks=False)}
    edited = {path for path, file in task.files.items() if file.text is not None}
    return sorted(stored - task.files.keys() | edited)


def copy_tree(root: Path, changes: Sequence[Change], to: Path) -> None:
    if to.is_relative_to(root) or (to.exists() and not (to.is_dir() and not any(to.iterdir()))):
        raise InputError(f"Cannot copy the workspace to {to}. Name a new or empty folder outside it.")
    try:
        entries = list(walk(root))
        if sum(entry.stat(follow_symlinks=False).st_size for _, entry in entries) > MAX_COPY_BYTES:
            raise InputError(f"{root} is larger than the limit of 1 GB for a copy. Have git ignore its large files.")
        to.mkdir(parents=True, exist_ok=True)
        for path, entry in entries:
            if entry.is_symlink():
                # A link into the workspace must lead into the copy, or tests would read and write the user's files.
                real = Path(os.path.realpath(entry))
                (to / path).symlink_to(to / real.relative_to(root) if real.is_relative_to(root) else real)
            elif entry.is_dir():
                (to / path).mkdir()
            elif entry.is_file():
                shutil.copy2(entry, to / path)
        for change in changes:
            target = locate(to, change.path)
            target.unlink(missing_ok=True)
            if change.after is not None:
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(change.after)
                target.chmod(0o755 if change.file.executable else 0o644)
    except OSError as error:
        raise InputError(f"Cannot copy the workspace: {error}") from None


def _ignored(root: Path) -> frozenset[str]:
    """Asked of git itself, which knows every rule. Without git or a repository, nothing is ignored."""
    options = ["-z", "--others", "--ignored", "--exclude-standard", "--directory"]
    try:
        listed = subprocess.run(
            ["git", "-c", "core.fsmonitor=", "ls-files", *options],
            cwd=root,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=30,
        )
    except (OSError, subprocess.TimeoutExpired):
        return frozenset()
    return frozenset(path.rstrip("/") for path in os.fsdecode(listed.stdout).split("\0"))
