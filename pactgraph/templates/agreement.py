"""Whether two answers say the same, as far as their words can show."""

import re

from pactgraph.reading.search import words
from pactgraph.templates.vote import normalise

_SHORT = 3
_FRAME = re.compile(
    r"^(?:(?:in (?:short|sum|summary)|so|thus|therefore|overall|the answer is|i (?:think|believe|find))(?: that)?\W+)+"
    r"|\W{1,3}i (?:think|believe|find)\W*$"
)
"""What may stand around an answer. Any other word, even "by" for "to", may change its meaning."""
_CITED = re.compile(r"(?<=[\w.]) ?(?:\[\d+(?:, ?\d+)*\])+")
"""Each agent has its own numbers for the sentences. But brackets may also be part of the answer."""


def agree(first: str, second: str) -> bool | None:
    """None if only a reader could tell, as with prose in different words."""
    if normalise(first) == normalise(second):
        return True
    if normalise(_CITED.sub("", first)) == normalise(_CITED.sub("", second)):
        return None
    shorter, longer = sorted((words(first), words(second)), key=len)
    if len(longer) <= _SHORT:
        # "York" is not "New York", nor "Paris" "Paris, France" for sure.
        return None if shorter and set(shorter) <= set(longer) else False
    return normalise(_FRAME.sub("", first.lower())) == normalise(_FRAME.sub("", second.lower())) or None
