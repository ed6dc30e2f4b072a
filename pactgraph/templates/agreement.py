"""Whether two answers say the same, as far as their words can show."""

import re

from pactgraph.reading.search import words
from pactgraph.templates.vote import normalise

_SHORT = 3
_TURNS_THE_MEANING = re.compile(
    r"(?i)n['’]t\b|\b(no|not|never|none|neither|nor|cannot|without|unless|except|or|but|if|only|than|false|wrong"
    r"|nicht|kein\w*|oder|ne|pas|ou|non|não|nunca|o|не|нет|или)\b|[不没無无非或]|ない|ません"
)
_NUMBER = re.compile(r"-?\d+(?:[.,]\d+)*")


def agree(first: str, second: str) -> bool | None:
    """None if only a reader could tell, as with prose in different words."""
    if normalise(first) == normalise(second):
        return True
    shorter, longer = sorted((words(first), words(second)), key=len)
    if len(longer) <= _SHORT:
        # "York" is not "New York", nor "Paris" "Paris, France" for sure.
        return None if shorter and set(shorter) <= set(longer) else False
    turned = [sorted(word.lower() for word in _TURNS_THE_MEANING.findall(each)) for each in (first, second)]
    numbers = [set(_NUMBER.findall(each)) for each in (first, second)]
    rest = iter(longer)
    in_order = len(shorter) > _SHORT and all(word in rest for word in shorter)
    return True if in_order and turned[0] == turned[1] and numbers[0] == numbers[1] else None
