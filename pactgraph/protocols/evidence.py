"""Hold State to the sender's evidence: check a quotation, and rank the sentences worth quoting."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import lru_cache
from textwrap import wrap

from pactgraph.base.text import plain
from pactgraph.document import Document

_LONGEST_SENTENCE = 500
_SHORTEST_QUOTATION = 8
_NEAR_QUOTATION = 0.8

_BLOCK_BREAK = re.compile(r"\n\s*\n|\n(?=\s*(?:[-*•#|]|\d+[.)])\s)")
_SENTENCE_END = re.compile(r"[.!?؟।][\"'”’)\]]*\s+(?=[^a-z])|[。！？]+[」』”]?")
_ABBREVIATION = re.compile(r"(?:\b[A-Z]|\b(?:Mrs?|Ms|Dr|Prof|St|Mt|Jr|Sr|No|Inc|Ltd|Co|Bros|vs|ca?|e\.g|i\.e)|^\d+)$")
# Scripts written without spaces are compared character by character.
_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]|[^\W\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]+")
_COMMON = frozenset(
    "a an and are as at be both by did do does for from had has have he her his how in is it its of on or she that "  # noqa: SIM905
    "the their this to was were what when where which who whom whose with".split()
)


@dataclass(frozen=True)
class Sentence:
    text: str
    source: str
    position: int
    words: frozenset[str]


def find(state: str, evidence: Sequence[Document]) -> tuple[str, str] | None:
    """(quotation, source) if `state` is in the evidence. A slight misquotation gives the true sentence."""
    if (source := _source_of(state, evidence)) is not None:
        return state, source
    quotations, sources = [], []
    for claim in _split(state):
        source = _source_of(claim, evidence)
        if source is None:
            nearest = _nearest(claim, evidence)
            if nearest is None:
                return None
            claim, source = nearest.text, nearest.source
        quotations.append(claim)
        sources.append(source)
    return (" ".join(quotations), ", ".join(filter(None, dict.fromkeys(sources)))) if quotations else None


def rank(evidence: Sequence[Document], question: str, heard: str) -> dict[str, float]:
    """Each sentence, best first, scored by the rare words it shares with the question and with what teammates said."""
    pool = [sentence for document in evidence for sentence in sentences(document)]
    frequency = Counter(word for sentence in pool for word in sentence.words)
    asked = _keywords(question)
    mentioned = asked | _keywords(heard)
    titles = {document.title: _keywords(document.title.partition(" (")[0]) for document in evidence}

    def score(sentence: Sentence) -> float:
        title = titles[sentence.source]
        overlap = sum(
            math.log(1 + len(pool) / max(1, frequency[word])) * (1 if word in asked else 1 / 3)
            for word in sorted((sentence.words | title) & mentioned)
        )
        # A document whose title is mentioned is about the very thing asked after, and its first sentence defines it.
        return overlap * (2 if title and title <= mentioned else 1) * (1.2 if sentence.position == 0 else 1)

    return dict(sorted(((sentence.text, score(sentence)) for sentence in pool), key=lambda pair: -pair[1]))


@lru_cache(maxsize=256)
def sentences(document: Document) -> tuple[Sentence, ...]:
    return tuple(Sentence(text, document.title, n, _keywords(text)) for n, text in enumerate(_split(document.text)))


@lru_cache(maxsize=256)
def _plain_text(document: Document) -> str:
    return plain(document.text)


def _source_of(claim: str, evidence: Sequence[Document]) -> str | None:
    needle = plain(claim).strip("\"'`>.… ")
    if not needle:
        return None
    # A fragment must end on word boundaries, or "opened in 19" would be found in "opened in 1932".
    whole_words = re.compile(rf"(?<![a-z0-9]){re.escape(needle)}(?![a-z0-9])")
    for document in evidence:
        text = _plain_text(document)
        if needle not in text:
            continue
        if len(needle) >= _SHORTEST_QUOTATION and whole_words.search(text):
            return document.title
        if any(plain(sentence.text).strip("\"'`>.… ") == needle for sentence in sentences(document)):
            return document.title
    return None


def _nearest(claim: str, evidence: Sequence[Document]) -> Sentence | None:
    words, keywords = _WORD.findall(plain(claim)), _keywords(claim)
    pool = [sentence for document in evidence for sentence in sentences(document)]
    # A claim with a word of substance that the sentence lacks says something else, however alike they look.
    candidates = [s for s in pool if keywords and keywords <= s.words | _keywords(s.source)]
    ratios = {s: SequenceMatcher(None, words, _WORD.findall(plain(s.text))).ratio() for s in candidates[:50]}
    best = max(ratios, key=lambda sentence: ratios[sentence], default=None)
    return best if best and ratios[best] >= _NEAR_QUOTATION else None


def _keywords(text: str) -> frozenset[str]:
    return frozenset(word[:6] if word.isalpha() else word for word in _WORD.findall(plain(text)) if word not in _COMMON)


def _split(text: str) -> Iterator[str]:
    for block in _BLOCK_BREAK.split(text):
        for passage in _unwrapped(block):
            start = 0
            for end in _SENTENCE_END.finditer(passage):
                if not _ABBREVIATION.search(passage[max(start, end.start() - 8) : end.start()]):
                    yield from _bounded(passage[start : end.end()])
                    start = end.end()
            yield from _bounded(passage[start:])


def _unwrapped(block: str) -> Iterator[str]:
    """Join hard-wrapped prose, and leave the short lines of lists, tables and logs apart."""
    passage: list[str] = []
    for line in (" ".join(line.split()) for line in block.splitlines()):
        if passage and len(passage[-1]) < 55 and not line[:1].islower():
            yield " ".join(passage)
            passage = []
        passage.append(line)
    yield " ".join(passage)


def _bounded(sentence: str) -> list[str]:
    sentence = sentence.strip()
    if len(sentence) > _LONGEST_SENTENCE:
        return wrap(sentence, _LONGEST_SENTENCE, break_on_hyphens=False)
    return [sentence] if _WORD.search(sentence) else []
