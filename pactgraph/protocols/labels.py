"""Read the fields of a reply, written as a JSON object or as labelled lines, and keep quoted text from forging any."""

import json
import re
from collections.abc import Collection
from typing import Any

from pactgraph.base.text import well_formed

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
    rf"[ \t]*(?P<lead>[-*+•][ \t]+|\d{{1,2}}[.)][ \t]+|#{{1,6}}[ \t]+)?(?P<open>[*_`]{{0,3}})(?P<label>{_NAMES})"
    r"(?P<close>[*_`]{0,3})[ \t]*(?:[:：](?P<value>.*)|$)",
    re.IGNORECASE,
)
_FRAMING = re.compile(r"[\s*_#]*(\[[^\]\n]{1,200}\][\s*_]*($|:|\s[A-Za-z])|(question|document)\b[^:\n]{0,12}:)", re.I)
_SPECIAL_TOKEN = re.compile(r"<(?=[|｜][^\s<>]{1,40}[|｜]>|(?:start|end)_of_turn>)|\[(?=/?INST\])")
_FENCE = re.compile(r"\s*(```|~~~)")
_BAD_ESCAPE = re.compile(r'\\(["\\/nrt]|u[0-9a-fA-F]{4})|\\')
_DECODER = json.JSONDecoder(strict=False)


def read_fields(
    text: str, quoted: Collection[str] = (), wanted: Collection[str] = (), *, prose: bool = False
) -> dict[str, str]:
    """The fields of a reply, under the keys `action`, `state`, `result`, `summary` and `answer`.

    `quoted` holds the labelled lines of the sender's evidence. Repeating one starts no field, unless that field
    is `wanted` and no other line supplies it. An answer in `prose` runs to the end of the reply, whatever its lines
    start with, and JSON in the middle of prose is only text.
    """
    lines = _read_lines(text, quoted, wanted, prose)
    if prose and not text.lstrip().startswith(("{", "```")):
        return lines
    if lines and not text.lstrip().startswith("{"):
        return lines
    return _read_json(text) or lines


def labelled_lines(text: str) -> set[str]:
    """The lines of `text` that would pass for a field."""
    return {line.strip() for line in text.splitlines() if _label(line)}


def defuse(text: str, *, keep: Collection[str] = ()) -> str:
    """Mark as quotation each line that would pass for a field or a sender, and break chat-template tokens.

    Labels of the fields in `keep` are left alone.
    """
    lines = _SPECIAL_TOKEN.sub(r"\g<0> ", text).splitlines()
    for n, line in enumerate(lines):
        label = _label(line)
        if label[0] not in keep if label else _FRAMING.match(line):
            lines[n] = f"> {line}"
    return "\n".join(lines)


def defuse_value(text: str) -> str:
    """Defuse text that will follow a label, so that its first line starts no line."""
    return defuse("." + text)[1:]


def find_json(text: str) -> list[dict[str, Any]]:
    """The outermost JSON objects in `text`, fenced or not."""
    found: list[dict[str, Any]] = []
    # Models write LaTeX in JSON with single backslashes, which are invalid or, as in \boxed, mean something else.
    text = _BAD_ESCAPE.sub(lambda match: match[0] if match[1] else r"\\", text)
    at = 0
    for _ in range(50):
        if (start := text.find("{", at)) < 0:
            break
        try:
            value, at = _DECODER.raw_decode(text, start)
            found.append(value)
        except (ValueError, RecursionError):
            at = start + 1
    return found


def _read_json(text: str) -> dict[str, str]:
    for value in find_json(text):
        fields = {}
        for key, item in value.items():
            label = key.lower().replace("_", " ").strip()
            if name := "answer" if label in ("answer", "finalanswer") else LABELS.get(label):
                fields[name] = _as_text(item)
        if fields:
            return fields
    return {}


def _as_text(item: Any) -> str:
    if item is None or isinstance(item, str):
        return well_formed(item or "").strip()
    if isinstance(item, list) and all(isinstance(part, str) for part in item):
        return well_formed("\n".join(item))
    return well_formed(json.dumps(item, ensure_ascii=False))


def _label(line: str) -> tuple[str, str] | None:
    match = _LABELLED.match(line)
    if not match:
        return None
    value, mark = match["value"], match["open"]
    if value is None and not (mark or "#" in (match["lead"] or "")):
        return None
    value = (value or "").strip()
    if mark and not match["close"]:
        value = value.removeprefix(mark) if value.startswith(mark) else value.removesuffix(mark)
    return LABELS[match["label"].lower().replace("_", " ")], value.strip()


def _read_lines(text: str, quoted: Collection[str], wanted: Collection[str], prose: bool) -> dict[str, str]:
    lines = text.replace("\r\n", "\n").split("\n")
    labels = {n: label for n, line in enumerate(lines) if (label := _label(line))}
    if not labels:
        return {}
    end = _fenced_end(lines, min(labels))
    starts: dict[str, int] = {}
    inside_code = False
    for n in range(min(labels), len(lines)):
        if n != end and _FENCE.match(labels[n][1] if n in labels and not inside_code else lines[n]):
            if n in labels and not inside_code:
                starts.setdefault(labels[n][0], n)
            inside_code = not inside_code and any(_FENCE.match(later) for later in lines[n + 1 : end])
        elif n in labels and not inside_code and lines[n].strip() not in quoted:
            # A field keeps its first label, and later ones stay text. A model that revises its answer means the last.
            name = labels[n][0]
            starts[name] = n if name == "answer" else starts.get(name, n)
    for n, (name, _) in labels.items():
        if name in wanted:
            starts.setdefault(name, n)
    if prose and "answer" in starts:
        starts = {name: n for name, n in starts.items() if n <= starts["answer"]}
    bounds = sorted([*starts.values(), end, len(lines)])
    return {
        name: "\n".join([labels[n][1], *lines[n + 1 : next(bound for bound in bounds if bound > n)]]).strip()
        for name, n in starts.items()
    }


def _fenced_end(lines: list[str], first_label: int) -> int:
    """Where the fence around the fields closes, if they are in one."""
    fences = [n for n, line in enumerate(lines) if _FENCE.match(line)]
    opened = sum(n < first_label for n in fences) % 2
    return fences[-1] if opened and fences[-1] > first_label else len(lines)
