"""τ-bench: the next tool of a task's reference solution. The recorded agent's own calls are often wrong."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pactgraph.evaluation.datasets.rows import BadRow, Columns, Row
from pactgraph.selector.nextstep.sources.table import label, objects, parsed, part, words
from pactgraph.selector.nextstep.step import TOOL_ACTIONS, TOOL_QUESTION, Draft, calls_so_far, cut, drawn, one_line

_COLUMNS = Columns(required={"task_id": "taskid", "info": "info", "traj": "traj"})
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
    for found in filter(None, parsed(path, _COLUMNS, _task)):
        tasks.setdefault(found.id, found)
    pool = [tool for task in tasks.values() for tool in task.tools]
    for task in tasks.values():
        for n, tool in enumerate(task.tools):
            key = f"task-{task.id}/{n + 1}"
            yield Draft(
                id=key,
                instance=f"task-{task.id}",
                position=n,
                view=f"A customer says: {task.opening}\n{calls_so_far(task.tools[:n])}",
                question=TOOL_QUESTION,
                context=f"The customer's brief: {task.instruction}",
                state="\n".join(f"Done: {call}" for call in task.calls[:n]),
                artifact=tool,
                action="call",
                actions=TOOL_ACTIONS,
                # A tool that is still to come might as well be called now.
                distractors=[other for other in drawn(pool, key) if other not in task.tools[n:]],
            )


def _task(row: Row) -> _Task | None:
    info = row.nested("info")
    if part(info, "error") and not part(info, "task"):  # a run that crashed is recorded without its task
        return None
    if not (instruction := words(part(info, "task", "instruction"))):
        raise BadRow("the info has no task with an instruction")
    actions = objects(part(info, "task", "actions"), "task's actions")
    tools = [label(action.get("name"), "an action's name") for action in actions]
    said = (words(each.get("content")) for each in objects(row.nested("traj"), "traj") if each.get("role") == "user")
    calls = [f"{tool} {json.dumps(action.get('kwargs'))}" for tool, action in zip(tools, actions, strict=True)]
    return _Task(row.text("task_id"), cut(one_line(next(said, "")), _OPENING_CHARS), instruction, tools, calls)
