"""An agent that reads the team's diff and gives a verdict."""

from typing import Any

from pydantic import BaseModel

from pactgraph.agent import Agent
from pactgraph.message import PactMessage
from pactgraph.workspace.folder import Workspace

REVIEWER = (
    "Call show_diff, and judge the change. Approve it if it does the task, changes nothing else and weakens no test. "
    "Otherwise say in your comments exactly what must change."
)


class Review(BaseModel):
    approved: bool
    comments: str = ""


def reviewer(workspace: Workspace, name: str = "reviewer", **options: Any) -> Agent:
    """Its result is a `Review`. The options are `Agent`'s."""
    return Agent(name, REVIEWER, tools=workspace.tools(read_only=True), result_type=Review, **options)


def verdict(message: PactMessage) -> Review | None:
    """The review in a reviewer's message, or None if its model wrote none that could be read."""
    return message.result if isinstance(message.result, Review) else None
