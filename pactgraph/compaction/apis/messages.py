"""Anthropic's Messages. Calls are blocks of a reply, and their results are the first blocks of the next message."""

import json
from typing import Any

from pactgraph.compaction import marks
from pactgraph.compaction.apis.base import MALFORMED, Api, only_folds, opaque_size
from pactgraph.compaction.cache import AT_MARKS
from pactgraph.compaction.rewrite import RewriteRule, Rewritten
from pactgraph.compaction.transcript import ChatHistory, Message, NotUnderstood, Text, with_text
from pactgraph.models.thinking import without_signed

_THOUGHTS = ("thinking", "redacted_thinking")

Origins = list[marks.Place]
"""For each message of the transcript, where it ends in the request. A result is one block, and the rest have -1."""


class MessagesApi(Api):
    name = "Messages"
    usual_cache = AT_MARKS

    def transcript(self, fields: Message) -> ChatHistory:
        return self._read(fields)[0]

    def rewrite(self, fields: Message, rule: RewriteRule) -> tuple[list[Any], Rewritten]:
        only_folds(self, rule)
        transcript, origins = self._read(fields)
        rewritten, sent = rule.fold(transcript), list(self.history(fields))
        for position, text in rewritten.records.items():
            n, b = origins[position]
            sent[n] = _with_result(sent[n], b, text) if text.role == "tool" else _with_record(sent[n], text)
        for position in rewritten.unsigned:
            sent[origins[position][0]] = without_signed(sent[origins[position][0]])
        places = [origins[position] for position in rewritten.marks]
        marks.mark_for_anthropic(sent, [place for place in places if place[0] >= 0], fields)
        return sent, rewritten

    def _read(self, fields: Message) -> tuple[ChatHistory, Origins]:
        read: list[Message] = [{"role": "system", "content": fields.get("system") or ""}]
        transcript, origins = ChatHistory(read), [(-1, -1)]
        for n, message in enumerate(self.history(fields)):
            try:
                role, content = message["role"], message["content"]
                if role == "tool":
                    raise TypeError
                if isinstance(content, str):
                    parts = [(-1, {"role": role, "content": content})]
                else:
                    parts = [(-1, _reply(content))] if role == "assistant" else _results_and_rest(role, content)
                for b, part in parts:
                    _note_other_blocks(transcript, part)
                    read.append(part)
                    origins.append((n, b))
            except MALFORMED:
                raise NotUnderstood(f"message {n} has an unknown role, or malformed content") from None
        return transcript, origins


def _reply(content: list[Message]) -> Message:
    uses = (block for block in content if block["type"] == "tool_use")
    calls = [{"id": use["id"], "function": {"name": use["name"], "arguments": use["input"]}} for use in uses]
    return {"role": "assistant", "content": content, "tool_calls": calls}


def _results_and_rest(role: str, content: list[Message]) -> list[tuple[int, Message]]:
    results = [(b, block) for b, block in enumerate(content) if block["type"] == "tool_result"]
    if results and results[-1][0] >= len(results):
        raise TypeError
    parts = [
        (b, {"role": "tool", "tool_call_id": each["tool_use_id"], "content": each.get("content")})
        for b, each in results
    ]
    rest = content[len(results) :]
    return [*parts, (-1, {"role": role, "content": rest})] if rest or not results else parts


def _note_other_blocks(transcript: ChatHistory, part: Message) -> None:
    """The text between a server tool's blocks, and text with citations, has a meaning where it stands."""
    if not isinstance(blocks := part["content"], list):
        return
    position = len(transcript.messages)
    others = [block for block in blocks if block["type"] not in ("text", "tool_use", *_THOUGHTS)]
    if others:
        transcript.opaque[position] = sum(map(opaque_size, others))
    if part["role"] == "assistant" and (others or any(block.get("citations") for block in blocks)):
        transcript.fixed.add(position)


def _with_result(message: Message, b: int, text: Text) -> Message:
    content = list(message["content"])
    content[b] = with_text(content[b], text.content)
    return {**message, "content": content}


def _with_record(message: Message, text: Text) -> Message:
    message = with_text(message, text.content)
    if not text.arguments:
        return message
    arguments = iter(text.arguments)
    return {
        **message,
        "content": [_with_input(b, next(arguments)) if b["type"] == "tool_use" else b for b in message["content"]],
    }


def _with_input(use: Message, arguments: str) -> Message:
    return {**use, "input": json.loads(arguments)} if "[cut " in arguments and isinstance(use["input"], dict) else use
