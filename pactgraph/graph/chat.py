"""Find the question in a chat, and what else in the chat the team has yet to hear."""

from collections.abc import Sequence
from hashlib import sha256
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage

from pactgraph.base.text import well_formed
from pactgraph.channel import Channel
from pactgraph.turns.streaming import REPLY_ID

_SPEAKERS = {"human": "Earlier, the user said", "ai": "The reply was"}
_ATTACHMENTS = ("image", "audio", "video", "file", "text-plain")


def asked_at(chat: Sequence[BaseMessage], channel: Channel) -> int | None:
    """The chat message to answer: one that has no reply, else one that was edited, else the last one sent again."""
    spoken = [n for n, message in enumerate(chat) if not isinstance(message, SystemMessage)]
    if spoken and isinstance(chat[spoken[-1]], HumanMessage):
        return spoken[-1]
    heard = {turn.origin: turn.messages[0].text for turn in channel.turns if turn.origin}
    known = {message.id: n for n, message in enumerate(chat) if message.id in heard}
    edited = [n for origin, n in known.items() if well_formed(question_in(chat[n]).strip()) != heard[origin or ""]]
    return edited[-1] if edited else known.get(channel.asked.origin) if known else None


def question_in(message: BaseMessage) -> str:
    return message.text if message.text.strip() or not attachments([message]) else "(See what is attached.)"


def attachments(messages: Sequence[BaseMessage]) -> tuple[dict[str, Any], ...]:
    """The user's images and other files, as LangChain's standard content blocks."""
    blocks = (block for message in messages if isinstance(message, HumanMessage) for block in message.content_blocks)
    return tuple(dict(block) for block in blocks if block["type"] in _ATTACHMENTS)


def unheard(chat: Sequence[BaseMessage], origins: set[str]) -> Sequence[BaseMessage]:
    """Earlier chat that this channel has not seen: a front end without threads sends all of it each time."""
    heard = max((n for n, message in enumerate(chat) if message.id and message.id in origins), default=None)
    if heard is None:
        return chat
    return [message for message in chat[heard + 1 :] if not (message.id or "").startswith(REPLY_ID)]


def transcript(messages: Sequence[BaseMessage]) -> list[str]:
    return [f"{_SPEAKERS[m.type]}: {m.text}" for m in messages if m.type in _SPEAKERS and m.text]


def instructions(chat: Sequence[BaseMessage], channel: Channel) -> tuple[list[str], tuple[str, ...]]:
    """The lines that bring the team up to date with the system messages, and the digests of those messages."""
    texts = [well_formed(message.text) for message in chat if isinstance(message, SystemMessage) and message.text]
    digests = tuple(sha256(text.encode()).hexdigest()[:12] for text in texts)
    heard = next((turn.instructions for turn in reversed(channel.turns) if turn.origin), ())
    lines = [f"Instructions: {text}" for text in texts]
    if digests[: len(heard)] == heard:
        return lines[len(heard) :], digests
    return ["The earlier instructions no longer apply.", *lines], digests
