"""What the team has agreed (a plan and file edits), and how updates change it. Nothing here does I/O."""

from typing import Literal, Self

from pydantic import Field, model_validator

from pactgraph.base.diff import merge_lines
from pactgraph.base.record import Record

Encoding = Literal["utf-8", "utf-8-sig", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be", "cp1252", "latin-1"]
"""UTF-16 and UTF-32 files start with a byte order mark. The mark is never part of a text."""


class Step(Record):
    """A step of the plan. In an update, an empty `text` keeps the text that the step has.

    Args:
        id: What updates call it. A number is taken as text.
        text: What is to be done.
        status: How far it has got.

    Example:
        >>> from pactgraph import Step
        >>> Step(id=1, text="Read the failing test")
        Step(id='1', text='Read the failing test', status='todo')
    """

    id: str = Field(coerce_numbers_to_str=True)
    text: str = ""
    status: Literal["todo", "doing", "done", "dropped"] = "todo"


class Edit(Record):
    """Replace `old` with `new` in a file. Without `old`, `new` is the whole file, and `new=None` deletes it.

    Args:
        path: The file, relative to the workspace.
        old: The text to replace. If it is not in the file exactly once, the edit is held as a conflict.
        new: The text to put in its place.
        original: The file as it was before the team touched it. The first edit to a file that exists must bring it.
        encoding: How the file is stored. Like `original`, it counts only in the first edit to a file.
        executable: Whether the file may be run. It too counts only in the first edit.

    Example:
        >>> from pactgraph import Edit, TaskUpdate
        >>> fix = Edit(path="app.py", old="a - b", new="a + b", original="total = a - b")
        >>> [edit.path for edit in TaskUpdate(edits=[fix, Edit(path="old.py", new=None, original="pass")]).edits]
        ['app.py', 'old.py']
    """

    path: str = Field(min_length=1)
    old: str | None = Field(default=None, min_length=1)
    new: str | None
    original: str | None = None
    encoding: Encoding = "utf-8"
    executable: bool = False

    @model_validator(mode="after")
    def _replaces_with_text(self) -> Self:
        if self.old is not None and self.new is None:
            raise ValueError('new=None deletes the whole file; to remove only `old`, use new=""')
        return self


class Conflict(Record):
    """Changes that could not be applied, kept whole until an update settles them."""

    id: str
    subject: str
    """A file's path, or `step ID`."""
    reason: str
    authors: tuple[str, ...]
    """Those whose changes stand, then the one whose changes are held here."""
    edits: tuple[Edit, ...] = ()
    step: Step | None = None


class TaskUpdate(Record):
    """A change to the task state. Its edits apply in order, to the files as the sender saw them.

    Args:
        plan: Steps to add, or to change by their ids.
        edits: Changes to files.
        settle: Ids of conflicts that are dealt with.
        conflicts: Conflicts that a nested team leaves open.

    Example:
        >>> from pactgraph import Step, TaskUpdate
        >>> both = TaskUpdate(plan=[Step(id=1, status="done")]) + TaskUpdate(plan=[Step(id=2, text="Run the tests")])
        >>> [(step.id, step.status) for step in both.plan]
        [('1', 'done'), ('2', 'todo')]
    """

    plan: tuple[Step, ...] = ()
    edits: tuple[Edit, ...] = ()
    settle: tuple[str, ...] = ()
    conflicts: tuple[Conflict, ...] = ()

    def __add__(self, other: "TaskUpdate") -> "TaskUpdate":
        return TaskUpdate(**{name: getattr(self, name) + getattr(other, name) for name in TaskUpdate.model_fields})

    def __bool__(self) -> bool:
        return bool(self.plan or self.edits or self.settle or self.conflicts)


class File(Record):
    """A file that the team has edited. None stands for a file that does not exist."""

    original: str | None
    text: str | None
    encoding: Encoding = "utf-8"
    """With it a text gives the file's exact bytes, as texts keep their own line ends."""
    executable: bool = False


class TaskState(Record):
    """The plan, the files as edited so far, and the open conflicts.

    A run's is `output["channel"].task`. It changes only by the `TaskUpdate` on a message.

    Args:
        plan: The steps, in the order in which they were added.
        files: Each edited file by its path, with its `original` and its present `text`.
        conflicts: Changes that could not be applied.

    Example:
        >>> from pactgraph import Agent, Edit, PactMessage, ScriptedModel, TaskUpdate, pipeline
        >>> def write(state):
        ...     return PactMessage(result="Noted.", update=TaskUpdate(edits=[Edit(path="notes.txt", new="Bergen")]))
        >>> team = pipeline([write, Agent("checker")], model=ScriptedModel(["Final Answer: done"]), protocol="full")
        >>> team.invoke({"question": "Note the port."})["channel"].task.files["notes.txt"].text
        'Bergen'
    """

    plan: tuple[Step, ...] = ()
    files: dict[str, File] = Field(default_factory=dict)
    conflicts: tuple[Conflict, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.plan or self.files or self.conflicts)

    def changes_since(self, earlier: "TaskState") -> TaskUpdate:
        """The update that turns `earlier` into this state."""
        return TaskUpdate(
            plan=tuple(step for step in self.plan if step not in earlier.plan),
            edits=tuple(
                Edit(
                    path=path,
                    new=file.text,
                    original=None if path in earlier.files else file.original,
                    encoding=file.encoding,
                    executable=file.executable,
                )
                for path, file in self.files.items()
                if file != earlier.files.get(path)
            ),
            settle=tuple(conflict.id for conflict in earlier.conflicts if conflict not in self.conflicts),
            conflicts=tuple(conflict for conflict in self.conflicts if conflict not in earlier.conflicts),
        )


def apply_updates(base: TaskState, updates: list[tuple[str, str, TaskUpdate]]) -> TaskState:
    """Merge the updates of one turn, each given as (id, author, update). All were made on `base`, in parallel."""
    merger = _Merger(base)
    for update_id, author, update in updates:
        merger.add(update_id, author, update)
    return TaskState(plan=tuple(merger.plan.values()), files=merger.files, conflicts=tuple(merger.conflicts.values()))


class _Merger:
    def __init__(self, base: TaskState) -> None:
        self.base = base
        self.plan = {step.id: step for step in base.plan}
        self.files = dict(base.files)
        self.conflicts = {conflict.id: conflict for conflict in base.conflicts}
        self.step_authors: dict[str, tuple[str, ...]] = {}
        self.file_authors: dict[str, tuple[str, ...]] = {}

    def add(self, update_id: str, author: str, update: TaskUpdate) -> None:
        for settled in update.settle:
            self.conflicts.pop(settled, None)
        self.conflicts.update((conflict.id, conflict) for conflict in update.conflicts)
        for step in _final_steps(self.base.plan, update.plan):
            self._add_step(update_id, author, step)
        for path in dict.fromkeys(edit.path for edit in update.edits):
            self._add_edits(update_id, author, tuple(edit for edit in update.edits if edit.path == path))

    def _add_step(self, update_id: str, author: str, step: Step) -> None:
        authors = (*self.step_authors.get(step.id, ()), author)
        if len(authors) > 1 and self.plan[step.id] != step:
            subject, reason = f"step {step.id}", "two agents changed the step at once"
            self._hold(
                Conflict(id=f"{update_id}:{subject}", subject=subject, reason=reason, authors=authors, step=step)
            )
        else:
            self.plan[step.id], self.step_authors[step.id] = step, authors

    def _add_edits(self, update_id: str, author: str, edits: tuple[Edit, ...]) -> None:
        path = edits[0].path
        others = self.file_authors.get(path, ())
        first = self.files.get(path) or edits[0]
        seen = self.base.files[path].text if path in self.base.files else first.original
        try:
            text = _edited(seen, edits)
            if others:
                text = _merged(seen, self.files[path].text, text)
        except _Rejected as rejected:
            held = Conflict(
                id=f"{update_id}:{path}", subject=path, reason=str(rejected), authors=(*others, author), edits=edits
            )
            self._hold(held)
        else:
            file = File(original=first.original, text=text, encoding=first.encoding, executable=first.executable)
            self.files[path], self.file_authors[path] = file, (*others, author)

    def _hold(self, conflict: Conflict) -> None:
        while conflict.id in self.conflicts:
            conflict = conflict.model_copy(update={"id": conflict.id + "+"})
        self.conflicts[conflict.id] = conflict


class _Rejected(Exception):
    pass


def _final_steps(plan: tuple[Step, ...], changes: tuple[Step, ...]) -> list[Step]:
    texts = {step.id: step.text for step in plan}
    final = {}
    for step in changes:
        texts[step.id] = step.text or texts.get(step.id, "")
        final[step.id] = step.model_copy(update={"text": texts[step.id]})
    return list(final.values())


def _edited(text: str | None, edits: tuple[Edit, ...]) -> str | None:
    for edit in edits:
        if edit.old is None:
            text = edit.new
        elif text is None:
            raise _Rejected("the file does not exist, or its first edit came without the original")
        elif edit.old not in text:
            raise _Rejected("the text to replace is not in the file")
        elif text.find(edit.old) != text.rfind(edit.old):
            raise _Rejected("the text to replace is in the file more than once")
        else:
            text = text.replace(edit.old, edit.new or "")
    return text


def _merged(base: str | None, ours: str | None, theirs: str | None) -> str | None:
    if ours in (base, theirs):
        return theirs
    if theirs == base:
        return ours
    if base is None or ours is None or theirs is None:
        raise _Rejected("one agent created or deleted the file while another changed it")
    merged = merge_lines(base, ours, theirs)
    if merged is None:
        raise _Rejected("two agents changed the same lines at once")
    return merged
