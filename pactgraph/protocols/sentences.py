"""Split a text into the smallest pieces that can be quoted: sentences, list items, rows, lines of code, JSON members.

A false split lets a fragment pass for evidence, and a missed one only makes a quotation longer. So in doubt there is
no split, which is the opposite of what segmenting libraries are tuned for.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from pactgraph.base.text import well_formed
from pactgraph.protocols.passages import MARKER, QUOTING, governs, passages
from pactgraph.protocols.stops import ENDED, UNSPACED, sentence_ends

_WORD = re.compile(r"[^\W_]")
_UNSPACED_WRAP = re.compile(rf"(?<=[{UNSPACED}])\n(?=[{UNSPACED}])|(?<=[^\W\d]-)\n(?=[^\W\d])")
_BROKEN_WORD = re.compile(r"(?<=[^\W\d])-[ \t\r]*+\n\s*+(?=[^\W\d])")
_CLAUSE = re.compile(r"^\d{1,2}(?:\.\d{1,2})++\.?[ \t]+(?=[A-Z])(?!(?:[MBT]r?illion|Thousand|Percent)|.[A-Z])", re.M)
_MARKUP = re.compile(
    r"(?<![\w*`])(?:([*_`])(?=\w)([^*_`\n]{1,200}+)(?<=\S)\1(?!\w)|\[([^][\n]{1,200}+)\]\([^\s()]++\))"
)
_ESCAPES = re.compile(r'(?:\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4}))++')
_STRING = r'"(?:[^"\\]++|\\.)*+"'
_SCALAR = r'[^\s"\[\]{},:]++'
_SHORT_LIST = rf'\[(?:[\s,]++|{_SCALAR}|"[^"\\]{{0,40}}+(?<![.!?。])")*+\]'
_JSON = re.compile(rf"(?:{_STRING}\s*+:\s*+)?+(?:(?P<string>{_STRING})|{_SCALAR}|{_SHORT_LIST}|[\[\]{{}}])")
_REPR_START = re.compile(r"[\[(]{0,2}(?:\{'[^'\n]{1,80}': |(?<=[\[(])[A-Z]\w{1,40}\(\w{1,40}=)(?=[^\n]*+\Z)")
"""LangChain gives a model Python's `repr` of a result that JSON cannot hold, such as a retriever's documents."""
_REPR_STRING = r"""'(?:[^'\\]++|\\.)*+(?:'|\\?\Z)|"(?:[^"\\]++|\\.)*+(?:"|\\?\Z)"""
_REPR = re.compile(
    rf"(?:(?:{_REPR_STRING}): |\w++=)?+"
    rf"""(?:(?P<string>{_REPR_STRING})|[^\s'"\[\](){{}},:]++(?:\([\d, ]*+\))?|[\[\](){{}}])"""
)
_REPR_ESCAPES = re.compile(r"""\\(?:['"\\nrt]|x[0-9a-f]{2}|u[0-9a-f]{4})""")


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
    under: int | None = None
    """The index of the line that opens its list, if it cannot be quoted without that line."""
    as_read: str = ""
    """Without its clause number, its inline markup and the hyphens that break its words, if it has any."""


def split(text: str) -> tuple[Sentence, ...]:
    """The sentences of `text` in order, in time that is linear in its length."""
    if _REPR_START.match(text) and text.endswith(("]", ")", "}")):
        return tuple(_members(text, _REPR, _unescaped_repr))
    return tuple(_members(text, _JSON, unescaped) if is_json(text) else _with_lead_ins(_sentences(text)))


def unescaped(text: str) -> str:
    """A part of a JSON text, with the characters that its escapes stand for."""
    return _ESCAPES.sub(lambda match: well_formed(json.loads(f'"{match[0]}"')), text)


def _unescaped_repr(text: str) -> str:
    return _REPR_ESCAPES.sub(lambda match: well_formed(match[0].encode().decode("unicode_escape")), text)


def _sentences(text: str) -> Iterator[Sentence]:
    at = line = 0
    has_clauses = len(_CLAUSE.findall(text)) > 1
    for first, last, is_prose in passages(text):
        for start, end in sentence_ends(text, first, last) if is_prose else [(first, last)]:
            before, written = text[at:start], text[start:end]
            line += before.count("\n")
            wraps = written.count("\n")
            as_read = _as_read(written, has_clauses) if is_prose else written
            as_read = "" if as_read == written else as_read
            if wraps and ENDED.search(written[-12:]):
                written = _unwrapped(written, text[text.rfind("\n", 0, start) + 1 : end])
            quotable = bool(_WORD.search(written)) and written[:3] != "```"
            yield Sentence(written, before, line, line + wraps, quotable, None, as_read)
            at, line = end, line + wraps


def _as_read(written: str, has_clauses: bool) -> str:
    if has_clauses and (number := _CLAUSE.match(written)):
        written = written[number.end() :]
    return _MARKUP.sub(r"\2\3", _BROKEN_WORD.sub("", written))


def _with_lead_ins(sentences: Iterable[Sentence]) -> Iterator[Sentence]:
    """Tie the items of each list to the line that opens it, where that line bears on what they say."""
    # For each list that is open, outermost first: its indent, and the line that its items need.
    lists: list[tuple[int, int | None]] = []
    above = None
    for n, sentence in enumerate(sentences):
        breaks, _, margin = sentence.before.rpartition("\n")
        marker = margin.lstrip()
        indent = len(margin) - len(marker)
        if above and "\n" in sentence.before:
            is_item = bool(MARKER.match(f"{marker}x")) and not marker.startswith("#")
            # A paragraph that is not indented ends a list, but a line that directly follows an item does not.
            while lists and (lists[-1][0] > indent if is_item else lists[-1][0] >= indent):
                if not (is_item or marker or "\n" in breaks):
                    break
                lists.pop()
            needed = above.quotable and governs(above.text, sentence.text)
            if is_item and (not lists or lists[-1][0] < indent):
                lists.append((indent, n - 1 if needed else lists[-1][1] if lists else None))
            elif (
                not is_item
                and not marker.startswith("#")
                and needed
                and sentence.quotable
                and ENDED.search(sentence.text[-12:])
            ):
                sentence = sentence._replace(under=n - 1)
        if lists and lists[-1][1] is not None and sentence.under is None:
            sentence = sentence._replace(under=lists[-1][1])
        yield (above := sentence)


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


def _members(text: str, pattern: re.Pattern[str], unescaped: Callable[[str], str]) -> Iterator[Sentence]:
    """A value is quoted with its key, unless it is prose, which is quoted by the sentence."""
    at = line = 0
    for member in pattern.finditer(text):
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
