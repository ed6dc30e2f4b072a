"""A node that asks a person. It does nothing else, because resuming runs it again from the top."""

from collections.abc import Callable
from typing import Any

from langgraph.types import interrupt

from pactgraph.message import PactMessage

YES = frozenset({"y", "yes", "approve", "approved"})


def approval(
    question: str = "Do you approve?", detail: Callable[[Any], str] | None = None
) -> Callable[[Any], dict[str, Any]]:
    """Pause with `question`, and with what `detail` makes of the state. It sets `approved`.

    Resume with True or yes to approve. Anything else refuses, and its words go to the team.
    """

    def approve(state: Any) -> dict[str, Any]:
        """Asks a person to approve the work."""
        reply = interrupt({"question": question, "detail": detail(state)} if detail else {"question": question})
        words = "" if isinstance(reply, bool) else str(reply).strip().encode(errors="replace").decode()
        approved = reply is True or words.lower().rstrip(".!") in YES
        result = "The person approved." if approved else f"The person refused: {words or 'no reason was given.'}"
        return {"channel": PactMessage(action=f"I asked: {question}", result=result), "approved": approved}

    return approve
