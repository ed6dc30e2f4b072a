"""The task state: the plan, file edits as diffs, and conflicts."""

from collections.abc import Iterable

from pactgraph.base.diff import lines, unified_hunks
from pactgraph.report.markup import Html, collapsed, html, joined, name, tag
from pactgraph.task import Conflict, Edit, File, Step, TaskState, TaskUpdate

_KINDS = {"+": "added", "-": "removed", "@": "hunk"}


def task(state: TaskState) -> Html:
    return html(
        [tag("h3", "Plan"), _plan(state.plan)] if state.plan else None,
        [tag("h3", "File edits"), (_file(*item) for item in state.files.items())] if state.files else None,
        [tag("h3", "Open conflicts"), map(_conflict, state.conflicts)] if state.conflicts else None,
    )


def update(change: TaskUpdate | None) -> Html:
    """What one message asked to change."""
    if not change:
        return html()
    return html(
        _plan(change.plan),
        (collapsed([_verb(edit), " ", name(edit.path)], _edit(edit)) for edit in change.edits),
        (tag("div", "Settled conflict ", name(conflict)) for conflict in change.settle),
        (tag("div", "Left a conflict open in ", name(conflict.subject)) for conflict in change.conflicts),
    )


def _plan(steps: tuple[Step, ...]) -> Html:
    items = [
        tag("li", tag(f"span.chip.{step.status}", step.status), tag("b", name(step.id)), tag("span.text", step.text))
        for step in steps
    ]
    return tag("ul.plan", items) if items else html()


def _file(path: str, file: File) -> Html:
    diff = list(unified_hunks(file.original or "", file.text or ""))
    added, removed = (sum(line.startswith(mark) for line in diff) for mark in "+-")
    if file.original == file.text:
        fate = "unchanged"
    else:
        fate = "deleted" if file.text is None else "new" if file.original is None else "edited"
    summary = tag("summary", tag("b", name(path)), " ", tag("small", f"{fate}, +{added:,} −{removed:,}"))
    return tag("details.file", summary, _lines(diff), open="")


def _conflict(conflict: Conflict) -> Html:
    authors = joined(", ", map(name, conflict.authors))
    return tag(
        "div.conflict",
        tag("p", tag("b", name(conflict.subject)), " (", authors, "): ", conflict.reason, ". Not applied:"),
        (tag("p", "Deleting the file.") if edit.new is None else _edit(edit) for edit in conflict.edits),
        _plan((conflict.step,)) if conflict.step else None,
    )


def _verb(edit: Edit) -> str:
    return "Deleted" if edit.new is None else "Wrote" if edit.old is None else "Edited"


def _edit(edit: Edit) -> Html:
    sides = ("-", edit.old), ("+", edit.new)
    return _lines(mark + line.removesuffix("\n") + "\n" for mark, text in sides for line in lines(text or ""))


def _lines(diff: Iterable[str]) -> Html:
    marked = [tag(f"span.{_KINDS.get(line[0], '')}", line) for line in diff]
    return tag("pre.diff", marked, tabindex=0) if marked else html()
