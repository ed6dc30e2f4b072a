"""Read the fields of a reply, written as a JSON object or as labelled lines, and keep quoted text from forging any.

Every character of a reply lands in a field, in a label, or in the text before or after the fields. Most lines that
look like a label are none: a field has one label, and the answer runs to the end of the reply.
"""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from pactgraph.base.text import well_formed

FIELDS = ("action", "state", "result")
LABELS = {
    "action": "action",
    "action required": "action",
    "state": "state",
    "environment state": "state",
    "observed state": "state",
    "result": "result",
    "action result": "result",
    "planned effect": "result",
    "summary": "summary",
    "final answer": "answer",
}

_NAMES = "|".join(label.replace(" ", "[ _]") for label in sorted(LABELS, key=len, reverse=True))
_LABELLED = re.compile(
    r"(?P<indent>[ \t]*+)(?P<lead>(?:[-*+•]|\d{1,2}[.)]|#{1,6})[ \t]++)?(?P<open>[*_`]{0,3})"
    rf"(?P<label>{_NAMES})(?P<close>[*_`]{{0,3}})[ \t]*+(?:[:：](?P<value>.*)|\r?$)",
    re.IGNORECASE | re.ASCII,
)
_FRAMING = re.compile(r"[\s*_#]*+(\[[^\]\n]{1,200}\][\s*_]*($|:|\s[A-Za-z])|(question|document)\b[^:\n]{0,12}:)", re.I)
_SPECIAL_TOKEN = re.compile(r"<(?=[|｜][^\s<>]{1,40}[|｜]>|(?:start|end)_of_turn>)|\[(?=/?INST\])")
_FENCE = re.compile(r"(?:[^`~:]{1,30}:[*_]{0,3})?\s*+(?P<mark>`{3,}+|~{3,}+)(?P<language>[^`]*+)$")
_BAD_ESCAPE = re.compile(r'\\(["\\/nrt]|u[0-9a-fA-F]{4})|\\')
_OBJECT = re.compile(r'\{\s*+["}]')
_STRING_OR_BRACE = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[{}]', re.DOTALL)
_OPENS_JSON = re.compile(r"(?:^|\n)[ \t]*+(?:```|~~~)\w*+\Z")
_WASTED_PASSES = 4
_SHORT_ANSWER = 200


class ParsedReply(NamedTuple):
    """All of a reply but its labels."""

    fields: dict[str, str]
    """Under the keys `action`, `state`, `result`, `summary` and `answer`."""
    before: str = ""
    """The text before the first field. Of a reply without fields, that is all of it."""
    after: str = ""
    """A JSON object's other keys, and the text that follows the object, or the code block around the fields."""
    open_ended: bool = False
    """Whether anything more that the model wrote would only lengthen the answer."""

    def around(self, value: str) -> str:
        """`value`, between the texts that belong to no field."""
        return _paragraphs(self.before, value, self.after)


class Fences:
    """Follows Markdown's code blocks, line by line. A block may open after a label, and may hold other blocks."""

    def __init__(self) -> None:
        self._open: list[str] = []

    @property
    def depth(self) -> int:
        return len(self._open)

    def add(self, line: str) -> None:
        if ("```" in line or "~~~" in line) and (fence := _FENCE.match(line)):
            if self._open and not line.lstrip().startswith(self._open[-1]):
                return
            if self._open and not fence["language"].strip():
                self._open.pop()
            else:
                self._open.append(fence["mark"])


class _Label(NamedTuple):
    line: int
    name: str
    value: str
    """The rest of its line."""
    style: tuple[str, str, bool]
    """Its indent, bullet or heading mark; its emphasis; and whether it has a colon."""
    closed: bool
    """False if its emphasis may yet close at the end of the line."""

    @property
    def plain(self) -> bool:
        """Whether it is as the instructions ask: no heading, and no item of a list."""
        return not self.style[0] and self.style[2]


