"""The shape that a protocol wants a reply in, in terms that a decoding engine can enforce."""

import re
from dataclasses import dataclass
from typing import Any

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
    """If given, the value is a single line of about this length at most."""
    optional: bool = False
    """Whether the value may be blank. The label is still written: free to stop before it, a small model does."""
    one_sentence: bool = False
    """With `max_chars`, whether a line must also end at its first full stop or question mark."""

    def pattern(self, *, last: bool) -> str:
        if self.choices:
            return _one_of(self.choices)
        opening = _one_of(self.openings) if self.openings else r"[^\n ]"
        if self.max_chars:
            length = f"{{0,{self.max_chars}}}"
            return rf"{opening}[^\n.?]{length}[.?]?" if self.one_sentence else rf"{opening}[^\n]{length}"
        if last:
            return rf"{opening}[^\n]*(\n[^\n]*)*"
        # A blank line must lead to the next label: the model cannot stop here, and would otherwise run on.
        return rf"{opening}[^\n]*(\n[^\n]+){{0,15}}\n?"

    def json_schema(self) -> dict[str, Any]:
        if self.choices:
            return {"type": "string", "enum": [*self.choices, *([""] if self.optional else [])]}
        return {"type": "string", **({"maxLength": self.max_chars} if self.max_chars else {})}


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
        for field in self.fields:
            value = f" {field.pattern(last=field is self.fields[-1])}"
            parts.append(f"{_literal(field.label)}:" + (f"({value})?" if field.optional else value))
        return r"\n".join(parts)

    def json_schema(self) -> dict[str, Any]:
        """The reply as a JSON object. Strict servers want every key, so an optional field is left empty."""
        return {
            "type": "object",
            "properties": {field.name: field.json_schema() for field in self.fields},
            "required": [field.name for field in self.fields],
            "additionalProperties": False,
        }


def _literal(text: str) -> str:
    # re.escape also escapes spaces and '&', which not every engine's regex dialect accepts.
    return _SPECIAL.sub(r"\\\1", text)


def _one_of(options: tuple[str, ...]) -> str:
    return "(" + "|".join(map(_literal, options)) + ")"
