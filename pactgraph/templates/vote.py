"""A majority vote on answers that may be spelled differently."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from fractions import Fraction

_NUMBER = re.compile(r"[-+]?(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?|[-+]?\.\d+")
_FRACTION = re.compile(r"(-?)(?:(\d+) ?/ ?([1-9]\d*)|\\[dt]?frac\{(\d+)\}\{([1-9]\d*))")
_DRESSING = re.compile(r"\\(?:boxed|text|mathrm)\b|[$*`]")
_OPTION = re.compile(r"(?:option |answer )?\(?([a-j])(?:\)|\.\s|:\s).*|(?:option|answer) ([a-j])")
# Signs, decimal points and the like tell answers apart (-5, 1.5, 1/2, C++), so only other punctuation goes.
_PUNCTUATION = re.compile(r"(?<!\d)[.,:/]|[.,:/](?!\d)|-(?!\d)|[!?;'\"“”‘’()\[\]{}。、！？]")


def normalise(answer: str) -> str:
    """An answer without case, punctuation, articles or markup, and with numbers and option letters in one spelling."""
    text = " ".join(_DRESSING.sub("", unicodedata.normalize("NFKC", answer).casefold()).replace("−", "-").split())
    if option := _OPTION.fullmatch(text):
        return option[1] or option[2]
    bare = text.rstrip(".").strip("{}() ") if len(text) < 1000 else ""
    if _NUMBER.fullmatch(bare):
        return str(Fraction(bare.replace(",", "")))
    if fraction := _FRACTION.fullmatch(bare):
        sign, top, bottom = (part for part in fraction.groups() if part is not None)
        return str(Fraction(f"{sign}{top}/{bottom}"))
    words = _PUNCTUATION.sub(" ", text).split()
    return " ".join([word for word in words if word not in ("a", "an", "the")] or words)


def vote(answers: Sequence[str]) -> str:
    """The most common answer, as its first voter wrote it. A tie goes to the earliest; empty answers do not count."""
    ballots = [(normalise(answer), answer) for answer in answers if answer.strip()]
    counts = Counter(key for key, _ in ballots)
    return max(ballots, key=lambda ballot: counts[ballot[0]], default=("", ""))[1]