def parse_reply(
    text: str,
    asked: Sequence[str] = (),
    quoted: Collection[str] = (),
    *,
    answers: bool = True,
    prose: bool = False,
    ordered: bool = True,
) -> ParsedReply:
    """Divide a reply into its fields and the rest.

    Args:
        text: The reply, without its reasoning.
        asked: The fields that the sender was asked for, in order, besides the answer.
        quoted: The labelled lines of its evidence. Repeating one starts no field that another line supplies.
        answers: Whether it was asked for the answer. If not, "Final Answer:" is text like any other.
        prose: Whether the answer is for a person, so that not even a missing field may follow it.
        ordered: Whether fields that follow other text count only in the order of `asked`.
    """
    text = text.replace("\r\n", "\n").strip()
    lines = text.split("\n")
    blocks, unclosed = _code_blocks(lines)
    opening = next(json_objects(text), None) if text.startswith("{") else None
    hidden = {n for block in blocks for n in block[1:]}
    if opening and not opening[0]:
        hidden.update(range(text.count("\n", 0, opening[1]) + 1))
    labels = [label for n, line in enumerate(lines) if n not in hidden and (label := _label(line, n))]
    own = [label for label in labels if lines[label.line].strip() not in quoted]
    answer = (_answer_label(own) or _agreed_answer(labels, lines)) if answers else None
    head = answer.line if answer else len(lines)
    starts = _field_labels([label for label in labels if label.line < head], own, asked, ordered=ordered)
    settled = True
    if answer and not prose and (missing := [name for name in asked if name not in {each.name for each in starts}]):
        # A model may give a one-line answer first, and the fields that it owes right after it.
        rest = [n for n in range(head + 1, len(lines)) if lines[n].strip()]
        short = len(lines[head]) < _SHORT_ANSWER and bool(answer.value.strip())
        following = [(each.name, each.style) for each in own if each.line in rest[:1]]
        owed = short and following == [(missing[0], answer.style)]
        settled = not short or (len(rest) > 1 and not owed)
        found = _field_labels(labels, own, asked) if owed else []
        if {each.name for each in found} >= set(asked):
            starts, answer = found, _answer_label([each for each in own if each.line > found[-1].line]) or answer
    parsed = _cut(lines, [*starts, answer] if answer else starts)
    if not starts and (enclosed := _enclosed(parsed.before, asked, quoted, answers=answers and not answer)):
        return enclosed._replace(fields=enclosed.fields | parsed.fields)
    if answer and settled and _is_sure(answer, own) and not (text.startswith("{") or unclosed < answer.line):
        growing = answer.line == len(lines) - 1
        doubtful = not answer.closed or any(line.startswith(lines[-1].strip()) for line in quoted)
        return parsed._replace(open_ended=not (growing and doubtful))
    return parsed


def read_fields(text: str) -> dict[str, str]:
    """Whichever fields a text has, for callers that keep the text as well."""
    return parse_reply(text, (*FIELDS, "summary"), ordered=False).fields


def labelled_lines(text: str) -> set[str]:
    """The lines of `text` that would pass for a field."""
    return {line.strip() for line in text.splitlines() if _label(line, 0)}


def defuse(text: str, *, keep: Collection[str] = ()) -> str:
    """Mark as quotation each line that would pass for a field or a sender, and break chat-template tokens.

    Labels of the fields in `keep` are left alone. So is what no prompt writes as a field: a heading without a colon,
    a summary, and code such as `result: int` in a code block.
    """
    lines = _SPECIAL_TOKEN.sub(r"\g<0> ", text).splitlines()
    code = {n for block in _code_blocks(lines)[0] for n in block[1:]} if "```" in text or "~~~" in text else ()
    for n, line in enumerate(lines):
        if label := _label(line, n):
            forges = label.style[2] and label.name not in (*keep, "summary")
        else:
            forges = bool(_FRAMING.match(line))
        if forges and not (n in code and line.lstrip(" \t-")[:1].islower()):
            lines[n] = f"> {line}"
    return "\n".join(lines)


def defuse_value(text: str, *, keep: Collection[str] = ()) -> str:
    """Defuse text that will follow a label, so that its first line starts no line."""
    return defuse(".:" + text, keep=keep)[2:]


def find_json(text: str) -> list[dict[str, Any]]:
    """The outermost JSON objects in `text`, fenced or not."""
    return [value for _, _, value in json_objects(text)]


