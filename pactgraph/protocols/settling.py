"""Whether a reply settles the question, where the agent read only part of its documents or must cite them."""

import re
from dataclasses import dataclass, replace

from pactgraph.message import PactMessage
from pactgraph.protocols.base import Route, TurnView
from pactgraph.protocols.numbered import STATE_LAST, is_only_marks
from pactgraph.protocols.reply import Reply
from pactgraph.protocols.reply_format import Projection, Replies, ReplyFormat
from pactgraph.protocols.search_line import not_there, wants_all, without_search

_ONLY_NONE = re.compile(r"(?i)\W*+state\W++none\W*+")
_NO_GUESS = re.compile(r"(?i)\W*+(?:none|n/a)[ .]*+(?:\n\s*+|\Z)")
"""With a grounded State, this is an answer. Without one it guesses nothing, and a teammate would only copy it."""


@dataclass(frozen=True)
class Standard:
    """What an answer must meet. One that does not is no answer, though its words stay in the message."""

    must_cite: bool

    def missing(self, reply_format: ReplyFormat, reply: Reply) -> str | None:
        """What to look for if the agent needs to read on, which is "" if it does not say. None if it need not."""
        if reply.cut_off or reply.direct or reply.value is not None:
            return None
        search = without_search(reply.text)[1]
        if reply_format.view.answering == "no" and search is None and _ONLY_NONE.fullmatch(reply.text):
            return ""
        if reply_format.view.answering == "no" or wants_all(search or ""):
            return search
        projection = _projected(reply_format, reply)
        given = self._given(reply_format.view, projection, search)
        if given and self._holds(given, projection.messages[0][1], reply_format):
            return None
        # A guess has the words that the missing passage may have.
        return (search or given) if given or reply_format.view.answering == "must" else search

    def answer_so_far(self, reply_format: ReplyFormat, text: str) -> str | None:
        """Nothing is streamed until it is sure to count."""
        answer = None if STATE_LAST.match(text) else reply_format.answer_so_far(text)
        return answer if answer and self.missing(reply_format, Reply(text)) is None else None

    def applied(self, reply_format: ReplyFormat, replies: Replies, projection: Projection) -> Projection:
        view, final = reply_format.view, replies.final
        if view.answering == "no":
            # If it only named sentences, they are what a supervisor may forward, and not their numbers.
            message = projection.messages[0][1]
            only_quotes = message.citations and not message.text
            return replace(projection, conclusion=message.state) if only_quotes else projection
        if final.direct or final.value is not None or replies.streamed:
            return projection
        given = self._given(view, projection, without_search(final.text)[1])
        if given and self._holds(given, _projected(reply_format, final).messages[0][1], reply_format):
            return projection
        return replace(projection, messages=[(r, _unanswered(m)) for r, m in projection.messages], conclusion="")

    def _given(self, view: TurnView, projection: Projection, search: str | None) -> str:
        message = projection.messages[0][1]
        unlabelled = view.answering == "must" and search is None and bool(message.text)
        answer = message.answer or (projection.conclusion if unlabelled else "")
        return answer if not_there(answer) is None else ""

    def _holds(self, answer: str, message: PactMessage, reply_format: ReplyFormat) -> bool:
        if is_only_marks(answer):
            return False
        # An agent without evidence of its own, whose protocol gives it no way to cite, rests on what it was quoted.
        heard = message.grounded is None and any(each.grounded for each in reply_format.view.received)
        return not self.must_cite or bool(message.grounded) or heard


def _projected(reply_format: ReplyFormat, reply: Reply) -> Projection:
    return reply_format.project(Replies(reply, reply, {}, streamed=False), [Route(reply_format.protocol, ())])


def _unanswered(message: PactMessage) -> PactMessage:
    guess = message.answer or ""
    guess = guess[nothing.end() :] if (nothing := _NO_GUESS.match(guess)) else guess
    if guess in message.text or message.result_type or not_there(guess) is not None:
        return message.model_copy(update={"answer": None})
    return message.model_copy(update={"answer": None, "result": f"{message.text}\nUnsupported answer: {guess}".strip()})
