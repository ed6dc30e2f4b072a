"""The tools with which an agent reads and edits a workspace. Their docstrings are what the model is told."""

from collections.abc import Callable, Iterator
from difflib import get_close_matches
from itertools import islice
from pathlib import Path

from pactgraph.base.diff import lines
from pactgraph.errors import InputError
from pactgraph.task import Edit, File, TaskState, TaskUpdate
from pactgraph.workspace import contents
from pactgraph.workspace.changes import changes_of
from pactgraph.workspace.diff import unified
from pactgraph.workspace.draft import Outcome, current_task, current_work
from pactgraph.workspace.paths import folders_of, locate, normal
from pactgraph.workspace.tree import files_in

# A result stays in the prompt for the rest of the turn, so each is cut to a page that says how to get the next.
PAGE_LINES = 200
PAGE_CHARS = 8000
MAX_MATCHES = 40
_MATCH_CHARS = 160


class FileTools:
    def __init__(self, root: Callable[[], Path]) -> None:
        self.root = root

    def list_files(self, folder: str = ".") -> Outcome:
        """List the files in a folder of the workspace."""
        prefix, paths = self._under(folder, _seen())
        if len(paths) > PAGE_LINES:
            tops = (path.removeprefix(prefix).partition("/") for path in paths)
            paths = list(dict.fromkeys(prefix + name + slash for name, slash, _ in tops))
        page = _page([f"{path}\n" for path in paths])
        more = f"({len(paths) - len(page)} more. Use search_files to find one.)" if len(paths) > len(page) else ""
        return "".join([*page, more]) or "There are no files.", None

    def search_files(self, text: str, folder: str = ".") -> Outcome:
        """Find the file names and lines that contain a text, in any case. It is plain text, not a pattern."""
        if not text.strip() or "\n" in text.strip():
            raise InputError("Give one line of text to search for.")
        found = list(islice(self._matches(text.strip().lower(), folder), MAX_MATCHES + 1))
        if len(found) > MAX_MATCHES:
            found[-1] = "(There are more. Search for a longer text, or in one folder.)"
        return "\n".join(found) or f"No file contains {text!r:.200}.", None

    def read_file(self, path: str, start_line: int = 1) -> Outcome:
        """Read a file, with the team's edits so far."""
        path, _, text = self._existing(path)
        return _paged(path, contents.shown(text), start_line), None

    def show_diff(self, start_line: int = 1) -> Outcome:
        """Show all of the team's edits so far, as a diff."""
        diff = unified(changes_of(_seen()), binary=False).replace("\r\n", "\n")
        return _paged("The diff", diff, start_line) if diff else "No file has been changed.", None

    def create_file(self, path: str, text: str) -> Outcome:
        """Create a new file."""
        if path.endswith("/"):
            raise InputError(f"{path!r:.200} names a folder. Create a file in it: folders are made as needed.")
        task, path = _seen(), normal(path)
        file = self._file(path, task)
        if file.text:
            raise InputError(f"{path!r} exists. Change it with edit_file, or delete it first to write it anew.")
        for other, edited in task.files.items():
            if edited.text is not None and (other in folders_of(path) or path in folders_of(other)):
                raise InputError(f"Cannot create {path!r} beside {other!r}: one name would be a file and a folder.")
        text = contents.in_style_of(file.original or "", text)
        contents.encode(text, file.encoding, path)
        return f"Created {path}.", _update(path, file, None, text)

    def edit_file(self, path: str, old: str, new: str) -> Outcome:
        """Replace the text `old` with `new` in a file. Copy `old` exactly, with enough lines to occur only once."""
        path, file, text = self._existing(path)
        if not text and not old and new:
            return f"Edited {path}.", self.create_file(path, new)[1]
        if not old:
            raise InputError("`old` is empty. To add text, put a line of the file in `old`, and both in `new`.")
        start, end, new = contents.replacement(text, old, new, path)
        old, edited = text[start:end], text[:start] + new + text[end:]
        if old == new:
            raise InputError("`old` and `new` are the same, so nothing would change.")
        contents.encode(edited, file.encoding, path)
        # Stray carriage returns can make a text that is unique as shown occur twice as stored.
        unique = text.find(old) == text.rfind(old)
        return f"Edited {path}.", _update(path, file, old, new) if unique else _update(path, file, None, edited)

    def delete_file(self, path: str) -> Outcome:
        """Delete a file."""
        path, file, _ = self._existing(path)
        return f"Deleted {path}.", _update(path, file, None, None)

    def settle_conflict(self, conflict: str) -> Outcome:
        """Close a conflict, given its id. Its edits stay unapplied, so first redo those that are still needed."""
        conflicts = current_task().conflicts
        named = [c.id for c in conflicts if c.id == conflict] or [c.id for c in conflicts if c.subject == conflict]
        if len(named) != 1:
            open_ = f"The open ones are: {', '.join(c.id for c in conflicts)}" if conflicts else "None is open."
            raise InputError(f"No conflict has the id {conflict!r:.200}. {open_}")
        return f"Settled conflict {named[0]}.", TaskUpdate(settle=(named[0],))

    def _file(self, path: str, task: TaskState) -> File:
        where = locate(self.root(), path)
        return task.files.get(path) or contents.load(where, path)

    def _existing(self, path: str) -> tuple[str, File, str]:
        task, path = _seen(), normal(path)
        file = self._file(path, task)
        if file.text is not None:
            return path, file, file.text
        paths, name = files_in(self.root(), task), path.rpartition("/")[2]
        near = [p for p in paths if p.rpartition("/")[2] == name] or get_close_matches(path, paths[:5000], cutoff=0.8)
        hint = f"Did you mean {near[0]!r}?" if near else "Use list_files to see what there is."
        raise InputError(f"There is no file {path!r}. {hint}")

    def _under(self, folder: str, task: TaskState) -> tuple[str, list[str]]:
        folder = normal(folder)
        where, prefix = locate(self.root(), folder), f"{folder}/" if folder else ""
        paths = [path for path in files_in(self.root(), task) if path == folder or path.startswith(prefix)]
        if not (paths or where.exists()):
            raise InputError(f"There is no folder {folder!r}. The top of the workspace is '.'.")
        return prefix, paths

    def _matches(self, needle: str, folder: str) -> Iterator[str]:
        task, root = _seen(), self.root()
        for path in self._under(folder, task)[1]:
            if needle in path.lower():
                yield path
            try:
                text = contents.shown((task.files.get(path) or contents.load(root / path, path)).text or "")
            except InputError:
                continue
            for number, line in enumerate(text.split("\n") if needle in text.lower() else (), 1):
                if (at := line.lower().find(needle)) >= 0:
                    yield f"{path}:{number}: {line[max(0, at - _MATCH_CHARS // 2) :][:_MATCH_CHARS]}"


