"""The state keys that these nodes set, for routers to read. A protocol may drop a message's fields, but not these."""

from pactgraph.graph.state import TeamState
from pactgraph.message import PactMessage


class CodeState(TeamState, total=False):
    tests_passed: bool
    tests: str
    """The outcome of the latest test run, in a sentence."""
    approved: bool


class ResearchState(TeamState, total=False):
    passages: list[dict[str, str]]
    """The latest passages found, each with a `title` and a `text`."""
    retrieved: list[str]
    """The titles of all that were found for this question."""


def said(state: TeamState, sender: str | None = None) -> list[PactMessage]:
    """The messages since the latest question, or only those from `sender`. A thread may hold earlier questions."""
    messages = state["channel"].messages
    asked = max((n for n, message in enumerate(messages) if message.sender == "user"), default=-1)
    return [message for message in messages[asked + 1 :] if sender in (None, message.sender)]
