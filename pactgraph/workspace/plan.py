"""Tools with which an agent sets the team's plan and ticks its steps."""

from typing import Literal

from langchain_core.tools import BaseTool

from pactgraph.base.text import well_formed
from pactgraph.errors import InputError
from pactgraph.task import Step, TaskUpdate
from pactgraph.workspace.draft import Outcome, current_task, task_tool

MAX_STEPS = 50


def plan_tools() -> list[BaseTool]:
    """Tools with which an agent writes the plan in the task state, and marks its steps as done.

    Returns:
        `set_plan` and `tick_step`, in that order.

    Example:
        >>> from pactgraph import Agent, plan_tools
        >>> [tool.name for tool in Agent("planner", "Plan the work.", tools=plan_tools()).tools]
        ['set_plan', 'tick_step']
    """
    return [task_tool(set_plan), task_tool(tick_step)]


def set_plan(steps: list[str]) -> Outcome:
    """Set the steps that are left to do, one sentence each. They replace any unfinished steps."""
    texts = list(dict.fromkeys(well_formed(" ".join(step.split())) for step in steps if step.strip()))
    if not 1 <= len(texts) <= MAX_STEPS:
        raise InputError(f"A plan has from 1 to {MAX_STEPS} steps, not {len(texts)}.")
    plan = current_task().plan
    unfinished = {step.text: step for step in plan if step.status in ("todo", "doing")}
    last = max((int(step.id) for step in plan if step.id.isdecimal()), default=0)
    fresh = [text for text in texts if text not in unfinished]
    added = {text: Step(id=str(n), text=text) for n, text in enumerate(fresh, last + 1)}
    dropped = [Step(id=step.id, status="dropped") for step in unfinished.values() if step.text not in texts]
    listed = "\n".join(f"Step {(added | unfinished)[text].id}: {text}" for text in texts)
    return f"The plan is set.\n{listed}", TaskUpdate(plan=(*dropped, *added.values()))


def tick_step(step: int | str, status: Literal["todo", "doing", "done", "dropped"] = "done") -> Outcome:
    """Mark a step of the plan, given by its number, as done or with another status."""
    known = [planned.id for planned in current_task().plan]
    if str(step) not in known:
        steps = f"Its steps are {', '.join(known)}." if known else "It is empty."
        raise InputError(f"The plan has no step {step!r:.60}. {steps}")
    return f"Step {step} is {status}.", TaskUpdate(plan=(Step(id=str(step), status=status),))
