"""The neutral transcript: an agent's turns, with what it called and what came back, read from chat messages."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

Message = dict[str, Any]
Span = tuple[int, int]

REASONING = ("reasoning_content", "reasoning")
"""Plain reasoning. Signed reasoning, under other keys or in blocks, is checked by its provider and never edited."""

_ROLES = ("system", "developer", "user", "assistant", "tool")
_OPENING = re.compile(r"<function=|<mswea_bash_command>|```(?:bash|sh|shell|mswea_bash_command)[ \t]*\r?\n")
_CLOSINGS = {"<function=": "</function>", "<mswea_bash_command>": "</mswea_bash_command>"}
_FUNCTION = re.compile(r"<function=([^>]{1,200})>")
_BARE_FENCE = re.compile(r"^```[ \t]*\r?\n(?=[^`])", re.MULTILINE)
# How harnesses begin a result that they send in a user message. Any other user message may be a person's.
_RESULT = re.compile(
    r'\s*(?:<returncode>|<exception>|<tool_response>|<tool_result>|EXECUTION RESULT of \[|\{\s*"returncode":)'
)
# SWE-agent marks its results only with these, which a person could also type.
_HEADING = re.compile(r"\s*(?:OBSERVATION|Observation):")
_SHELL_PROMPT = "\nbash-$"
_ASKS_A_PERSON = re.compile(r"(?:^|_)ask(?:$|_|[A-Z])|^Ask[A-Z]|(?i:human|user_?input|^question$)")
_REFUSALS = ("User rejected", "Action rejected", "The user rejected", "The user denied", "The user doesn't want")


class NotUnderstood(ValueError):
    """The history is not a valid chat. The message gives a position and never any content."""


@dataclass(slots=True)
class Text:
    """What a model reads of one message."""

    role: str
    reasoning: str
    content: str
    arguments: tuple[str, ...]
    """Those of each native call."""
    size: int
    """Its length in a prompt, with the line break that follows it."""
    opaque: int
    """The part of that which no fold changes, such as a server tool's result."""

    def __init__(
        self, role: str, reasoning: str, content: str, arguments: tuple[str, ...] = (), opaque: int = 0
    ) -> None:
        self.role, self.reasoning, self.content, self.arguments = role, reasoning, content, arguments
        self.size = len(role) + len(reasoning) + len(content) + (sum(map(len, arguments)) if arguments else 0) + 3
        self.size, self.opaque = self.size + opaque, opaque

    def __str__(self) -> str:
        return f"<{self.role}>{self.reasoning}{self.content}{''.join(self.arguments)}"


@dataclass(slots=True)
class ChatTurn:
    """An assistant message, at `start`, and all that follows it up to the next one."""

    start: int
    texts: list[Text]
    commands: list[Span]
    """Where the reply's text holds calls. Empty in a turn with native calls, whose code blocks are only prose."""
    acted: bool = False
    """Whether the assistant addressed a harness rather than a person."""
    results: dict[int, str] = field(default_factory=dict)
    """Which of `texts` a tool wrote, each with the tool's name if the call gives one."""


@dataclass
class ChatHistory:
    """A history as chat messages, which is how every API's history is read."""

    messages: Sequence[Message]
    opaque: dict[int, int] = field(default_factory=dict)
    """By position, the size of what a message holds besides text and calls."""
    fixed: set[int] = field(default_factory=set)
    """The positions of the replies that cannot be shortened safely."""

    def texts(self) -> list[Text]:
        texts = read_texts(self.messages)
        for position, size in self.opaque.items():
            text = texts[position]
            texts[position] = Text(text.role, text.reasoning, text.content, text.arguments, size)
        return texts


