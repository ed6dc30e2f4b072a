"""Read a State as a series of known sentences, with nothing between them but punctuation and citations."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from pathlib import PurePosixPath
from typing import NamedTuple

from pactgraph.protocols.passages import MARKER
from pactgraph.protocols.stops import FOOTNOTE, FULL_STOPS, STOPS, UNSPACED

# Not NFKC, which makes 10⁶ into 106, and no case folding, which makes mW into MW.
_TYPOGRAPHY = {
    **{chr(code): chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)},
    **{ligature: unicodedata.normalize("NFKC", ligature) for ligature in "ﬀﬁﬂﬃﬄ…"},
    **dict.fromkeys("‘’‚‹›", "'"),
    **dict.fromkeys("“”„«»「」『』", '"'),
    **dict.fromkeys("‐‑‒–—―−", "-"),
    **dict.fromkeys("\xad\u200b\u2060\ufeff", ""),
    "【": "[",
    "】": "]",
}
_TYPOGRAPHIC = re.compile(f"[{''.join(_TYPOGRAPHY)}]")
_BOLD = re.compile(r"(?<![\w*)])\*\*(?=\w)([^*]{1,300}+)(?<=\S)\*\*(?!\w)")
_IDLE_SPACE = re.compile(r' (?:(?<=[^\W\d]- )(?=[^\W\d])|(?<=": )|(?<=[\[{] )|(?=[\]}]))')
_UNSPACED_SPACE = re.compile(rf" (?:(?<=[{UNSPACED}] )|(?=[{UNSPACED}]))")
_MARKER = re.compile(rf"{MARKER.pattern}|\d{{1,3}}[.)、](?=[{UNSPACED}])|(?:Action|State|Result): ")
_TAIL = re.compile(rf"""(?:(?<![{FULL_STOPS}])[{FULL_STOPS}]|(?<!\d))["' ]{{0,3}}{FOOTNOTE}{{0,3}}\Z""")
_TAIL_STARTS = frozenset(f"{FULL_STOPS}\"']")
_EDGE = re.compile(rf"""(?!\w)|(?<=[{STOPS}{UNSPACED}\[\]{{}}:])""")
_FILLER = re.compile(
    rf"""[ \n]|```\w*|[\[(] ?\.\.\. ?[\])]|\.\.\.|\.(?!\d)|[{FULL_STOPS[1:]};"'`]|[*_]{{1,2}}|>(?! ?\d)"""
    rf"""|(?<!\d),|,(?!\d)|-++(?![\d.$€£¥₹])|(?<=["'] )and(?= ["'])|{FOOTNOTE}"""
)
_ONLY_FILLER = re.compile(f"(?:{_FILLER.pattern})++")
_PLACE = (
    r"(?:pp?|pg|pages?|ll?|lines?|rows?|sec|sections?|§|¶|para|paragraphs?|ch|chapter|clause|article|sentences?|slide"
    r"|art|table|figure|fig|item|appendix|schedule|part|passage|doc|document|source|s|seite|zeile|ligne|pág|página"
    r"|стр|с)\.? ?[#=]?"
    r"(?:\d+|(?<=[ .])[ivx]+\b)(?:(?:[-.]|, ?)\d+)*+(?:\([a-z\d]{1,3}\))*+|第\d+[页頁行]|\d+ページ|(?<=\w):\d+(?:-\d+)?"
)
_FILE = r"https?://[^\s()\[\]]+|[\w./\\-]{1,200}\.(?:pdf|txt|md|docx?|html?|csv|xlsx?|pptx?|json|rst|py)\b"
_LEAD = (
    r"(?:sources?|quoting|ref|documents?|doc|file|tool|results?|quelle|fuente|источник)\b|来源|出典"
    r"|(?:see|cf|from|per|according to|quoted from|cited in|(?:as (?:stated|written|noted) )?in|the|my)\b"
    r"(?=[ .:\"'*_`]{1,4}[\w§¶/])"
)


class Piece(NamedTuple):
    key: str
    set_apart: bool
    """Whether anything but a space divides it from the piece before. If not, the two read as one statement."""
    optional: bool
    """Whether it may be the sender's own punctuation, such as a code fence, although a source has a line like it."""


def key(sentence: str) -> str:
    """A sentence without the differences that cannot change its meaning. Equal keys are the same quotation."""
    text = _normal(" ".join(sentence.split())).removeprefix("[...] ").lstrip("\"' ")
    if text[-1:] in _TAIL_STARTS and (tail := _TAIL.search(text, max(1, len(text) - 24))):
        text = text[: tail.start()]
    return text


