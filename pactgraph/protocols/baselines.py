"""The five free-text strategies that the PACT paper compares. Each fills `result` alone."""

from typing import TYPE_CHECKING

from pactgraph.message import PactMessage
from pactgraph.protocols.base import EdgeProtocol, TurnView
from pactgraph.protocols.reply import Reply, parse_handoff

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel


class Full(EdgeProtocol):
    """The whole generation, reasoning included."""

    name = "full"

    def project(self, reply: Reply, view: TurnView) -> PactMessage:
        # Not <think>: chat templates drop that span from earlier turns, which would make this another protocol.
        reasoning = f"<reasoning>\n{reply.reasoning}\n</reasoning>\n" if reply.reasoning else ""
        return PactMessage(result=reasoning + reply.text)


class Conclusion(EdgeProtocol):
    """The visible output, without the reasoning."""

    name = "conclusion"


class Concise(EdgeProtocol):
    """The output of the model's non-thinking mode."""

    name = "concise"
    thinking = False

    def instructions(self, view: TurnView) -> str:
        return "Reply directly and concisely."


class Summary(EdgeProtocol):
    """A protocol that sends a short free-form summary of the sender's reply.

    Args:
        model: The model that writes the summary. Without one, the sender writes it.

    Example:
        >>> from pactgraph import Agent, ScriptedModel, Summary, pipeline
        >>> protocol = Summary(model=ScriptedModel("In short, 391."))
        >>> team = pipeline([Agent("a"), Agent("b")], model=ScriptedModel("340 + 51 = 391"), protocol=protocol)
        >>> team.invoke({"question": "What is 17 * 23?"})["channel"].messages[0].result
        'In short, 391.'
    """

    name = "summary"

    def __init__(self, model: "BaseChatModel | str | None" = None) -> None:
        self.model = model

    @property
    def _asked_fields(self) -> tuple[str, ...]:
        return ("summary",) if self.model is None else ()

    def instructions(self, view: TurnView) -> str:
        if self.model is not None:
            return ""
        return 'Your teammates read only a summary. After your work, write "Summary:" and three sentences at most.'

    def rewrite_prompt(self, reply: Reply, view: TurnView) -> str:
        return (
            f"A team is working on this question: {view.question}\n\n{view.sender} wrote:\n{reply.text}\n\n"
            "Summarise that for the others in three sentences at most. Keep names, numbers and conclusions."
        )

    def project(self, reply: Reply, view: TurnView) -> PactMessage:
        parsed = parse_handoff(reply.text, ("summary",), view.quoted_labels, view.answering)
        # All that a summarising model writes is the summary, even if a line in it has the label.
        summary = None if self.model is not None and parsed.before else parsed.fields.get("summary")
        return PactMessage(result=summary or reply.text)


class Artifact(EdgeProtocol):
    """The role's product alone, with no action or supporting state."""

    name = "artifact"

    def instructions(self, view: TurnView) -> str:
        return (
            "Reply with the product of your role and nothing else: the plan, the critique, the fact or the code. "
            "Leave out how you reached it and what you need."
        )

    def project(self, reply: Reply, view: TurnView) -> PactMessage:
        parsed = parse_handoff(reply.text, (), view.quoted_labels, view.answering)
        # A product may well have a line "State:" or "Result:". Only a reply in PACT's own form has more than that.
        result = parsed.fields.get("result") if next(iter(parsed.fields), "") == "action" else None
        return PactMessage(result=parsed.around(result) if result else reply.text)
