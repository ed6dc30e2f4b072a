"""The task as one agent's tools see it, in the middle of its turn."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool, StructuredTool, ToolException

from pactgraph.base.text import well_formed
from pactgraph.errors import InputError
from pactgraph.task import TaskState, TaskUpdate
from pactgraph.turns.tools import IN_ORDER, WORK, ToolWork

Outcome = tuple[str, TaskUpdate | None]
"""What the agent is told, and what changes."""


def current_work() -> ToolWork:
    work: ToolWork | None = ensure_config().get("configurable", {}).get(WORK)
    if work is None:
        raise RuntimeError("This tool works on a team's task state. Give it to an agent in a pactgraph team.")
    return work


def current_task() -> TaskState:
    return current_work().seen_task()


def task_tool(function: Callable[..., Outcome], metadata: dict[str, Any] | None = None) -> BaseTool:
    """A tool whose calls run in the order written, and whose refusals go back to the agent as plain errors."""

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Outcome:
        try:
            told, update = function(*args, **kwargs)
        except InputError as error:
            raise ToolException(well_formed(f"Error: {error}")) from None
        return well_formed(told), update

    return StructuredTool.from_function(
        call,
        description=" ".join((function.__doc__ or "").split()),
        response_format="content_and_artifact",
        handle_tool_error=True,
        metadata={IN_ORDER: True, **(metadata or {})},
    )
