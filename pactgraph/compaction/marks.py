"""Put a mark for the provider's cache at a fold's edge, within the provider's limit and on the client's own terms."""

from collections.abc import Iterator, Sequence
from typing import Any

from pactgraph.compaction.transcript import Message

ANTHROPICS, OPENAIS = "cache_control", "prompt_cache_breakpoint"

_MOST_ANTHROPIC, _MOST_OPENAI = 4, 3
_UNMARKABLE = ("thinking", "redacted_thinking")

Place = tuple[int, int]
"""The position of a message, and of a block in its content."""


def marks_in(value: Any, key: str = ANTHROPICS) -> Iterator[Any]:
    """Those on a block, a message or a tool, or on a list of them, and on the blocks of their content."""
    for each in value if isinstance(value, list) else [value]:
        if isinstance(each, dict):
            if isinstance(inner := each.get("content") or each.get("output"), list):
                yield from marks_in(inner, key)
            if each.get(key):
                yield each[key]


def lasts_an_hour(fields: Message) -> bool:
    """Whether that is so of the client's last mark, which is the one that writes each new turn."""
    messages = fields.get("messages")
    last = fields.get(ANTHROPICS) or [None, *marks_in(messages[-3:] if isinstance(messages, list) else None)][-1]
    return isinstance(last, dict) and last.get("ttl") == "1h"


def mark_for_anthropic(messages: list[Message], places: Sequence[Place], fields: Message) -> None:
    """Only for a client that caches its history. `fields` are the rest of its request.

    A mark takes the time to live of the client's next one, as longer ones must come first. If all four are taken, the
    oldest that the client has within the history gives way, but never its last.
    """
    own = [(n, mark) for n, message in enumerate(messages) for mark in marks_in(message)] if places else []
    own += [(len(messages), fields[ANTHROPICS])] if fields.get(ANTHROPICS) else []
    room = _MOST_ANTHROPIC - len(own) - len([*marks_in(fields.get("tools")), *marks_in(fields.get("system"))])
    taken = {n for n, _ in places} | {n for n, _ in own[-1:]}
    spare = [n for n in dict.fromkeys(n for n, _ in own) if n not in taken and messages[n].get("role") != "system"]
    for n, b in places:
        later = next((mark for position, mark in own if position > n), None)
        blocks = _blocks(messages[n].get("content"), "text")
        if not (later and blocks and _takes_a_mark(blocks[b])) or next(marks_in(messages[n]), None):
            continue
        if room <= 0 and spare:
            oldest = spare.pop(0)
            room += len([*marks_in(messages[oldest])])
            messages[oldest] = _unmarked(messages[oldest])
        if room > 0:
            blocks[b], room = {**blocks[b], ANTHROPICS: later}, room - 1
            messages[n] = {**messages[n], "content": blocks}


def mark_for_openai(items: list[Message], positions: Sequence[int], fields: Message, text_type: str) -> None:
    """Such a mark has the request's own time to live. Only the user's words and a tool's result can carry one."""
    own, options = len([*marks_in(items, OPENAIS)]) if positions else 0, fields.get("prompt_cache_options")
    if not own and isinstance(options, dict) and options.get("mode") == "explicit":
        return  # The client has switched the cache off.
    for n in positions[: max(0, _MOST_OPENAI - own)]:
        key = "output" if "output" in items[n] else "content"
        blocks = _blocks(items[n].get(key), text_type) if items[n].get("role") != "assistant" else []
        if (
            blocks
            and isinstance(blocks[-1], dict)
            and blocks[-1].get("type") in (text_type, "input_image", "image_url")
        ):
            items[n] = {**items[n], key: [*blocks[:-1], {OPENAIS: {"mode": "explicit"}, **blocks[-1]}]}


def _blocks(content: Any, text_type: str) -> list[Any]:
    return list(content) if isinstance(content, list) else [{"type": text_type, "text": content}] if content else []


def _takes_a_mark(block: Any) -> bool:
    return isinstance(block, dict) and block.get("type") not in _UNMARKABLE and block.get("text") != ""


def _unmarked(holder: Any) -> Any:
    if not isinstance(holder, dict):
        return holder
    left = {key: value for key, value in holder.items() if key != ANTHROPICS}
    return {**left, "content": [*map(_unmarked, left["content"])]} if isinstance(left.get("content"), list) else left