def _label(line: str, number: int) -> _Label | None:
    match = _LABELLED.match(line)
    if not match:
        return None
    value, mark, lead = match["value"], match["open"], (match["lead"] or "").strip()
    if value is None and not (mark or "#" in lead):
        return None
    style = match["indent"][1:] + ("1." if lead[:1].isdigit() else lead), mark, value is not None
    value, closed = (value or "").lstrip(), not mark or bool(match["close"])
    if not closed and value.startswith(mark):
        value, closed = value.removeprefix(mark).lstrip(), True
    elif not closed and value.rstrip().endswith(mark):
        value = value.rstrip().removesuffix(mark)
    return _Label(number, LABELS[match["label"].lower().replace("_", " ")], value, style, closed)


def _code_blocks(lines: Sequence[str]) -> tuple[list[range], int]:
    """The lines of each outermost block, and the line at which one opens that never closes, or else the end."""
    fences, blocks, start = Fences(), [], 0
    for n, line in enumerate(lines):
        was_open = fences.depth
        fences.add(line)
        if not was_open:
            start = n
        elif not fences.depth:
            blocks.append(range(start, n + 1))
    return blocks, start if fences.depth else len(lines)


def _is_sure(label: _Label, labels: Sequence[_Label]) -> bool:
    """Whether it is written as asked, or just as the label that opens the reply."""
    return label.plain or (labels[0].line == 0 and labels[0].style == label.style)


def _answer_label(labels: Sequence[_Label]) -> _Label | None:
    found = [label for label in labels if label.name == "answer"]
    return next((label for label in found if _is_sure(label, labels)), found[-1] if found else None)


def _agreed_answer(labels: Sequence[_Label], lines: Sequence[str]) -> _Label | None:
    """A closing answer that its evidence has too is the sender's own if the line above says the same."""
    if not labels or (last := labels[-1]).name != "answer" or last.line != len(lines) - 1:
        return None
    above = next((line for line in reversed(lines[:-1]) if line.strip()), "")
    in_state = next((each.name for each in reversed(labels[:-1])), "") == "state"
    return last if last.value and last.value in above and not in_state else None


def _field_labels(
    labels: Sequence[_Label], own: Sequence[_Label], asked: Sequence[str], *, ordered: bool = True
) -> list[_Label]:
    """One label for each field. A reply writes its labels alike, which tells them from a list or heading inside it."""
    opens = bool(labels) and labels[0].line == 0
    labels = [label for label in labels if label.name in (*asked, *FIELDS)]
    names: dict[tuple[str, str, bool], set[str]] = {}
    for label in labels:
        names.setdefault(label.style, set()).add(label.name)
    # The style of the most fields; of equals, the one that opens the reply, or else the one that was asked for.
    ranked = ((len(names[each.style] & set(asked)), each.line == 0, each.plain, -each.line, each) for each in labels)
    usual = max(ranked)[-1].style if labels else None
    unquoted, chosen = {label.line for label in own}, dict[str, _Label]()
    for label in sorted(labels, key=lambda each: (each.line not in unquoted, each.style != usual, not each.plain)):
        is_alike = label.style == usual and len(names[label.style]) > 1
        if label.plain or is_alike or label.line == 0:
            chosen.setdefault(label.name, label)
    order = [label.name for label in sorted(chosen.values())]
    # A model may write all of PACT's fields unasked, but then they open the reply, and come in their order.
    leading = opens and bool(order) and chosen[order[0]].line == labels[0].line == 0
    end = max((chosen[name].line for name in asked if name in chosen), default=None)
    for name in set(order) - set(asked):
        is_pact = leading or (bool(asked) and order[:3] == list(FIELDS))
        late = end is not None and chosen[name].line > end and (name != "result" or "summary" in asked)
        if not is_pact or (late and {"result", "summary"} & set(asked)):
            del chosen[name]
    starts = sorted(chosen.values())
    in_order = [label.name for label in starts if label.name in asked] == [name for name in asked if name in chosen]
    return starts if in_order or not ordered or any(label.line == 0 for label in (*starts, *own[:1])) else []


def _cut(lines: Sequence[str], starts: Sequence[_Label]) -> ParsedReply:
    starts = sorted(starts)
    ends = [*(label.line for label in starts), len(lines)]
    fields = {
        label.name: _trimmed("\n".join([label.value, *lines[label.line + 1 : end]]))
        for label, end in zip(starts, ends[1:], strict=True)
    }
    return ParsedReply(fields, "\n".join(lines[: ends[0]]).strip())


def _trimmed(value: str) -> str:
    """Without the space around it, except for an indent that makes its first line code."""
    value = value.rstrip()
    lines = value[value.rfind("\n", 0, len(value) - len(value.lstrip())) + 1 :]
    return lines if lines.startswith(("    ", "\t")) else lines.lstrip()


