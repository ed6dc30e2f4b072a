"""An old turn as an Action / State / Result record, in the messages that the turn already has.

Every message keeps its place, role and ids, and every call its name and keys, so a valid history stays valid.
"""

import json
import re
import zlib
from collections.abc import Sequence
from typing import Any

from pactgraph.base.json_text import parse_json
from pactgraph.compaction import cuts, paper
from pactgraph.compaction.transcript import ChatTurn, Message, Text, keys_of, prose_of, with_text, without_reasoning

RECALL = "recall"

# In characters.
INTENT = 100
SUMMARY = 400
ARGUMENT, ARGUMENT_HEAD, ARGUMENT_TAIL = 200, 100, 40
RESULT, RESULT_HEAD, RESULT_TAIL = 200, 70, 50
NAMES, NAMES_SHARE, MOST_NAMES = 250, 0.08, 1200

_PARAMETER = re.compile(r"(<parameter=[^<>\n]{1,100}>|</parameter>|</function>|</mswea_bash_command>)")
_SENTENCE_END = re.compile(r"[.!?:]\s+(?=[A-Z])|\n")


class Recorder:
    """Makes the records of one history, in order. Each depends only on its turn and what came before."""

    def __init__(self, opening: Sequence[Text], *, recall: bool) -> None:
        """With `recall`, the note at a cut says how to get the text from that tool, and else which call to repeat."""
        self._recall = recall
        self.records: list[list[Text | None]] = []
        """For each turn, the new text of each message, or None where it stays as it is."""
        self.sizes: list[int] = []
        self._view = cuts.NamesInView()
        self._view.show("\n".join(text.content for text in opening))

    def add(self, turn: ChatTurn) -> None:
        record: list[Text | None] = []
        size = 0
        for n, text in enumerate(turn.texts):
            folded = text
            if n == 0 and turn.acted:
                folded = self._action(turn)
            elif n in turn.results and len(text.content) > RESULT:
                folded = self._result(text, turn.results[n])
            is_shorter = folded.size < text.size
            if not is_shorter:
                self._view.show(f"{text.reasoning} {text.content}")
            record.append(folded if is_shorter else None)
            size += min(folded.size, text.size)
        self.records.append(record)
        self.sizes.append(size)

    def _action(self, turn: ChatTurn) -> Text:
        reply, values = turn.texts[0], _Values()
        commands = [values.command(reply.content[start:end]) for start, end in turn.commands]
        arguments = tuple(map(values.arguments, reply.arguments))
        prose = prose_of(reply.content, turn.commands)
        if summary := paper.summary_in(prose):
            said = line = cuts.head(summary, SUMMARY)
        else:
            said = _intent(paper.spoken(prose) or reply.reasoning.strip() or prose)
            line = f"Action: {said}" if said else ""
        self._view.show("\n".join([said, *values.kept]))
        if (removed := len(prose) + len(reply.reasoning.strip()) - len(said)) > 0:
            values.cut += prose, reply.reasoning
            line = f"{line} {cuts.mark(removed)}"
        if self._recall and values.cut:
            line = f"{line} {_recall_note(reply)}".lstrip()
        names = self._rescue("\n".join(values.cut))
        content = "\n".join(filter(None, [line, names, *commands]))
        return Text(reply.role, " " if reply.reasoning and arguments else "", content, arguments, reply.opaque)

    def _result(self, result: Text, tool: str) -> Text:
        text = cuts.plain(result.content)
        start = cuts.head(text, RESULT_HEAD)
        end = cuts.tail(text[len(start) :], RESULT_TAIL).lstrip()
        errors = [line for line in cuts.error_lines(text) if line not in start and line not in end]
        way_back = _recall_note(result) if self._recall else f"(repeat this {f'{tool} call' if tool else 'command'})"
        lines = [
            f"Result: {start}",
            f"{cuts.mark(len(result.content) - len(start) - len(end))} {way_back}",
            *errors,
            end,
        ]
        self._view.show("\n".join(lines))
        return Text(result.role, "", "\n".join(filter(None, [*lines, self._rescue(text)])), opaque=result.opaque)

    def _rescue(self, text: str) -> str:
        names = text and self._view.rescue(text, min(MOST_NAMES, NAMES + int(len(text) * NAMES_SHARE)))
        return names and f"State: {names}"


def recall_key(text: Text) -> str:
    """It names a message by its content, and so stays right if other middleware drops messages."""
    return f"{zlib.crc32(''.join([text.content, *text.arguments]).encode(errors='replace')):08x}"[:5]


def _recall_note(text: Text) -> str:
    return f'(to read it all, call {RECALL} with key "{recall_key(text)}")'


def written(message: Message, text: Text) -> Message:
    """A copy of `message` that reads as its record does."""
    if text.role != "assistant":
        return with_text(message, text.content)
    message = with_text(without_reasoning(message), text.content)
    if text.arguments:
        message["tool_calls"] = list(map(_with_arguments, message["tool_calls"], text.arguments))
    return message


def _with_arguments(call: Message, arguments: str) -> Message:
    kind, key = keys_of(call)
    given = call.get(kind, {}).get(key)
    if not given or given == arguments:
        return call
    return {**call, kind: {**call[kind], key: arguments if isinstance(given, str) else json.loads(arguments)}}


class _Values:
    """Shortens the long values in a turn's calls, such as the file that one wrote."""

    def __init__(self) -> None:
        self.kept: list[str] = []
        self.cut: list[str] = []

    def arguments(self, arguments: str) -> str:
        if len(arguments) <= ARGUMENT:
            self.kept.append(arguments.replace("\\n", " "))
            return arguments
        if not arguments.lstrip().startswith(("{", "[", '"')):
            return self._text(arguments)
        before = len(self.cut)
        try:
            shortened = self._value(parse_json(arguments))
            if len(self.cut) == before:
                return arguments
            return cuts.encodable(json.dumps(shortened, ensure_ascii=False, allow_nan=False))
        except ValueError:
            # The model wrote it so, and the result that follows says what was wrong with it.
            return arguments

    def command(self, command: str) -> str:
        if command.startswith("<"):
            tag, closed, body = command.partition(">")
            parts = _PARAMETER.split(body)
            return tag + closed + "".join(part if n % 2 else self._text(part) for n, part in enumerate(parts))
        fence, _, body = command.partition("\n")
        return f"{fence}\n{self._text(body.removesuffix('```'))}```"

    def _value(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._value(item) for item in value]
        return self._text(value) if isinstance(value, str) else value

    def _text(self, text: str) -> str:
        if len(text) > ARGUMENT:
            start, end = cuts.head(text, ARGUMENT_HEAD), cuts.tail(text, ARGUMENT_TAIL)
            self.cut.append(text)
            end = end or ("\n" if text.endswith("\n") else "")
            text = f"{start} {cuts.mark(len(text) - len(start) - len(end))} {end}"
        self.kept.append(text)
        return text


def _intent(prose: str) -> str:
    """The last sentences before a call, which say what it is for."""
    if len(prose) <= INTENT:
        return prose
    piece = prose[-3 * INTENT :].rstrip()
    starts = [end.end() for end in _SENTENCE_END.finditer(piece)]
    start = next((start for start in starts if len(piece) - start <= INTENT), starts[-1] if starts else 0)
    return cuts.head(piece[start:], INTENT) if starts or len(prose) <= 3 * INTENT else cuts.head(prose, INTENT)
