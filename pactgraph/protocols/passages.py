"""Tell the line breaks that end something, as in lists, tables, logs and code, from those that only wrap prose."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from pactgraph.protocols.stops import ENDED, OPENERS, STOPS, words

MARKER = re.compile(r"(?:[-*•◦▪‣·–—]|\d{1,3}[.)]|\(?(?:[a-z]|[ivx]{2,4})\)|#{1,6})[ \t]+(?=\S)|[•・]")
"""What starts a list item or a heading."""
QUOTING = re.compile(r"(?:>[ \t]*+)++|(?:#|//)[ \t]+")
"""What starts each line of a block quotation or a comment."""

_PARAGRAPH = re.compile(r"\S[^\n]*+(?:\n[^\S\n]*+\S[^\n]*+)*+")
_LINE = re.compile(r"\S[^\n]*")
_CLOSING = re.compile(r"\w+\)")
_FENCE = re.compile(r"```[^`]*$|~~~\w*$")
_ROW = re.compile(r"\|.*\|$|[-=_*|:+ ]{3,}$")
_CELL_BREAK = re.compile(r"\t|[,;](?=[^\s\d])|(?<=\D)[,;](?=\d)|[,;](?=\d{1,2}\b|\d{4})| \| ")
_RECORD = re.compile(
    r"[*\"]{0,2}[\w.()/-]{1,30}(?: [\w()/-]{1,20}){0,2}[*\"]{0,2}(?::[*]{0,2}(?: |$)|：|=)"
    r"|\[?(?:\d{4}-\d\d-\d\d|\d\d:\d\d:\d\d|(?:DEBUG|INFO|WARN|WARNING|ERROR|FAILED|PASSED)\b)|\S{1,200}:\d+[: ]"
    r"|\S{1,60} [-+*/:|]?= |[\w.]{1,60}\(|(?:def|class|return|import|const|let|var|raise|assert) "
    r"|(?:if|elif|else|for|while|with|try|except)\b.*:$|.*(?:[{}]|\)[;:])$"
)
_INNER_STOP = re.compile(rf"[{STOPS}](?:(?<![.!?])|[\"'”’)]?(?!\S))")
_UNFINISHED = words(
    "a an the that which whether if of to by for from with as at in than and or but nor not never is are was were "
    "dass ob nicht der die das que qu'à ne pas che non dat niet att ikke что не"
)
_CONTINUING = words("and or but nor unless except if when while until though although because which whereas")
_DOUBT = re.compile(
    r"n['’]t\b|\b(?:no|not|cannot|never|nobody|none|nothing|neither|few|without|except|unless|if|only|avoid|myths?"
    r"|false\w*|untrue|wrong\w*|incorrect\w*|den(?:y|ies|ied)|fail(?:s|ed)?|claim(?:s|ed)?|alleg\w+|rumou?r\w*"
    r"|prohibit\w*|forbid\w*|ban(?:s|ned)?|exclu[ds]\w+|reject\w*|refut\w+|unsupported|disallowed|ineligible"
    r"|nicht|kein\w*|nie|verboten|untersagt|ausgeschlossen|falsch\w*|pas|jamais|interdit\w*|faux|nunca|prohibid\w+|fals[oa]s?|não|non|niet|ikke"
    r"|не|нет|нельзя|запрещ\w+|لا|ليس|नहीं)\b|[不没無无禁勿]|ない|ません|금지|않",
    re.IGNORECASE,
)
"""Words by which a line may deny or restrict what follows it."""
_POINTS_DOWN = re.compile(r"(?i)\b(?:the following(?: \w+){0,2}|as follows|below)[.*_ ]*\Z")
_MESSAGE = re.compile(r"Action: .*\nState: ")
"""How the result of an agent that is called as a tool starts. Its labels are no part of its sentences."""
_LABEL = re.compile(r"(?:Action|State|Result): ")
_NARROWEST = 40
"""In narrower text, the length of a line does not show whether it was wrapped."""


class _Line(NamedTuple):
    start: int
    """After its marker."""
    end: int
    text: str
    marker: str
    opens_paragraph: bool
    width: int
    """That of the longest line of its paragraph."""
    in_prose: bool
    in_list: bool


def passages(text: str) -> Iterator[tuple[int, int, bool]]:
    """The start and end of each stretch that no sentence crosses, and whether it is prose that may hold several."""
    first = last = head = None
    fenced, last_fence = False, max(text.rfind("```"), text.rfind("~~~"))
    for line in _lines(text):
        fence = bool(_FENCE.match(line.text)) and (fenced or line.end < last_fence)
        alone = fenced or fence or bool(_ROW.match(line.text))
        fenced ^= fence
        if first and last and head and (alone or _is_break(head, last, line)):
            yield first.start, last.end, not (first is last and _is_row(last))
            first = None
        if alone:
            yield line.start - len(line.marker), line.end, False
        elif not first or not last:
            first = head = line
        elif ENDED.search(last.text[-12:]):
            head = line
        last = line
    if first and last:
        yield first.start, last.end, not (first is last and _is_row(last))


def governs(lead_in: str, item: str) -> bool:
    """Whether `item` needs the line that opens its list, as "keep pets" needs "Tenants must not:"."""
    if _POINTS_DOWN.search(lead_in[-40:]) and _DOUBT.search(lead_in):
        return True
    if ENDED.search(lead_in[-12:]):
        return False
    opening = lead_in.rstrip("*_ ")
    *_, last = "", *opening[-20:].rstrip(":：").lower().split()
    if not opening.endswith((":", "：")):
        return last in _UNFINISHED
    return last in _UNFINISHED or bool(_DOUBT.search(opening)) or (item[0].islower() and " " in opening)


def _lines(text: str) -> Iterator[_Line]:
    labelled = bool(_MESSAGE.match(text))
    for paragraph in _PARAGRAPH.finditer(text):
        lines = [(line.start(), line[0].rstrip()) for line in _LINE.finditer(text, *paragraph.span())]
        markers, brackets = [], 0
        for _, line in lines:
            # In "(see page\n5) below", the number starts no list item.
            markers.append("" if brackets and _CLOSING.match(line) else _marker(line, labelled))
            brackets = max(0, brackets + line.count("(", len(markers[-1])) - line.count(")", len(markers[-1])))
        width, in_list = max(len(line) for _, line in lines), sum(map(bool, markers)) > 1
        in_prose = bool(_INNER_STOP.search(text, lines[0][0] + len(markers[0]), paragraph.end()))
        for (start, line), marker in zip(lines, markers, strict=True):
            size = len(marker)
            yield _Line(
                start + size, start + len(line), line[size:], marker, start == lines[0][0], width, in_prose, in_list
            )


def _marker(line: str, labelled: bool) -> str:
    found = MARKER.match(line) or QUOTING.match(line) or (labelled and _LABEL.match(line))
    # Before a number, > is more likely "greater than".
    if not found or found.end() == len(line) or (">" in found[0] and line[found.end()].isdigit()):
        return ""
    return found[0]


def _is_row(line: _Line) -> bool:
    return len(_CELL_BREAK.findall(line.text, 0, 200)) > 1 and not ENDED.search(line.text[-12:])


def _is_break(head: _Line, above: _Line, line: _Line) -> bool:
    """`head` is the first line since the last break, or since the last line that ended with a stop."""
    ended, capital, lower = bool(ENDED.search(above.text[-12:])), line.text[0].isupper(), line.text[0].islower()
    unfinished = above.text[-1] in ",，、-" or above.text[-12:].split()[-1] in _UNFINISHED
    if line.marker == above.marker and QUOTING.match(line.marker) and not line.opens_paragraph:
        return line.marker[0] == "#" and not (lower or unfinished)
    if line.marker == above.marker == "* " and lower and above.text[-12:].split()[-1] in _UNFINISHED:
        return line.opens_paragraph  # a wrapped line of a block comment
    if line.marker:
        return ended or line.opens_paragraph or line.in_list or above.text[-1] in ":："
    if line.opens_paragraph:
        # The end of a page leaves a blank line within a sentence.
        return ended or not (unfinished or (lower and head.text[0].isupper() and _is_wrapped_prose(above)))
    if above.marker.startswith("#") or line.text == ">" or above.text == ">":
        return True
    cells = len(_CELL_BREAK.findall(above.text))
    if cells > (line.in_prose and "\t" not in line.text) and cells == len(_CELL_BREAK.findall(line.text)):
        return True
    if ended or unfinished:
        return False
    if line.text[:12].split()[0] in _CONTINUING and not _RECORD.match(line.text):
        return False
    if _RECORD.match(above.text) and _RECORD.match(line.text):
        return True
    word = line.text[:30].split()[0]
    room = 0.8 * line.width - len(above.text) - len(word)
    if not line.in_prose:
        return not (head.text[0].isupper() and lower) and (capital or lower or room > 0 or not word[0].isalpha())
    # What is left is a title above prose, if the line was ended though the next word had room on it.
    if above is not head or not capital or "," in above.text or _DOUBT.search(above.text):
        return False
    return len(above.text) + len(word) < line.width if word in OPENERS else room > 0 and line.width >= _NARROWEST


def _is_wrapped_prose(line: _Line) -> bool:
    return not (line.marker or _RECORD.match(line.text) or line.text.istitle())
