"""What an agent is asked to write in one turn, and how its reply becomes messages. No model is called here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

from pydantic import BaseModel

from pactgraph.channel import Channel
from pactgraph.errors import InputError
from pactgraph.message import PactMessage, register_result_type
from pactgraph.protocols import aids
from pactgraph.protocols.base import Answering, EdgeProtocol, Route, TurnView
from pactgraph.protocols.form import ANSWER_HINT, Field, Form
from pactgraph.protocols.labels import ParsedReply, parse_reply
from pactgraph.protocols.reply import Reply, answer_begun, implied_answer, stated_answer
from pactgraph.protocols.typed import ResultType

_ALONE = "The user sees only that."
ASKS: Mapping[Answering, str] = {
    "no": "Your turn.",
    "may": f'Your turn. If you can now answer the question, end with "Final Answer:" and the answer. {_ALONE}',
    "must": f'Answer the question now. End with "Final Answer:" and the answer. {_ALONE}',
}
CHAT_ASKS: Mapping[Answering, str] = {
    "may": 'Your turn. If you can now reply to the user, end with "Final Answer:" and that reply, in ordinary prose.',
    "must": 'Now reply to the user. Leave any format aside: write "Final Answer:" and the reply, in ordinary prose.',
}
REPAIR = "That reply is not in the format."
CUT_OFF = "The reply was cut off at the token cap before any visible text. Raise it with --max-tokens (max_tokens=)."

_LONGEST_LEAD_IN = 100
_PROSE = Form((Field("final_answer", "Final Answer"),))

Messages = Sequence[tuple[Route, PactMessage]]


@dataclass(frozen=True)
class Replies:
    """What the models wrote in one turn."""

    first: Reply
    final: Reply
    """The repair of `first`, or `first` itself."""
    rewritten: Mapping[EdgeProtocol, Reply]
    """For each protocol with a model of its own, what that model made of `final`."""
    streamed: bool
    """Whether part of the answer has already gone to the user."""


@dataclass(frozen=True)
class Projection:
    """What leaves a turn."""

    messages: Messages
    conclusion: str = ""
    """What the run answers if it ends on this turn."""
    addressed: bool = False
    """Whether the messages say different things to different readers."""


@dataclass(frozen=True)
class ReplyFormat:
    """The format of the protocol that leads the sender's edges. A template may give an agent a subclass instead."""

    gives_orders: ClassVar[bool] = False
    """Whether its messages route the run, so that a selector must leave their readers on them."""

    protocol: EdgeProtocol
    view: TurnView
    result_type: ResultType | None
    teammates: Mapping[str, str]
    """Each one's name, and what it is for."""
    channel: Channel
    for_a_person: bool
    """Whether the answer goes to a chat, so that it runs to the end of the reply even if a field is missing."""
    _projections: dict[int, tuple[Reply, PactMessage]] = field(default_factory=dict, init=False, repr=False)

    def instructions(self) -> str:
        """The end of the system prompt."""
        typed = self.result_type.instructions if self.result_type else ""
        return "\n".join(filter(None, [self.protocol.instructions(self.view), typed]))

    def ask(self) -> str:
        """The last words of the prompt."""
        if own := self.protocol._ask(self.view):
            return own
        if self.view.chat:
            return CHAT_ASKS[self.view.answering]
        return aids.ask(self.view) if self.view.small_model else ASKS[self.view.answering]

    def form(self) -> Form | None:
        """The shape to enforce, where the engine can."""
        if self._in_prose:
            return _PROSE if self._form and self.view.small_model else None
        return self.result_type.shape(self._form) if self.result_type else self._form

    def answer_so_far(self, text: str) -> str | None:
        """The answer in an unfinished reply, once it is sure that all the rest of the reply will belong to it."""
        parsed = self._parsed(text)
        answer = answer_begun(parsed, required=self.view.answering == "must")
        if answer and self._in_prose:
            return None if parsed.after else _for_the_user(parsed, answer)
        return answer

    def fault(self, reply: Reply) -> str | None:
        """What is wrong with the reply's format, if it should be written again."""
        if self._in_prose or reply.value is not None:
            return None
        if self._projected(reply).malformed:
            return REPAIR if self.view.small_model else f"{REPAIR} Keep all of its content."
        value = self._value(reply)
        return value if isinstance(value, str) else None

    def better(self, first: Reply, repair: Reply) -> Reply:
        """Of a faulty reply and its repair, the one to send."""
        repair = self._or_bare(repair)
        if first.text and (not repair.text or self.fault(repair)):
            return self._or_bare(first)
        return replace(repair, reasoning=first.reasoning or repair.reasoning)

    def can_be_rewritten(self, reply: Reply) -> bool:
        """Whether a protocol's own model should see it. A typed result, or a reply to the user, goes as it is."""
        return bool(reply.text) and not (self._in_prose or reply.direct) and self._value(reply) is None

    def project(self, replies: Replies, routes: Sequence[Route]) -> Projection:
        """One message for each route."""
        first, final = replies.first, replies.final
        # The answer beside a result that failed its type is likely that same result.
        answer = self._answer(final) or (None if isinstance(self._value(first), str) else self._answer(first))
        messages = [(route, self._message(route.protocol, replies, answer)) for route in routes]
        return Projection(messages, answer or self._conclusion(final))

    @cached_property
    def _form(self) -> Form | None:
        """The protocol's form, with a field for the answer that the turn asks for."""
        form, answering = self.protocol.form(self.view), self.view.answering
        if form is None or answering == "no":
            return form
        if any(each.name == "final_answer" or each.label.lower() == "final answer" for each in form.fields):
            return form
        answer = Field("final_answer", "Final Answer", optional=answering == "may", description=ANSWER_HINT)
        return Form((*form.fields, answer))

    def as_read_by(self, protocol: EdgeProtocol, reply: Reply) -> Reply:
        """The reply in labelled lines, also where a server has enforced the form as JSON."""
        form = self._form
        if form is None or reply.value is not None:
            return reply
        # The built-in reader takes JSON, in which no line of a value can pass for a label.
        if {each.name for each in form.fields} <= {*protocol._asked_fields, "final_answer"}:
            return reply
        if not reply.text.startswith("{"):
            return replace(reply, text=reply.text.removesuffix("\nFinal Answer:"))
        if "json" in protocol.instructions(self.view).lower():
            return reply
        return replace(reply, text=form.as_lines(reply.text, cut_off=reply.cut_off))

    def _project(self, protocol: EdgeProtocol, reply: Reply) -> PactMessage:
        read = self.as_read_by(protocol, reply)
        try:
            message = protocol.project(read, self.view)
        except ValueError:
            if read is reply or not reply.text.startswith("{"):
                raise
            message = protocol.project(reply, self.view)  # it parses the JSON itself
        if not isinstance(message, PactMessage):
            raise InputError(f"{type(protocol).__name__}.project must return a PactMessage, not {message!r:.60}.")
        return message

    @property
    def _in_prose(self) -> bool:
        """A reply to the user crosses no edge, so no protocol applies to it."""
        return self.view.chat and self.view.answering == "must"

    def _projected(self, reply: Reply) -> PactMessage:
        """The leading protocol's projection, which a turn needs several times."""
        if reply.direct:
            return PactMessage(result=reply.text)
        if id(reply) not in self._projections:
            self._projections[id(reply)] = reply, self._project(self.protocol, reply)
        return self._projections[id(reply)][1]

    def _value(self, reply: Reply) -> BaseModel | str | None:
        """The typed result, or what is wrong with it."""
        if reply.value is not None or self.result_type is None:
            return reply.value
        return self.result_type.read(self._conclusion(reply))

    def _or_bare(self, reply: Reply) -> Reply:
        """Told what is wrong with its JSON, a model often sends just the JSON, without the format around it."""
        return (self.result_type.bare(reply) if self.result_type and self.fault(reply) else None) or reply

    def _parsed(self, text: str) -> ParsedReply:
        asked = () if self._in_prose else self.protocol._asked_fields
        return parse_reply(text, asked, self.view.quoted_labels, prose=self.for_a_person)

    def _answer(self, reply: Reply) -> str | None:
        if self.view.answering == "no":
            return None
        if reply.direct:
            return reply.text or None
        parsed, required = self._parsed(reply.text), self.view.answering == "must"
        if "answer" not in parsed.fields and reply.text.startswith("{"):
            # The object may be cut off, or have a key of the protocol's own for the answer.
            reply = self.as_read_by(self.protocol, reply)
            parsed = self._parsed(reply.text)
        answer = stated_answer(parsed, required=required)
        if not self._in_prose:
            return answer or (implied_answer(reply.text, self.view.quoted_labels) if required else None)
        if answer:
            return _for_the_user(parsed, answer)
        return (self._conclusion(reply) if parsed.fields else reply.text) or None

    def _conclusion(self, reply: Reply) -> str:
        """What stands for an answer that was not labelled: the Result of a reply in form, or else all of the reply."""
        if self._form is None and "state" not in self.protocol._asked_fields:
            return reply.text
        message = self._projected(reply)
        return ("" if message.malformed else message.text) or self.as_read_by(self.protocol, reply).text

    def _chat_message(self, protocol: EdgeProtocol, reply: Reply, answer: str) -> PactMessage:
        """The run keeps what the user is not shown: a lead-in, or fields that the model wrote all the same."""
        parsed = self._parsed(reply.text)
        if parsed.fields.keys() - {"answer"}:
            return self._project(protocol, reply).model_copy(update={"malformed": False})
        return PactMessage(result=answer if answer.startswith(parsed.before) else reply.text)

    def _message(self, protocol: EdgeProtocol, replies: Replies, answer: str | None) -> PactMessage:
        first, final, value = replies.first, replies.final, self._value(replies.final)
        sent_bare = final.value is not None and first.value is None
        if sent_bare and not (framed := self._project(protocol, first)).malformed:
            message = framed
        elif final.direct:
            message = self._projected(final)
        elif final.value is not None:
            message = PactMessage(result=answer or "")
        elif self._in_prose:
            message = self._chat_message(protocol, final, answer or "")
        elif protocol is self.protocol and protocol not in replies.rewritten:
            message = self._projected(final)
        else:
            message = self._project(protocol, replies.rewritten.get(protocol, final))
        fields: dict[str, Any] = {"answer": answer, "malformed": message.malformed or isinstance(value, str)}
        form = self.form()
        if form and any(each.max_chars or each.max_lines for each in form.fields) and form.was_cut(final.text):
            fields["cut_off"] = True
        if isinstance(value, BaseModel):
            fields |= {"result": value, "result_type": register_result_type(type(value))}
        return message.model_copy(update=fields)


def _for_the_user(parsed: ParsedReply, answer: str) -> str:
    """A reply in a chat is all for the user, but for one short line that leads up to the label."""
    leads_in = len(parsed.before) <= _LONGEST_LEAD_IN and "\n" not in parsed.before
    return (parsed._replace(before="") if leads_in else parsed).around(answer)
