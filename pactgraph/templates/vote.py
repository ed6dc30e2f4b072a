"""A majority vote on answers that may be spelled differently."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from fractions import Fraction

from pactgraph.message import PactMessage

_NUMBER = re.compile(r"[-+]?(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?|[-+]?\.\d+")
_FRACTION = re.compile(r"(-?)(?:(\d+) ?/ ?([1-9]\d*)|\\[dt]?frac\{(\d+)\}\{([1-9]\d*))")
_POWER = re.compile(r"(?<=\d)(?=[⁰¹²³⁴-⁹⁻])")
_VULGAR = re.compile(r"(?<=\d)(?=[¼-¾⅐-⅞])")
_DRESSING = re.compile(r"\\(?:boxed|text|mathrm)\b|[$*`]")
_OPTION = re.compile(r"(?:option |answer )?\(?([a-j])(?:\)|\.\s|:\s).*|(?:option|answer) ([a-j])")
# Signs, decimal points and the like tell answers apart (-5, 1.5, 1/2, C#), so only other punctuation goes.
_TELLING = re.compile(r"(?<=\d)[.,:/](?=\d)|-(?=\d)|[#%&@_\\]")
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_OPTIONAL_SPACE = re.compile(rf"(?<=[{_UNSPACED}]) | (?=[{_UNSPACED}%])")
_SPELLINGS = str.maketrans(
    {"−": "-", "⁄": "/", "\u066b": ".", "\u066c": ",", "\u066a": "%", "\u0307": None, "\u0640": None}
)


def normalise(answer: str) -> str:
    """An answer without case, punctuation, articles or markup, and with numbers and option letters in one spelling."""
    # NFKC alone would make 10² into 102, and 1½ into 11/2.
    spelt_out = _VULGAR.sub(" ", _POWER.sub("^", answer))
    text = _DRESSING.sub("", unicodedata.normalize("NFKC", spelt_out).casefold()).translate(_SPELLINGS)
    text = " ".join("".join(map(_plain_character, text)).split())
    if option := _OPTION.fullmatch(text):
        return option[1] or option[2]
    bare = text.strip(" " + "".join(set(filter(_is_punctuation, text)) - set("-.%#\\"))).rstrip(".")
    bare = bare.strip("{}() ") if len(bare) < 1000 else ""
    if _NUMBER.fullmatch(bare):
        return str(Fraction(bare.replace(",", "")))
    if fraction := _FRACTION.fullmatch(bare):
        sign, top, bottom = (part for part in fraction.groups() if part is not None)
        return str(Fraction(f"{sign}{top}/{bottom}"))
    words = "".join(
        " " if _is_punctuation(c) and not _TELLING.match(text, n) else c for n, c in enumerate(text)
    ).split()
    # A closing "a" is a name, as in "vitamin A".
    words = [word for word in words[:-1] if word not in ("a", "an", "the")] + words[-1:]
    return _OPTIONAL_SPACE.sub("", " ".join(words))


def _plain_character(char: str) -> str:
    """Every script's digits as 0 to 9, and nothing for direction marks and other invisible characters."""
    return "" if unicodedata.category(char) == "Cf" else str(unicodedata.decimal(char, char))


def _is_punctuation(char: str) -> bool:
    return unicodedata.category(char).startswith("P")


def vote(answers: Sequence[str]) -> str:
    """The most common answer, as its first voter wrote it. A tie goes to the earliest; empty answers do not count."""
    ballots = [(normalise(answer), answer) for answer in answers if answer.strip()]
    counts = Counter(key for key, _ in ballots)
    return max(ballots, key=lambda ballot: counts[ballot[0]], default=("", ""))[1]


def count_votes(voters: Sequence[str], messages: Sequence[PactMessage]) -> str:
    """The vote on each voter's last answer."""
    latest = {message.sender: message.answer for message in messages if message.answer}
    return vote([latest[voter] for voter in voters if voter in latest])