def _seen() -> TaskState:
    """An agent that is called as a tool has a task of its own, and sees its callers' edits beneath that."""
    files: dict[str, File] = {}
    for layer in current_work().callers():
        for path, file in layer.seen_task().files.items():
            files[path] = files[path].model_copy(update={"text": file.text}) if path in files else file
    return TaskState(files=files)


def _update(path: str, file: File, old: str | None, new: str | None) -> TaskUpdate:
    original = None if path in current_task().files else file.text
    edit = Edit(path=path, old=old, new=new, original=original, encoding=file.encoding, executable=file.executable)
    return TaskUpdate(edits=(edit,))


def _paged(title: str, text: str, start: int) -> str:
    every, start = lines(text), max(start, 1)
    if not every:
        return f"{title} is empty."
    if start > len(every):
        raise InputError(f"start_line is past the end: the last line is {len(every)}.")
    page = _page(every[start - 1 :])
    end = start + len(page) - 1
    onward = f" (read on with start_line={end + 1})" if end < len(every) else ""
    return f"{title}, lines {start} to {end} of {len(every)}{onward}:\n{''.join(page)}"


def _page(rows: list[str]) -> list[str]:
    if rows and len(rows[0]) > PAGE_CHARS:
        return [f"{rows[0][:PAGE_CHARS]}\n({len(rows[0]) - PAGE_CHARS} more characters on this line)\n"]
    room = PAGE_CHARS
    return [line for line in rows[:PAGE_LINES] if (room := room - len(line)) >= 0]
