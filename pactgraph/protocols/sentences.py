"""Split a text into the smallest pieces that can be quoted: sentences, list items, rows, lines of code, JSON members.

A false split lets a fragment pass for evidence, and a missed one only makes a quotation longer. So in doubt there is
no split, which is the opposite of what segmenting libraries are tuned for.
"""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from pactgraph.base.text import well_formed
from pactgraph.protocols.passages import QUOTING, passages
from pactgraph.protocols.stops import ENDED, UNSPACED, sentence_ends

_WORD = re.compile(r"[^\W_]")
_UNSPACED_WRAP = re.compile(rf"(?<=[{UNSPACED}])\n(?=[{UNSPACED}])|(?<=[^\W\d]-)\n(?=[^\W\d])")
_ESCAPES = re.compile(r'(?:\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4}))++')
_STRING = r'"(?:[^"\\]++|\\.)*+"'
_SCALAR = r'[^\s"\[\]{},:]++'
_SHORT_LIST = rf'\[(?:[\s,]++|{_SCALAR}|"[^"\\]{{0,40}}+(?<![.!?。])")*+\]'
_JSON = re.compile(rf"(?:{_STRING}\s*+:\s*+)?+(?:(?P<string>{_STRING})|{_SCALAR}|{_SHORT_LIST}|[\[\]{{}}])")


class Sentence(NamedTuple):
    text: str
    """As in the source, but without its list marker and its hard wraps."""
    before: str
    """What separates it from the one before."""
    line: int
    """Where it starts, counted from 0."""
    last_line: int
    quotable: bool
    """False for what says nothing alone, such as a bracket or the rule under a table's head."""


def split(text: str) -> tuple[Sentence, ...]:
    """The sentences of `text` in order, in time that is linear in its length."""
    return tuple(_members(text) if is_json(text) else _sentences(text))


def unescaped(text: str) -> str:
    """A part of a JSON text, with the characters that its escapes stand for."""
    return _ESCAPES.sub(lambda match: well_formed(json.loads(f'"{match[0]}"')), text)


def _sentences(text: str) -> Iterator[Sentence]:
    at = line = 0
    for first, last, is_prose in passages(text):
        for start, end in sentence_ends(text, first, last) if is_prose else [(first, last)]:
            before, written = text[at:start], text[start:end]
            line += before.count("\n")
            wraps = written.count("\n")
            if wraps and ENDED.search(written[-12:]):
                written = _unwrapped(written, text[text.rfind("\n", 0, start) + 1 : end])
            yield Sentence(written, before, line, line + wraps, bool(_WORD.search(written)) and written[:3] != "```")
            at, line = end, line + wraps


def _unwrapped(sentence: str, whole_lines: str) -> str:
    first, *rest = sentence.split("\n")
    if QUOTING.match(whole_lines.lstrip()):
        rest = [QUOTING.sub("", line.lstrip(), count=1) if QUOTING.match(line.lstrip()) else line for line in rest]
    lines = "\n".join(filter(None, map(str.strip, [first, *rest])))
    return _UNSPACED_WRAP.sub("", lines).replace("\n", " ")


def is_json(text: str) -> bool:
    if not text.lstrip().startswith(("{", "[")):
        return False
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def _members(text: str) -> Iterator[Sentence]:
    """A value is quoted with its key, unless it is prose, which is quoted by the sentence."""
    at = line = 0
    for member in _JSON.finditer(text):
        before, written = text[at : member.start()], member[0]
        line += before.count("\n")
        last = line + written.count("\n")
        value = unescaped(member["string"][1:-1]) if member["string"] else ""
        prose = list(_sentences(value)) if "\n" in value or ENDED.search(value) or ". " in value else []
        if prose:
            if key := text[member.start() : member.start("string")].rstrip():
                yield Sentence(unescaped(key), before, line, line, False)
                before = " "
            prose[0] = prose[0]._replace(before=f'{before}"{prose[0].before}')
            yield from (sentence._replace(line=last, last_line=last) for sentence in prose)
        else:
            written = unescaped(written)
            yield Sentence(written, before, line, last, bool(_WORD.search(written)))
        at, line = member.end() - bool(prose), last