def read_turns(transcript: ChatHistory, keep_tools: Sequence[str] = ()) -> tuple[list[Text], list[ChatTurn]]:
    """What comes before the first reply, and the turns. Nothing in a turn depends on a later one."""
    messages, texts = transcript.messages, transcript.texts()
    starts = [position for position, text in enumerate(texts) if text.role == "assistant"]
    opening = texts[: starts[0]] if starts else texts
    for position, text in enumerate(opening):
        if text.role == "tool":
            raise NotUnderstood(f"message {position} is a result without a call")
    turns, in_harness = [], False
    first_result: str | None = None
    # In a run whose first result came in another way, only a person writes as SWE-agent does.
    plain_marks = True
    for start, end in zip(starts, [*starts[1:], len(texts)], strict=False):
        reply = texts[start]
        turn = ChatTurn(start, texts[start:end], [] if reply.arguments else find_commands(reply.content))
        _find_results(turn, messages[start:end], keep_tools, plain_marks)
        if first_result is None and turn.results:
            first_result = turn.texts[min(turn.results)].content
            plain_marks = _has_plain_mark(first_result)
        # A code block in a chat with a person is an answer. It is a call once a harness has answered one.
        in_harness = in_harness or bool(turn.commands and turn.results)
        turn.acted = bool(reply.arguments or (turn.commands and in_harness)) and start not in transcript.fixed
        turns.append(turn)
    return opening, turns


def read_texts(messages: Sequence[Message]) -> list[Text]:
    texts = []
    for position, message in enumerate(messages):
        try:
            texts.append(_text(message))
        except (AttributeError, LookupError, TypeError, ValueError):
            raise NotUnderstood(f"message {position} has an unknown role, or malformed content or calls") from None
    return texts


def _text(message: Message) -> Text:
    role, content, arguments = message["role"], message.get("content"), []
    if not isinstance(content, str):
        content = "" if content is None else "".join(_pieces(content))
    if role not in _ROLES or not isinstance(message.get("tool_call_id") or "", str):
        raise ValueError
    if role != "assistant":
        return Text(role, "", content)
    for call in message.get("tool_calls") or ():
        kind, key = keys_of(call)
        given = call.get(kind, {}).get(key) or ""
        arguments.append(given if isinstance(given, str) else json.dumps(given, ensure_ascii=False))
        if not isinstance(call["id"], str):
            raise ValueError
    reasoning = message.get(REASONING[0]) or message.get(REASONING[1])
    return Text(role, reasoning if isinstance(reasoning, str) else "", content, tuple(arguments))


def keys_of(call: Message) -> tuple[str, str]:
    """Where a call has its arguments. A custom tool, such as `apply_patch`, takes free text."""
    return ("custom", "input") if call.get("type") == "custom" else ("function", "arguments")


def _find_results(turn: ChatTurn, messages: Sequence[Message], keep_tools: Sequence[str], plain_marks: bool) -> None:
    texts, calls = turn.texts, messages[0].get("tool_calls") or ()
    waiting: dict[str, list[str]] = {}
    for call in calls:
        waiting.setdefault(call["id"], []).append(str(call.get(keys_of(call)[0], {}).get("name")))
    n = 1
    while n < len(texts) and texts[n].role == "tool":
        names = waiting.get(messages[n].get("tool_call_id") or "")
        if not (names or turn.commands):
            raise NotUnderstood(f"message {turn.start + n} is a result without a call")
        tool = names.pop() if names else ""
        if not (_stays_whole(tool, keep_tools) or texts[n].content.startswith(_REFUSALS) or _has_captions(messages[n])):
            turn.results[n] = tool
        n += 1
    if n == 1 and (calls or turn.commands):
        tools = [name for names in waiting.values() for name in names]
        tools += (name[1] for span in turn.commands if (name := _FUNCTION.match(texts[0].content, *span)))
        stays_whole = any(_stays_whole(name, keep_tools) for name in tools)
        # A call has one result, so a further message is a person's, whatever it looks like.
        end = min(len(texts), 1 + len(calls or turn.commands))
        while n < end and _is_result(messages[n], plain_marks or bool(calls)):
            waiting.clear()
            turn.results |= {} if stays_whole else {n: tools[n - 1] if n <= len(tools) else ""}
            n += 1
    if any(waiting.values()):
        raise NotUnderstood(f"message {turn.start} has a call without a result")
    for stray in range(n, len(texts)):
        if texts[stray].role == "tool":
            raise NotUnderstood(f"message {turn.start + stray} is a result that does not follow its call")


