"""Write changes into the user's tree: all of them, or none."""

import os
import secrets
import shutil
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from pactgraph.errors import InputError, PactError
from pactgraph.workspace.changes import Change
from pactgraph.workspace.paths import folders_of, locate


def apply_changes(root: Path, changes: Sequence[Change]) -> list[str]:
    """Return the paths written. A file that already has its new text is left, so a killed apply can be repeated."""
    try:
        due = [change for change in changes if not holds(root, change.path, change.after)]
        _check_unchanged(root, due)
        _write(root, due)
    except InputError as error:
        raise InputError(f"Nothing was applied. {error}") from None
    except OSError as error:
        raise InputError(f"Nothing was applied. Cannot write in {root}: {error}") from None
    for change in due:
        for folder in reversed(folders_of(change.path)) if change.after is None else ():
            # As in git, a folder goes with its last file.
            _remove_folder(root / folder)
    return [change.path for change in due]


def _write(root: Path, changes: Sequence[Change]) -> None:
    """Everything that needs space or permission happens first, beside the files. Then come only renames."""
    with ExitStack() as made, ExitStack() as drafts, ExitStack() as undo:
        staged = [(change, *_stage(root, change, made, drafts)) for change in changes]
        for change, draft, backup in staged:
            # Again, for a write since the first check, and for two names of one file where case is ignored.
            _check_unchanged(root, [change])
            target = root / change.path
            undo.push(lambda *_, target=target, backup=backup: _restore(target, backup, drafts))
            if draft:
                draft.replace(target)
            else:
                target.unlink()
        undo.pop_all()
        made.pop_all()


def _stage(root: Path, change: Change, made: ExitStack, drafts: ExitStack) -> tuple[Path | None, Path | None]:
    target = root / change.path
    for folder in (root / name for name in folders_of(change.path)):
        if not folder.exists():
            folder.mkdir()
            made.callback(_remove_folder, folder)

    def beside(data: bytes) -> Path:
        path = target.with_name(f".pactgraph-{secrets.token_hex(6)}.tmp")
        mode = 0o600 if change.before is not None else 0o777 if change.file.executable else 0o666
        with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            drafts.callback(path.unlink, missing_ok=True)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if change.before is not None:
            with suppress(OSError, AttributeError):
                os.chown(path, target.stat().st_uid, target.stat().st_gid)
            shutil.copymode(target, path)
        return path

    return (
        None if change.after is None else beside(change.after),
        None if change.before is None else beside(change.before),
    )


def _restore(target: Path, backup: Path | None, drafts: ExitStack) -> None:
    try:
        if backup is None:
            target.unlink(missing_ok=True)
        elif not target.exists() or target.read_bytes() != backup.read_bytes():
            backup.replace(target)
    except OSError as error:
        drafts.pop_all()
        kept = f" Its old text is in {backup}." if backup else ""
        raise PactError(f"The apply failed, and {target} could not be put back: {error.strerror}.{kept}") from None


def _remove_folder(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _check_unchanged(root: Path, changes: Sequence[Change]) -> None:
    if stale := [change.path for change in changes if not holds(root, change.path, change.before)]:
        raise InputError(
            f"These files in {root} are not as the team found them: {listed(stale)}. "
            "Check the folder, or print the diff and merge it yourself."
        )


def listed(paths: Sequence[str]) -> str:
    return ", ".join(map(repr, paths[:10])) + (f" and {len(paths) - 10} more" if len(paths) > 10 else "")


def holds(root: Path, path: str, data: bytes | None) -> bool:
    where = locate(root, path)
    if data is None:
        return not where.exists()
    return where.is_file() and where.stat().st_size == len(data) and where.read_bytes() == data
