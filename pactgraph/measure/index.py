"""Find passages of earlier texts in a new one, in time proportional to its length."""

import re
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")

# Chinese, Japanese and Korean are matched by character, as spaces do not divide their words.
_WORD = re.compile(r"[^\W_\u2e80-\ud7ff]+|[\u3040-\ud7ff]")
_ESCAPE = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|[nrt])")

_ANCHOR = 6
_PASSAGE = 2 * _ANCHOR - 1
"""A passage of this many words always holds an anchor. Shorter ones count only if they are a whole text."""
_DISTINCTIVE = 12
"""A text of fewer characters, such as "yes" or a node's name, turns up in other texts by chance."""
_CANDIDATES = 8
"""How many texts one anchor remembers. It keeps a history that repeats itself from making the search quadratic."""


class Found(NamedTuple, Generic[T]):
    owner: T
    start: int
    end: int


@dataclass(frozen=True, eq=False)
class _IndexedText(Generic[T]):
    owner: T
    words: list[str]


def unescaped(text: str) -> str:
    """`text` with JSON's and Python's escapes undone, so that it matches however it was serialised."""
    return _ESCAPE.sub(lambda match: chr(int(match[1], 16)) if match[1] else " ", text) if "\\" in text else text


def has_words(text: str) -> bool:
    return _WORD.search(text) is not None


class TextIndex(Generic[T]):
    """Texts by their words, so that case, spacing and punctuation do not matter. Give it `unescaped` text."""

    def __init__(self) -> None:
        self._waiting: list[tuple[T, str]] = []
        self._anchors: dict[tuple[str, ...], list[tuple[_IndexedText[T], int]]] = {}
        self._short: dict[str, dict[int, dict[tuple[str, ...], T]]] = {}

    def add(self, owner: T, text: str) -> None:
        self._waiting.append((owner, text))

    def find(self, text: str, *, short: bool = True) -> list[Found[T]]:
        """The known passages in order, none overlapping. `short` includes texts of a few words."""
        waiting, self._waiting = self._waiting, []
        for owner, earlier in waiting:
            self._enter(owner, earlier)
        matches = list(_WORD.finditer(text))
        words = [match[0].lower() for match in matches]
        found: list[Found[T]] = []
        at = 0
        while at < len(words):
            best = self._passage(words, at) or (self._phrase(words, at) if short else None)
            if best is None:
                at += 1
                continue
            # A quotation can be met before the original that surrounds it, which then takes its place.
            while found and found[-1].start >= best.start:
                found.pop()
            found.append(best._replace(start=max(best.start, found[-1].end)) if found else best)
            at = best.end
        return [Found(owner, matches[start].start(), matches[end - 1].end()) for owner, start, end in found]

    def _enter(self, owner: T, text: str) -> None:
        words = [word.lower() for word in _WORD.findall(text)]
        if len(words) >= _ANCHOR:
            entry = _IndexedText(owner, words)
            for at in range(0, len(words) - _ANCHOR + 1, _ANCHOR):
                places = self._anchors.setdefault(tuple(words[at : at + _ANCHOR]), [])
                if not places or places[-1][0] is not entry:
                    places.append((entry, at))
                    # The first is kept: it is the original, if the others are quotations.
                    del places[1 : -_CANDIDATES + 1]
        elif words and len(text.strip()) >= _DISTINCTIVE:
            self._short.setdefault(words[0], {}).setdefault(len(words), {})[tuple(words)] = owner

    def _passage(self, words: list[str], at: int) -> Found[T] | None:
        best, best_rank = None, (0, False)
        for text, place in self._anchors.get(tuple(words[at : at + _ANCHOR]), ()):
            theirs, before, after = text.words, 0, _ANCHOR
            while before < min(at, place) and words[at - before - 1] == theirs[place - before - 1]:
                before += 1
            limit = min(len(words) - at, len(theirs) - place)
            while after < limit and words[at + after] == theirs[place + after]:
                after += 1
            rank = before + after, before + after == len(theirs)
            if (rank[1] or rank[0] >= _PASSAGE) and rank >= best_rank:
                best, best_rank = Found(text.owner, at - before, at + after), rank
        return best

    def _phrase(self, words: list[str], at: int) -> Found[T] | None:
        by_length = self._short.get(words[at], {})
        for length in sorted(by_length, reverse=True):
            if (phrase := tuple(words[at : at + length])) in by_length[length]:
                return Found(by_length[length][phrase], at, at + length)
        return None
