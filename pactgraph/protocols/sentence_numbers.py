"""Read the numbers by which a model names sentences, in the ways that models write a list."""

import re
from typing import NamedTuple

_ONE = r"[\[(#【]?S?\d{1,6}[\])】]?"
_TO = r"(?: ?[-–—] ?| (?:to|through) )"
_SPAN = re.compile(rf"({_ONE})(?:{_TO}({_ONE}))?")
_LIST = re.compile(
    rf"[\[<]?(?:(?:sentences? )?{_ONE}(?:{_TO}{_ONE})?(?:[ ,;、，&]|and )*+)++[\]>]?\.?",
    re.IGNORECASE,
)
_EMPHASIS = re.compile(r"[*_`]")
_ASIDE = re.compile(r" \((?=[^()]{0,200}?[^\W\d])[^()]{1,200}\)")
_REMARK = re.compile(r"(?: [-–—] |: )(?=[^\W\d]|[\"“]).*?(?=(?:[,;]| and) \d{1,6}(?: [-–—] |: )|\Z)")
_BULLET = re.compile(r"[ \t]*(?:[-*•] |\d{1,2}[.)] (?=\[|(?i:sentence )))")
_MARKED = re.compile(r"(?<![\w\]])(?:\[\d{1,6}(?: ?[-–,] ?\d{1,6})*+\])++")
_NONE = re.compile(r"(?i)\W*+(?:none|nothing|n/?a)(?:\W*+\Z|[*_]*+(?:[.,;:]| [-–—(]))")


class Listed(NamedTuple):
    numbers: list[range]
    rest: str
    """Whatever else the State says."""


def is_list(line: str) -> bool:
    return bool(_LIST.fullmatch(line.strip()))


def listed(state: str) -> Listed | None:
    """The numbers of a State that starts with a list of them, or with "none". None if it starts with other words."""
    lines = state.split("\n")
    if none := _NONE.match(lines[0]):
        return Listed([], state.strip() if none.end() < len(lines[0]) else "\n".join(lines[1:]))
    if not re.search(r"\w", lines[0]) and not marked(state):
        return Listed([], "\n".join(lines[1:]))
    numbers: list[range] = []
    kept: list[str] = []
    has_remarks, has_bullets = False, bool(_BULLET.match(lines[0]))
    for n, line in enumerate(lines):
        bullet = _BULLET.match(line)
        plain = _EMPHASIS.sub("", line[bullet.end() if bullet else 0 :]).strip()
        bare = _REMARK.sub("", _ASIDE.sub("", plain))
        spans = _spans(bare)
        # A list is on one line, or has one number to a line. What follows in another form is the Result.
        goes_on = bool(bullet) == has_bullets and (bullet or len(numbers) + len(spans) == n + 1)
        if not is_list(bare) or (n and not goes_on):
            kept += lines[n:]
            break
        numbers += spans
        kept += [line] if bare != plain else []
        has_remarks |= bare != plain
    # Where numbers stand among words, square brackets are the surer sign.
    if not numbers or (has_remarks and not {*marked(state)} <= {*numbers}):
        return None
    return Listed(numbers, "\n".join(kept))


def marked(text: str) -> list[range]:
    """The numbers in square brackets, anywhere in a text."""
    return _spans(" ".join(_MARKED.findall(text)))


def _spans(text: str) -> list[range]:
    pairs = ([int(re.sub(r"\D", "", each)) for each in (first, last or first)] for first, last in _SPAN.findall(text))
    return [range(start, end + 1) for start, end in pairs]