def read(state: str, keys: Collection[str], names: Collection[str]) -> list[Piece] | None:
    """The sentences that make up all of `state`, or None. `names` are those by which it may cite a source."""
    lines = [" ".join(line.split()) for line in state.splitlines() if line.strip()]
    # A line break may divide list items, or only wrap a sentence.
    return _read(_normal("\n".join(lines)), keys, names) or _read(_normal(" ".join(lines)), keys, names)


def _read(text: str, keys: Collection[str], names: Collection[str]) -> list[Piece] | None:
    flat, lengths = text.replace("\n", " "), sorted({len(each) for each in keys if each}, reverse=True)
    citation = None
    pieces: list[Piece] = []
    at = last_end = 0
    while at < len(text):
        found = "" if flat[at] == " " else _longest(flat, at, keys, lengths)
        skipped = _FILLER.match(text, at) or (None if found else _marker(text, at))
        if skipped and len(skipped[0].strip()) > len(found):
            found = ""  # A source's line "[" must not take the start of "[1]".
        end = at + len(found)
        # A citation may start as a heading or a bracket of the source does.
        if text[end : end + 1] not in STOPS if found else not skipped or text[at] == "-":
            citation = citation or _citation(flat, names)
            if (cited := citation.match(text, at)) and text[end : cited.end()].strip("\"'*_`.)"):
                found, skipped = "", cited
        if found:
            set_apart = not pieces or bool(text[last_end:at].strip(" ,")) or text[last_end - 1] in STOPS
            pieces.append(Piece(found, set_apart, bool(_ONLY_FILLER.fullmatch(found))))
            at = last_end = end
        elif skipped:
            at = skipped.end()
        else:
            return None
    return pieces or None


def _normal(text: str) -> str:
    if not text.isascii():
        text = _UNSPACED_SPACE.sub("", unicodedata.normalize("NFC", text))
        text = _TYPOGRAPHIC.sub(lambda match: _TYPOGRAPHY[match[0]], text)
    return _IDLE_SPACE.sub("", _BOLD.sub(r"\1", text) if "**" in text else text)


def _longest(text: str, at: int, keys: Collection[str], lengths: Iterable[int]) -> str:
    # The capital of a first word is the sentence's. That of a symbol, such as Mg, is its own.
    word = text[at : at + 12].split()[0]
    recased = text[at].swapcase() if word[1:3].islower() and word.lower() not in ("mg", "mm", "mb") else ""
    for length in lengths:
        if at + length <= len(text) and _EDGE.match(text, at + length):
            for candidate in (text[at : at + length], recased and recased + text[at + 1 : at + length]):
                if len(candidate) == length and candidate in keys:
                    return candidate
    return ""


def _marker(text: str, at: int) -> re.Match[str] | None:
    return _MARKER.match(text, at) if at == 0 or text[at - 1] == "\n" or text[max(0, at - 2)] in STOPS else None


def _citation(state: str, names: Iterable[str]) -> re.Pattern[str]:
    """A citation holds only the names of sources, places, and the few words that introduce them."""
    paths = [PurePosixPath(_normal(" ".join(name.split())).replace("\\", "/")) for name in names]
    stems = [path.stem for path in paths if path.suffix[1:].isalnum()]
    forms = {form.lower() for form in (*map(str, paths), *(path.name for path in paths), *stems)} - {"", "."}
    said = state.lower()
    known = "".join(rf"{re.escape(form)}(?!\w)|" for form in sorted(forms, key=len, reverse=True) if form in said)
    part = rf"(?>{_FILE}|{known}{_PLACE}|{_LEAD})"
    parts = (
        rf"""["'*_`]{{0,2}}{part}(?:["'*_`,;:.()# -]{{0,5}}?(?:(?:in|of|on|at|and) )?{part}){{0,12}}["'*_`)]{{0,2}}"""
    )
    apart = rf"""(?:^|(?<=[\n{STOPS}"'])|(?<=[{STOPS}"',] ))"""
    return re.compile(
        rf"\({parts}\.?\):?|\[{parts}\](?:\([^\s()]{{1,300}}\))?:?|\[\d{{1,3}}(?:[,-] ?\d{{1,3}}){{1,9}}\]"
        r"|\[\d{1,3}(?::\d{1,3})?†[\w.-]{1,80}\]"
        rf"|(?:{apart}|-+ ?){parts}(?:(?: (?:says|states|reads|returned))?:|\.?(?=\n|\Z))"
        rf"|{apart}(?:(?=according to|per |as |in ){parts},|{parts}(?: says| states|,| -)(?=,? ?\"))",
        re.IGNORECASE,
    )
