"""Agents that plan a change, and make it."""

from typing import Any

from pactgraph.agent import Agent
from pactgraph.workspace.folder import Workspace
from pactgraph.workspace.plan import plan_tools

PLANNER = (
    "Read the code that the task concerns. Then call set_plan with as few steps as it needs. Coders take the steps "
    "in parallel, so each step names its file and stands alone. You cannot edit files."
)
CODER = (
    "Change the code with your tools: read a file, then call edit_file. Describing a change does not make it. "
    "Do only your own task, and tick its steps. Never weaken a test to make it pass. "
    "If you are shown a conflict, read the file again, redo what is still needed, and call settle_conflict."
)


def planner(workspace: Workspace, name: str = "planner", **options: Any) -> Agent:
    """Reads the workspace and sets the plan. The options are `Agent`'s."""
    set_plan, _ = plan_tools()
    return Agent(name, PLANNER, tools=[*workspace.tools(read_only=True), set_plan], **options)


def coder(workspace: Workspace, name: str = "coder", **options: Any) -> Agent:
    """Edits the workspace and ticks the plan's steps. The options are `Agent`'s."""
    _, tick_step = plan_tools()
    return Agent(name, CODER, tools=[*workspace.tools(), tick_step], **options)