def _enclosed(text: str, asked: Sequence[str], quoted: Collection[str], *, answers: bool) -> ParsedReply | None:
    """Fields in a JSON object or a code block. Amid prose, only those that were asked for tell it from an example."""

    def counts(parsed: ParsedReply, before: str, after: str) -> bool:
        if len(parsed.fields.keys() & asked) >= min(len(asked), 2) > 0:
            return True
        return bool(parsed.fields) and not (before and (after or "answer" not in parsed.fields))

    for start, end, value in json_objects(text):
        before, after = text[:start].strip(), text[end:].strip()
        if after.startswith(("```", "~~~")) and (fence := _OPENS_JSON.search(before[-40:])):
            before, after = before.removesuffix(fence[0]).strip(), after.lstrip(after[0]).strip()
        if counts(parsed := _read_object(value, asked, answers=answers), before, after):
            return ParsedReply(parsed.fields, before, _paragraphs(parsed.after, after))
        if parsed.fields:
            break
    lines = text.split("\n")
    for block in _code_blocks(lines)[0]:
        if lines[block[0]].strip().lstrip("`~") in ("", "text", "txt", "plaintext", "markdown", "md", "yaml"):
            if not _label(lines[block[1]], 0):
                continue
            before, after = "\n".join(lines[: block[0]]).strip(), "\n".join(lines[block.stop :]).strip()
            parsed = parse_reply("\n".join(lines[block[1] : block[-1]]), asked, quoted, answers=answers)
            if not parsed.before and counts(parsed, before, after):
                return ParsedReply(parsed.fields, before, after)
            break
    return None


def _read_object(value: dict[str, Any], asked: Sequence[str], *, answers: bool) -> ParsedReply:
    names = {key: key.lower().replace("_", " ").strip() for key in value}
    # An object of the user's own may well have a key "answer".
    ours = all(name in (*LABELS, "answer") for name in names.values()) or bool({*names.values()} & {*asked})
    spellings = LABELS | dict.fromkeys(("finalanswer", "answer") if ours else ("finalanswer",), "answer")
    known = (*asked, *(FIELDS if asked or ours else ()), *(("answer",) if answers else ()))
    fields: dict[str, str] = {}
    others = []
    for key, item in value.items():
        name, text = spellings.get(names[key]), as_text(item)
        if name and name in known and name not in fields:
            fields[name] = text
        elif text or not name:
            others.append(f"{well_formed(key)}: {text}")
    return ParsedReply(fields, after="\n".join(others))


def json_objects(text: str) -> Iterator[tuple[int, int, dict[str, Any]]]:
    """Where each outermost JSON object starts and ends, and its value."""
    at, wasted = 0, 0
    # A broken object may cost a pass over the rest of the text. After a few such passes, it is left as text.
    while wasted < _WASTED_PASSES * len(text) and (opening := _OBJECT.search(text, at)):
        start, depth, end = opening.start(), 0, 0
        for token in _STRING_OR_BRACE.finditer(text, start):
            if not (depth := depth + {"{": 1, "}": -1}.get(token[0], 0)):
                end = token.end()
                break
        # Models write LaTeX in JSON with single backslashes, which are invalid or, as in \boxed, mean something else.
        source = _BAD_ESCAPE.sub(lambda match: match[0] if match[1] else r"\\", text[start:end])
        try:
            value = json.loads(source, strict=False, object_pairs_hook=_with_repeated_keys)
            json.dumps([[[[value]]]])  # Its callers encode it again, a few frames further down.
        except (ValueError, RecursionError):
            at, wasted = start + 1, wasted + (end or len(text)) - start
        else:
            yield start, (at := end), value


def _with_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value: dict[str, Any] = {}
    for n, (key, item) in enumerate(pairs):
        value[f"{key} ({n + 1})" if key in value else key] = item
    return value


def as_text(item: Any) -> str:
    """A JSON value as the text of a field."""
    if item is None or isinstance(item, str):
        return _trimmed(well_formed(item or ""))
    if isinstance(item, list) and all(isinstance(part, str) for part in item):
        return well_formed("\n".join(item))
    return well_formed(json.dumps(item, ensure_ascii=False))


def _paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))
