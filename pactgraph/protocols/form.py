"""The shape that a protocol wants a reply in, in terms that a decoding engine can enforce."""

import re
from dataclasses import dataclass
from typing import Any

from pydantic_core import from_json

from pactgraph.protocols.labels import as_text, find_json, json_objects

ANSWER_HINT = "The answer for the user. Leave it empty unless you were asked for it and have it."

_SPECIAL = re.compile(r"([\\.+*?()|\[\]{}^$])")


@dataclass(frozen=True)
class Field:
    """One labelled part of a reply, in a `Form`.

    Example:
        >>> from pactgraph import Field
        >>> Field("verdict", "Verdict", choices=("pass", "fail")).json_schema()
        {'type': 'string', 'enum': ['pass', 'fail']}
    """

    name: str
    """The key in a JSON reply."""
    label: str
    """What precedes the colon in a reply of labelled lines."""
    choices: tuple[str, ...] = ()
    """If given, the only values allowed. Each is one line."""
    openings: tuple[str, ...] = ()
    """If given, the value starts with one of these. It keeps a small model from echoing the instructions."""
    max_chars: int | None = None
    """If given, the value is a single line of about this length at most. Reaching it sets `cut_off`."""
    optional: bool = False
    """Whether the value may be blank. Its label is still written, unless it follows a field without limits."""
    one_sentence: bool = False
    """With `max_chars`, whether a line must also end at its first full stop or question mark."""
    max_lines: int | None = None
    """If given, the value has this many lines at most, none of them blank. Reaching it sets `cut_off`."""
    quotes: bool = False
    """Whether `choices` are the user's text. A JSON schema leaves those out, as servers cache it and refuse some."""
    description: str = ""
    """What a JSON schema says of the field."""

    @property
    def is_free(self) -> bool:
        """Whether the value may be of any length."""
        return not (self.choices or self.max_chars or self.max_lines)

    def pattern(self, *, last: bool) -> str:
        """The value as a regular expression. Unless it is the `last`, a blank line may lead to the next label."""
        if self.choices:
            return _one_of(self.choices)
        opening = _one_of(self.openings) if self.openings else r"[^\n ]"
        if self.max_chars:
            length = f"{{0,{self.max_chars}}}"
            return rf"{opening}[^\n.?]{length}[.?]?" if self.one_sentence else rf"{opening}[^\n]{length}"
        if self.max_lines:
            return rf"{opening}[^\n]*(\n[^\n]+){{0,{self.max_lines - 1}}}" + ("" if last else r"\n?")
        return rf"{opening}[^\n]*(\n[^\n]*)*"

    def json_schema(self) -> dict[str, Any]:
        schema: dict[str, Any] = {"type": "string", **({"description": self.description} if self.description else {})}
        if self.choices and not self.quotes:
            return {**schema, "enum": [*self.choices, *([""] if self.optional else [])]}
        return {**schema, **({"maxLength": self.max_chars} if self.max_chars else {})}

    def is_full(self, value: str) -> bool:
        """Whether `value` stops just where an engine would have stopped it."""
        if self.choices and (value in self.choices or not self.quotes):
            return False
        if not self.max_chars:
            return value.strip().count("\n") + 1 == self.max_lines
        opening = next((len(each) for each in self.openings if value.startswith(each)), 1)
        return self.max_chars <= len(value) <= opening + self.max_chars + self.one_sentence


@dataclass(frozen=True)
class Form:
    """The fields of a reply, in the order in which they are written. A protocol's `form` returns one.

    Example:
        >>> from pactgraph import Field, Form
        >>> Form((Field("verdict", "Verdict", choices=("pass", "fail")),)).regex()
        'Verdict: (pass|fail)'
    """

    fields: tuple[Field, ...]

    def regex(self) -> str:
        """The reply as labelled lines. It holds no raw newline, which vLLM would refuse."""
        parts = []
        for n, field in enumerate(self.fields):
            pattern = field.pattern(last=field is self.fields[-1])
            value = f"( {pattern})?" if field.optional else f" {pattern}"
            line = r"\n" * bool(n) + f"{_literal(field.label)}:{value}"
            # Free text that has to lead to a label cannot end, so a model with nothing to add there would run on.
            parts.append(f"({line})?" if n and field.optional and self.fields[n - 1].is_free else line)
        return "".join(parts)

    def was_cut(self, text: str) -> bool:
        """Whether a field of this reply has reached its limit."""
        if text.startswith("{"):
            written = next(iter(find_json(text)), {})
            return any(
                field.is_full(value) for field in self.fields if isinstance(value := written.get(field.name), str)
            )
        values, rest = [], f"\n{text}"
        for field in reversed(self.fields):
            before, label, value = rest.rpartition(f"\n{field.label}:")
            if label:
                values.append((field, value.removeprefix(" ")))
                rest = before
        return any(field.is_full(value) for field, value in values)

    def as_lines(self, text: str, *, cut_off: bool = False) -> str:
        """A reply that is this form's JSON object, as the labelled lines that it stands for. Any other, as it is."""
        written = _whole_object(text, cut_off=cut_off)
        if not self.fields or self.fields[0].name not in written:
            return text
        values = {name: as_text(value) for name, value in written.items()}
        parts = [
            (field.label, values[field.name])
            for field in self.fields
            if values.get(field.name) or (field.name in values and not field.optional)
        ]
        parts += [(name, value) for name, value in values.items() if all(name != f.name for f in self.fields)]
        forged = re.compile(rf"\n(?=[ \t]*+({'|'.join(re.escape(f.label) for f in self.fields)}):)", re.IGNORECASE)
        return "\n".join(f"{label}: " + forged.sub("\n> ", value) for label, value in parts).strip()

    def json_schema(self) -> dict[str, Any]:
        """The reply as a JSON object. Strict servers want every key, so an optional field is left empty."""
        return {
            "type": "object",
            "properties": {field.name: field.json_schema() for field in self.fields},
            "required": [field.name for field in self.fields],
            "additionalProperties": False,
        }


def _whole_object(text: str, *, cut_off: bool) -> dict[str, Any]:
    """The JSON object that is all of `text`, or as much of one as the token cap left."""
    start, end, value = next(json_objects(text), (-1, 0, {}))
    if start == 0:
        return value if end == len(text) else {}
    try:
        partial = from_json(text, allow_partial="trailing-strings") if cut_off else None
    except ValueError:
        return {}
    return partial if isinstance(partial, dict) else {}


def _literal(text: str) -> str:
    # re.escape also escapes spaces and '&', which not every engine's regex dialect accepts.
    return _SPECIAL.sub(r"\\\1", text)


def _one_of(options: tuple[str, ...]) -> str:
    return "(" + "|".join(map(_literal, options)) + ")"
