"""The interface of all protocols."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from pactgraph.document import Document
from pactgraph.message import PactMessage
from pactgraph.protocols.form import Form
from pactgraph.protocols.labels import labelled_lines
from pactgraph.protocols.reply import Reply

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

Answering = Literal["no", "may", "must"]


@dataclass(frozen=True)
class TurnView:
    """What the sender has before it in one turn. A protocol's methods are given one.

    Example:
        >>> from pactgraph import EdgeProtocol, TurnView
        >>> class Cited(EdgeProtocol):
        ...     name = "cited"
        ...     def instructions(self, view):
        ...         return "Name your source." if view.documents else ""
        >>> Cited().instructions(TurnView("clerk"))
        ''
    """

    sender: str
    question: str = ""
    received: tuple[PactMessage, ...] = ()
    """The messages in its prompt, its own earlier ones included."""
    documents: tuple[Document, ...] = ()
    tool_results: tuple[Document, ...] = ()
    """What its tools returned in this turn, each under the tool's name."""
    has_tools: bool = False
    answering: Answering = "no"
    """Whether this turn is asked for the final answer."""
    chat: bool = False
    """Whether that answer goes to a person in a chat."""
    small_model: bool = False
    """Whether the sender's model is so small that it needs terse wording and tight limits to keep to a format."""

    @property
    def evidence(self) -> tuple[Document, ...]:
        return self.documents + self.tool_results

    @property
    def sources(self) -> str:
        """What the sender may quote, in words for a prompt."""
        held = ("documents", self.documents), ("tool results", self.has_tools)
        return " or ".join(name for name, has in held if has)

    @cached_property
    def quoted_labels(self) -> frozenset[str]:
        """Lines of the evidence that look like fields. In a reply they are quotations."""
        return frozenset().union(*(labelled_lines(document.text) for document in self.evidence))


class EdgeProtocol:
    """What crosses an edge. Subclass it, set `name`, and override what differs from passing on the visible reply.

    Example:
        >>> from pactgraph import EdgeProtocol, PactMessage, Reply, TurnView
        >>> class LastSentence(EdgeProtocol):
        ...     name = "last-sentence"
        ...     def project(self, reply, view):
        ...         return PactMessage(result=reply.text.split(". ")[-1])
        >>> LastSentence().project(Reply("17 * 20 is 340. So it is 391."), TurnView("solver")).result
        'So it is 391.'
    """

    name: str = ""
    """Shown in messages, the ledger and traces."""
    thinking: bool = True
    """False asks the sender's model for its non-thinking mode."""
    model: "BaseChatModel | str | None" = None
    """If set, this model is given `rewrite_prompt`, and its reply is projected in place of the sender's."""

    @property
    def _asked_fields(self) -> tuple[str, ...]:
        """The built-in labels that its instructions ask for. Any other line that looks like one is only text."""
        return ()

    def instructions(self, view: TurnView) -> str:
        """What to ask of the sender. It goes in the system prompt, so it should not change from turn to turn.

        A protocol that asks nothing can share a sender with any other that has the same `thinking`.
        """
        return ""

    def _ask(self, view: TurnView) -> str:
        """The last words of the prompt, if they are not the usual ones."""
        return ""

    def form(self, view: TurnView) -> Form | None:
        """The shape to enforce on the reply, where the engine can."""
        return None

    def rewrite_prompt(self, reply: Reply, view: TurnView) -> str:
        """What to ask of `model`."""
        return reply.text

    def project(self, reply: Reply, view: TurnView) -> PactMessage:
        """Make the message. Setting `malformed` asks the sender for one repair."""
        return PactMessage(result=reply.text)

    def forward(self, message: PactMessage) -> PactMessage:
        """Pass on a message that a function or a nested team wrote, with no generation to project."""
        return message

    def render(self, message: PactMessage) -> str:
        """How a message reads in a prompt. Lines in its fields that could forge a field or a sender come quoted."""
        if not (message.action or message.state):
            return message.text
        return labelled(message)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return f"<protocol {self.name}>"


@dataclass(frozen=True)
class Route:
    """One of the messages that a sender writes each turn: its protocol, and who may read it."""

    protocol: EdgeProtocol
    readers: tuple[str, ...]


def labelled(message: PactMessage) -> str:
    """A message as labelled lines, leaving out the empty ones."""
    fields = {"Action": message.action, "State": message.state, "Result": message.text}
    return "\n".join(f"{label}: {value}" for label, value in fields.items() if value)
