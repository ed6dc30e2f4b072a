"""Cut an answer in any script into the units that F1 counts, without a dictionary of its language."""

import re
import unicodedata
from itertools import pairwise

_SYLLABIC = r"\u3005-\u3007\u3040-\u30ff\u3400-\u9fff\ua000-\ua48f\uac00-\ud7af\U00020000-\U0003ffff"
"""Chinese, Japanese and Yi, and Korean, whose endings are joined to their words. One character is one unit."""
_ALPHABETIC = r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u1950-\u19df\u1a20-\u1aaf\u1b00-\u1b7f\ua980-\ua9df"
"""Thai, Lao, Burmese, Khmer and their kin. Unrelated words share letters, so a unit is two neighbouring letters."""

SPACED_LETTER = rf"[^\W{_SYLLABIC}{_ALPHABETIC}]"
"""A pattern for a character that would be part of a word or number next to it."""

_UNIT = re.compile(rf"(?P<run>[{_ALPHABETIC}][{_ALPHABETIC}\s]*)|[{_SYLLABIC}]|[^\s{_SYLLABIC}{_ALPHABETIC}]+")
_OPTIONAL = re.compile(r"[\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u0640\u064b-\u0652\u0670]|(?<=i)\u0307")
"""Hebrew's and Arabic's vowel marks, Arabic's stretching, and the dot that lower-casing a Turkish İ leaves."""
_LIST_COMMA = re.compile(r"，(?!(?<=\d，)\d{3}(?!\d))")
_SIGNS = str.maketrans(
    {chr(code + 0xFEE0): chr(code) for code in range(0x21, 0x7F)}
    | {"−": "-", "\u066b": ".", "\u066c": ",", "。": ". ", "：": ": ", "；": "; "}
    | dict.fromkeys("\u061c\u200b\u200c\u200d\u200e\u200f\u202a\u202b\u202c\u2066\u2067\u2068\u2069", "")
)


def usual_signs(text: str) -> str:
    """With ASCII for full-width letters and other scripts' signs in numbers, and without invisible marks."""
    return _LIST_COMMA.sub(", ", text).translate(_SIGNS)


def words_of(text: str) -> list[str]:
    """Without punctuation and symbols. In a script that needs no spaces, those that it has make no difference."""
    units: list[str] = []
    for found in _UNIT.finditer("".join(map(_unpunctuated, _OPTIONAL.sub("", text)))):
        if found["run"]:
            letters = _with_their_marks(found[0])
            units += map("".join, pairwise(letters)) if len(letters) > 1 else letters
        else:
            units.append(found[0])
    return units


def _unpunctuated(char: str) -> str:
    """English joins what its punctuation parts (`U.S.`, `well-known`). Other scripts' own signs end a word."""
    if unicodedata.category(char)[0] not in "PS":
        return char
    ends_a_word = char == "\u05be" or "\u0600" <= char < "\u1d00" or "\u3000" <= char < "\u3100"
    return " " if ends_a_word else ""


def _with_their_marks(run: str) -> list[str]:
    run = "".join(run.split())
    starts = [n for n, char in enumerate(run) if not n or unicodedata.category(char)[0] != "M"]
    return [run[start:end] for start, end in pairwise([*starts, len(run)])]