def _stays_whole(tool: str, keep_tools: Sequence[str]) -> bool:
    return tool in keep_tools or bool(_ASKS_A_PERSON.search(tool))


def _has_captions(message: Message) -> bool:
    """Whether text stands between its images. A record is one text, so it could not say which words go with which."""
    content = message.get("content")
    return isinstance(content, list) and sum(not is_text for is_text, _ in groupby(content, _is_text)) > 1


def _is_result(message: Message, plain_marks: bool) -> bool:
    content = message.get("content") or ""
    pieces = [content] if isinstance(content, str) else _pieces(content)
    # A further block may be a person's message that the client merged in. OpenHands puts a heading in its own.
    if message["role"] != "user" or not (len(pieces) == 1 or (len(pieces) == 2 and pieces[0].endswith("]:\n"))):
        return False
    return bool(_RESULT.match(pieces[0])) or (plain_marks and _has_plain_mark(pieces[0]))


def _has_plain_mark(text: str) -> bool:
    return bool(_HEADING.match(text)) or text.rstrip().endswith(_SHELL_PROMPT)


def find_commands(text: str) -> list[Span]:
    """The fenced commands and `<function=…>` calls in a reply. A last bare fence is how SWE-agent writes one."""
    spans: list[Span] = []
    position = 0
    while opening := _OPENING.search(text, position):
        closing = _CLOSINGS.get(opening[0], "\n```")
        end = text.find(closing, opening.end() - 1)
        if end < 0:
            # A stop sequence swallows the closing tag.
            spans += [(opening.start(), len(text))] if opening[0] == "<function=" else []
            break
        position = end + len(closing)
        spans.append((opening.start(), position))
    if not spans and text.rstrip().endswith("\n```"):
        end = text.rindex("\n```")
        if bare := _BARE_FENCE.match(text, max(0, text.rfind("```", 0, end))):
            spans.append((bare.start(), end + 4))
    return spans


def prose_of(text: str, commands: Sequence[Span]) -> str:
    """A reply without its calls."""
    if not commands:
        return text.strip()
    edges = [0, *(edge for span in commands for edge in span), len(text)]
    return "\n".join([text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]).strip()


def _is_text(block: Any) -> bool:
    return isinstance(block, str) or block.get("type") == "text"


def _pieces(content: Any) -> list[str]:
    if not isinstance(content, list):
        raise TypeError
    return [block if isinstance(block, str) else block["text"] for block in content if _is_text(block)]


def with_text(message: Message, text: str) -> Message:
    """A copy with other text. Images and other blocks keep their places, and a cache breakpoint stays."""
    content = message.get("content")
    if not isinstance(content, list):
        return {**message, "content": text or (None if content and message.get("tool_calls") else content)}
    blocks: list[Any] = []
    place = None
    for block in content:
        if not _is_text(block):
            blocks.append(block)
            continue
        block = block if isinstance(block, dict) else {"type": "text"}
        if place is None and text:
            place = len(blocks)
            blocks.append({**block, "text": text})
        elif blocks and blocks[-1].get("type") == "reasoning":
            # OpenAI refuses a reasoning item without the message that followed it.
            blocks.append({**block, "text": "…"})
        elif place is not None and "cache_control" in block:
            blocks[place]["cache_control"] = block["cache_control"]
    if place is None and text:
        # Anthropic wants its thinking first.
        thoughts = sum(block.get("type") in ("thinking", "redacted_thinking") for block in blocks)
        blocks.insert(thoughts, {"type": "text", "text": text})
    return {**message, "content": blocks or None}


def without_reasoning(message: Message) -> Message:
    """DeepSeek and Kimi refuse a tool call whose reasoning is missing or empty, so a space stands for it."""
    present = [key for key in REASONING if message.get(key) and isinstance(message[key], str)]
    if message.get("tool_calls"):
        return message | dict.fromkeys(present, " ")
    return {key: value for key, value in message.items() if key not in present}
