"""Documents as passages, and the choice of those that bear on a question."""

import hashlib
import re
import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from weakref import WeakValueDictionary

from pactgraph.base.text import estimate_tokens
from pactgraph.document import Document
from pactgraph.message import USER, PactMessage
from pactgraph.protocols.search_line import without_search
from pactgraph.reading.passages import USUAL_BUDGET, Passage, cut, joined, usual_budget
from pactgraph.reading.search import SearchIndex, words

CANDIDATES = 100
"""The fewest matches that a ranking looks at."""

_HEARD = 0.3
"""The weight of a word that a teammate brought up, where a word of the question has 1."""
_ASIDE = 0.5
"""The weight of what surrounds a question, such as a request for the answer's form."""
_FOLLOW = 0.02
"""That of a word in a chosen passage: enough to find the documents whose titles it names, and to break ties."""
_CLOSE = 0.3
"""A match is distant if it scores under this share of the best."""
_FOLLOWED = 3
"""How many of the best passages are followed to those that they lead to."""
_SENTENCE_END = re.compile(r"(?<=[?？؟])|\n\n")
_QUALIFIER = re.compile(r" \([^()]*\)$|\.\w{1,5}$|^.*/")


@dataclass(frozen=True)
class Query:
    question: str
    heard: str = ""
    """What teammates have said, and the thread's earlier questions."""
    wanted: str = ""
    """What a model said that it still needs."""
    cited: frozenset[str] = frozenset()
    """The titles of the documents that teammates quoted."""

    @classmethod
    def of(cls, question: str, messages: Sequence[PactMessage]) -> "Query":
        """For one who reads these messages, oldest first."""
        said = [f"{each.action}\n{each.state}\n{each.text}" for each in reversed(messages) if each.text != question]
        last = messages[-1] if messages and messages[-1].sender != USER else PactMessage()
        cited = frozenset(citation.document for each in messages for citation in each.citations)
        return cls(question, "\n".join(said), without_search(f"{last.action}\n{last.text}")[1] or "", cited)

    @property
    def text(self) -> str:
        """For a retriever or a reader."""
        return f"{self.question}\n{self.wanted}".strip()

    @property
    def asked(self) -> str:
        """The question without what surrounds it."""
        asked = [part for part in _SENTENCE_END.split(self.question) if part.endswith(tuple("?？؟"))]
        return " ".join(asked) or self.question

    @cached_property
    def weights(self) -> dict[str, float]:
        weighted = [(self.heard, _HEARD), (self.question, _ASIDE), (self.asked, 1), (self.wanted, 1)]
        return {word: weight for text, weight in weighted for word in words(text)}


class Library:
    """The passages of some documents. Each is known by its position, which follows the documents' order."""

    def __init__(self, documents: Sequence[Document]) -> None:
        self.passages: list[Passage] = []
        self.keys: list[str] = []
        """What names each passage in a stored turn, whoever holds it."""
        for document in dict.fromkeys(documents):
            digest = hashlib.blake2b(f"{document.label}\n{document.text}".encode(errors="replace"), digest_size=6)
            for passage in cut(document):
                self.passages.append(passage)
                self.keys.append(f"{digest.hexdigest()}:{passage.start}")
        self.sizes = [estimate_tokens(each.text) + estimate_tokens(each.document.label) for each in self.passages]
        """In tokens, with the title that each is shown under."""
        self.tokens = sum(self.sizes)
        self._titles: dict[str, frozenset[str]] = {}
        self._index = SearchIndex(map(self.searched, range(len(self.passages))))

    def searched(self, n: int) -> str:
        """The text that a passage is found by."""
        passage = self.passages[n]
        return f"{passage.document.label}\n{passage.lead}\n{passage.text}"

    def positions(self, keys: Collection[str]) -> set[int]:
        return {n for n, key in enumerate(self.keys) if key in keys} if keys else set()

    def extent(self, chosen: Iterable[int]) -> dict[str, int]:
        """The characters of each passage, by its key."""
        return {self.keys[n]: self.passages[n].size for n in chosen}

    def usual_budget(self) -> int:
        return usual_budget(self.tokens) if self.passages else USUAL_BUDGET[1]

    def documents(self, chosen: Iterable[int]) -> tuple[Document, ...]:
        return joined(self.passages[n] for n in sorted(chosen))

    def best(self, query: Query, tokens: int, skip: Collection[int] = ()) -> list[int]:
        """The best matches that fit in `tokens`, best first, and at least one. Distant matches are left out."""
        ranked = self.ranked(query, skip, CANDIDATES + tokens // 20)
        floor = _CLOSE * max(ranked.values(), default=0)
        return self.fitting([n for n, score in ranked.items() if score >= floor], tokens)

    def next_best(self, query: Query, tokens: int, skip: Collection[int]) -> list[int]:
        """As much as fits in `tokens`: the matches first, and then the passages that match nothing, in order."""
        ranked = self.ranked(query, skip, CANDIDATES + tokens // 20)
        rest = (n for n in range(len(self.passages)) if n not in skip and n not in ranked)
        return self.fitting((n for group in (ranked, rest) for n in group), tokens)

    def fitting(self, candidates: Iterable[int], tokens: int) -> list[int]:
        chosen: list[int] = []
        for n in candidates:
            if (tokens := tokens - self.sizes[n]) < 0 and chosen:
                break
            chosen.append(n)
        return chosen

    def ranked(
        self, query: Query, skip: Collection[int] = (), limit: int = CANDIDATES, follow: int = _FOLLOWED
    ) -> dict[int, float]:
        """The passages that match, best first, with their scores.

        A fact may be a step away from the question. So after each of the first `follow` passages, the rest are also
        ranked by what that passage says.
        """
        weights, limit = dict(query.weights), limit + len(skip)
        scores = self._index.scores(weights, limit)
        top = max(scores.values(), default=0)
        chosen: dict[int, float] = {}

        def with_titles() -> Iterator[tuple[int, float]]:
            for n, score in scores.items():
                if n not in skip and n not in chosen:
                    title = self.title(n)
                    # A title counts nearly in full only if nearly all of it is named.
                    named = len(title & weights.keys()) / len(title) if title else 0
                    yield n, score + top * named**3

        while len(chosen) < follow and (pick := max(with_titles(), key=lambda pair: pair[1], default=None)):
            chosen[pick[0]] = pick[1]
            weights = {**dict.fromkeys(words(self.passages[pick[0]].text), _FOLLOW), **weights}
            scores = self._index.scores(weights, limit)
        return {**chosen, **dict(sorted(with_titles(), key=lambda pair: -pair[1]))}

    def named_in(self, question: str) -> list[int]:
        """The passages of the documents whose titles the question names."""
        asked = set(words(question))
        return [n for n in range(len(self.passages)) if (title := self.title(n)) and title <= asked]

    def title(self, n: int) -> frozenset[str]:
        title = self.passages[n].document.title
        if title not in self._titles:
            self._titles[title] = title_words(title)
        return self._titles[title]


def title_words(title: str) -> frozenset[str]:
    """Without a folder, a file's suffix or a remark in brackets."""
    return frozenset(words(_QUALIFIER.sub("", title)))


_LIBRARIES: WeakValueDictionary[tuple[Document, ...], Library] = WeakValueDictionary()
_LOCK = threading.Lock()


def library_of(documents: tuple[Document, ...]) -> Library:
    """Agents that hold the same documents share one library, for as long as any of them keeps it."""
    if (library := _LIBRARIES.get(documents)) is None:
        with _LOCK:
            library = _LIBRARIES[documents] = _LIBRARIES.get(documents) or Library(documents)
    return library
