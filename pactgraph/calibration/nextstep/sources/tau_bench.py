"""τ-bench and τ²-bench: the next tool of a task's reference solution. A recorded agent's calls are often wrong."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from pactgraph.calibration.nextstep.sources.fields import label, objects, part, words
from pactgraph.calibration.nextstep.step import Draft, calls_so_far, cut, drawn, one_line, tool_draft
from pactgraph.errors import InputError
from pactgraph.evaluation.datasets.rows import BadRow, Columns, DataRow, parsed, read_rows

_COLUMNS = Columns(required=("task_id", "info", "traj"))
_RESULTS = Columns(required=("tasks", "simulations"))
"""A results file of τ²-bench is one object."""
_SECOND = Columns(required=("mark",), optional=_RESULTS.required, spellings={"mark": "simulations|userscenario"})
_BRIEF = ("reason_for_call", "known_info", "unknown_info", "task_instructions")
_OPENING_CHARS = 200


@dataclass(frozen=True)
class _Task:
    id: str
    opening: str
    instruction: str
    tools: list[str]
    calls: list[str]
    """The same, with their arguments."""


def drafts(path: Path) -> Iterator[Draft]:
    """The receiver sees the customer's first words, and the sender all that the customer wants."""
    tasks: dict[str, _Task] = {}
    for found in _read(path):
        tasks.setdefault(found.id, found)
    pool = [tool for task in tasks.values() for tool in task.tools]
    for task in tasks.values():
        for n, tool in enumerate(task.tools):
            key = f"task-{task.id}/{n + 1}"
            yield tool_draft(
                id=key,
                instance=f"task-{task.id}",
                position=n,
                view=f"A customer says: {task.opening}\n{calls_so_far(task.tools[:n])}",
                context=f"The customer's brief: {task.instruction}",
                state="\n".join(f"Done: {call}" for call in task.calls[:n]),
                artifact=tool,
                # A tool that is still to come might as well be called now.
                distractors=[other for other in drawn(pool, key) if other not in task.tools[n:]],
            )


def _read(path: Path) -> list[_Task]:
    second = None
    # Whatever is wrong with a file that is not τ²-bench's is named when it is read as τ-bench's.
    with suppress(InputError):
        second = next((row for row in islice(read_rows(path, _SECOND), 1) if "mark" in row.fields), None)
    if second is None:
        return list(filter(None, parsed(path, _COLUMNS, _recorded)))
    if "simulations" not in second.fields:
        raise InputError(
            f"{path} has τ²-bench's tasks alone, and a step needs what the customer said. Give a results file, which "
            "has both tasks and simulations."
        )
    return [task for tasks in parsed(path, _RESULTS, _simulated) for task in tasks]


def _recorded(row: DataRow) -> _Task | None:
    info = row.nested("info")
    if part(info, "error") and not part(info, "task"):  # a run that crashed is recorded without its task
        return None
    if not (instruction := words(part(info, "task", "instruction"))):
        raise BadRow("the info has no task with an instruction")
    actions = objects(part(info, "task", "actions"), "task's actions")
    calls = [(action.get("name"), action.get("kwargs")) for action in actions]
    return _task(row.text("task_id"), objects(row.nested("traj"), "traj"), instruction, calls)


def _simulated(row: DataRow) -> list[_Task]:
    tasks, found = {str(task.get("id")): task for task in objects(row.nested("tasks"), "tasks")}, []
    for run in objects(row.nested("simulations"), "simulations"):
        name = label(run.get("task_id"), "a simulation's task_id")
        brief = part(tasks.get(name), "user_scenario", "instructions")
        if not (instruction := words(brief) or " ".join(filter(None, (words(part(brief, key)) for key in _BRIEF)))):
            raise BadRow(f"the task {name!r:.60} is not among the tasks, or has no instructions")
        actions = objects(part(tasks[name], "evaluation_criteria", "actions") or [], "task's actions")
        # In some domains the customer has tools too.
        calls = [(each.get("name"), each.get("arguments")) for each in actions if each.get("requestor") != "user"]
        found.append(_task(name, objects(run.get("messages") or [], "messages"), instruction, calls))
    return [task for task in found if task.opening]


def _task(name: str, chat: list[dict[str, Any]], instruction: str, calls: list[tuple[Any, Any]]) -> _Task:
    tools = [label(tool, "an action's name") for tool, _ in calls]
    said = (words(each.get("content")) for each in chat if each.get("role") == "user")
    spelled = [f"{tool} {json.dumps(arguments)}" for tool, (_, arguments) in zip(tools, calls, strict=True)]
    return _Task(name, cut(one_line(next(said, "")), _OPENING_CHARS), instruction, tools, spelled)
