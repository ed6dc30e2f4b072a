"""The workspace, as users hold it."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pactgraph.channel import Channel
from pactgraph.errors import InputError
from pactgraph.task import TaskState
from pactgraph.workspace.apply import apply_changes
from pactgraph.workspace.changes import changes_of
from pactgraph.workspace.diff import unified
from pactgraph.workspace.paths import is_git
from pactgraph.workspace.tree import copy_tree, files_in
from pactgraph.workspace.versions import from_the_disk

if TYPE_CHECKING:
    from langchain_core.tools import BaseTool

FOLDER = "pactgraph_folder"
"""In the metadata of a workspace's tools: its path."""
_UNEDITED = TaskState()


class Workspace:
    """A folder that a team works on: `folder`, else `$PACTGRAPH_WORKSPACE`, else the current one.

    Edits are kept in each run's task state, so one workspace can serve many runs at once. Only `apply` writes to it.

    Args:
        folder: Its path. It need not exist until a tool uses it.

    Example:
        >>> from pactgraph import Agent, Workspace
        >>> reviewer = Agent("reviewer", "Find the bug.", tools=Workspace("repo").tools(read_only=True))
        >>> [tool.name for tool in reviewer.tools]
        ['list_files', 'search_files', 'read_file', 'show_diff']
    """

    def __init__(self, folder: str | os.PathLike[str] | None = None) -> None:
        self._folder = Path(folder or os.environ.get("PACTGRAPH_WORKSPACE") or ".").expanduser().absolute()

    def __repr__(self) -> str:
        return f"Workspace({str(self._folder)!r})"

    @property
    def folder(self) -> Path:
        """Its real path. It is checked on use, so that a file of teams loads before the folder exists."""
        folder = Path(os.path.realpath(self._folder))
        if not folder.is_dir():
            raise InputError(f"The workspace {self._folder} is not a folder. Check the path.")
        if any(map(is_git, folder.parts)):
            raise InputError(f"The workspace {self._folder} is in .git. Name the repository's own folder.")
        return folder

    def tools(self, *, read_only: bool = False) -> "list[BaseTool]":
        """Tools to list, search and read files and see the diff; and to change files and settle conflicts."""
        from pactgraph.workspace.draft import task_tool
        from pactgraph.workspace.tools import FileTools

        own, where = FileTools(lambda: self.folder), {FOLDER: str(self._folder)}
        reading = [own.list_files, own.search_files, own.read_file, own.show_diff]
        writing = [own.create_file, own.edit_file, own.delete_file, own.settle_conflict]
        functions: list[Any] = [*reading, *([] if read_only else writing)]
        return [task_tool(function, {**where, "readOnlyHint": function in reading}) for function in functions]

    def files(self, task: TaskState = _UNEDITED) -> list[str]:
        """The paths of its files after the task's edits, without links and what git ignores."""
        return files_in(self.folder, task)

    def diff(self, task: TaskState, *, binary: bool = True) -> str:
        """The task's edits as a diff that `git apply` takes, once saved as UTF-8 with its line ends untouched.

        `binary=False` is for reading only: a file in another encoding is then shown as text, not as a binary patch.
        """
        return unified(changes_of(task), binary=binary)

    def apply(self, task: TaskState | Channel) -> list[str]:
        """Write the task's edits to the folder, and return the paths written. If any cannot be, none is.

        Given the run's whole channel, it also writes over the team's own earlier versions, as applied before.
        """
        task = from_the_disk(self.folder, task) if isinstance(task, Channel) else task
        return apply_changes(self.folder, changes_of(task))

    def copy(self, task: TaskState, to: str | os.PathLike[str]) -> None:
        """Copy the folder, with the task's edits and without what git ignores, to a new or empty one."""
        copy_tree(self.folder, changes_of(task), Path(os.path.realpath(to)))
