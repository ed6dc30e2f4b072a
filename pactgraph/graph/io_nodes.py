"""The two nodes that every team has: one takes the question into the channel, and one gives the answer."""

import logging
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig
from langgraph.types import Command

from pactgraph._langgraph.runtime import is_streamed, others_are_running, read_state
from pactgraph.base.text import well_formed
from pactgraph.channel import Channel, Turn
from pactgraph.document import as_documents
from pactgraph.errors import InputError
from pactgraph.message import USER, PactMessage
from pactgraph.protocols.rules import TeamRules
from pactgraph.turns.context import check_readable, run_context
from pactgraph.turns.streaming import REPLY_ID, reply_id

QUESTION = "__question__"
ANSWER = "__answer__"

_log = logging.getLogger("pactgraph")
_ATTACHMENTS = ("image", "audio", "video", "file", "text-plain")


def take_question(config: RunnableConfig, *, deals_documents: bool) -> Command[Any]:
    state = read_state(config, "question", "messages", "documents", "channel", "answer")
    turns = run_context(config).opening or (_question_turn(state),)
    if deals_documents:
        as_documents(state.get("documents"))
    update = [
        *(("channel", turn.as_write()) for turn in turns),
        ("question", turns[-1].messages[0].text),
        ("answer", ""),
        ("stop", None),
    ]
    # The answer node is deferred: called for now, it runs once when all else has ended, by whatever path.
    return Command(update=dict(update) if len(turns) == 1 else update, goto=ANSWER)


def give_answer(config: RunnableConfig, *, rules: TeamRules, deferred: list[str]) -> Command[Any] | dict[str, Any]:
    if others_are_running(config, deferred):
        return Command(goto=ANSWER)
    state = read_state(config, "channel", "answer", "stop")
    channel: Channel = state["channel"]
    check_readable(channel)
    stop, messages = state.get("stop") or "answered", channel.conclusions
    if stop == "budget":
        # Work that was cut short is not passed off as an answer.
        answered = {turn.messages[0].id for turn in channel.current if turn.messages and turn.messages[0].answer}
        messages = tuple(message for message in messages if message.id in answered)
    answer = state.get("answer") or rules.choose_answer(messages)
    if not (state.get("answer") or isinstance(answer, str)):
        raise InputError(f"choose_answer must return the answer as text, not {answer!r:.60}.")
    update: dict[str, Any] = {"answer": answer, "stop": stop}
    text = answer or why_no_answer(channel, stop)
    if is_streamed(config) and not run_context(config).inner:
        run_context(config).answer.finish(reply_id(channel), text)
    if channel.asked.origin:
        update["messages"] = [AIMessage(text, id=reply_id(channel))]
    return update


def why_no_answer(channel: Channel, stop: str) -> str:
    if stop != "answered":
        return f"The team stopped without an answer ({stop.replace('_', ' ')})."
    last = next((turn.messages[0] for turn in reversed(channel.current) if turn.messages), None)
    if last and last.cut_off:
        return "The team has no answer: its last reply was cut off at the token cap."
    return f"The team has no answer: {'its last reply was empty' if last else 'no agent replied'}."


def _question_turn(state: dict[str, Any]) -> Turn:
    channel: Channel = state["channel"]
    chat = convert_to_messages(state.get("messages") or [])
    question = state.get("question")
    if question is not None and not isinstance(question, str):
        raise InputError(f"The question must be text, not a {type(question).__name__}.")
    origin, context = "", f"The team's last answer was: {state['answer']}" if state.get("answer") else ""
    # A thread keeps its last question in the state, so an unchanged one gives way to a chat message.
    if question in (None, "", channel.question) and (at := _asked_at(chat, channel)) is not None:
        asked, origins = chat[at], {turn.origin for turn in channel.turns}
        question, origin = asked.text, asked.id or "chat"
        if asked.id in origins:
            lines = ["The user asks again. This wording replaces the earlier one."]
        else:
            lines = [context, *map(_chat_line, _unheard(chat[:at], origins))]
        context = "\n".join(filter(None, [*lines, _unseen(asked)]))
    if not question or not question.strip():
        raise InputError('The question is empty. Give {"question": "..."}, or "messages" that end with the user\'s.')
    number = channel.next_turn
    message = PactMessage(
        id=f"{number}:{USER}",
        turn=number,
        sender=USER,
        state=well_formed(context),
        result=well_formed(question.strip()),
    )
    return Turn(number=number, sender=USER, messages=(message,), origin=origin)


def _asked_at(chat: list[BaseMessage], channel: Channel) -> int | None:
    """The chat message to answer: one that has no reply, else one that was edited, else the last one sent again."""
    if chat and isinstance(chat[-1], HumanMessage):
        return len(chat) - 1
    heard = {turn.origin: turn.messages[0].text for turn in channel.turns if turn.origin}
    known = {message.id: n for n, message in enumerate(chat) if message.id in heard}
    edited = [n for origin, n in known.items() if well_formed(chat[n].text.strip()) != heard[origin or ""]]
    return edited[-1] if edited else known.get(channel.asked.origin) if known else None


def _unseen(message: BaseMessage) -> str:
    """Agents read only text, and should not answer as if they had seen the rest."""
    kinds = ", ".join(block["type"] for block in message.content_blocks if block["type"] in _ATTACHMENTS)
    if not kinds:
        return ""
    if not message.text.strip():
        raise InputError(f"The chat message has only attachments ({kinds}), and agents read only text. Ask in words.")
    _log.warning("Agents read only the text of a chat message, so its attachments (%s) were left out.", kinds)
    return f"The user's attachments ({kinds}) cannot be shown to you. Say so if you need them."


def _unheard(chat: list[BaseMessage], origins: set[str]) -> list[BaseMessage]:
    """Earlier chat that this channel has not seen: a front end without threads sends all of it each time."""
    heard = max((n for n, message in enumerate(chat) if message.id and message.id in origins), default=None)
    if heard is None:
        return chat
    return [message for message in chat[heard + 1 :] if not (message.id or "").startswith(REPLY_ID)]


def _chat_line(message: BaseMessage) -> str:
    client = {"human": "Earlier, the user said", "ai": "The reply was", "system": "Instructions"}.get(message.type)
    return f"{client}: {message.text}" if client and message.text else ""
