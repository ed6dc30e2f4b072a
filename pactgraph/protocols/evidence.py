"""Hold State to the sender's evidence: check a quotation, cite it, and rank the sentences worth quoting."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from pactgraph.base.text import cached_by_size, plain
from pactgraph.document import Document
from pactgraph.message import Citation
from pactgraph.protocols import quotation
from pactgraph.protocols.sentences import Sentence, is_json, split, unescaped

GAP = " […] "
"""Stands between sentences that are not neighbours in one source."""

_CACHED_CHARS = 1_000_000
_OCCURRENCES = 50
"""How many copies of a repeated sentence are tried, to find the one whose neighbours were quoted with it."""
# Scripts written without spaces are compared character by character.
_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]|[^\W\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]+")
_COMMON = frozenset(
    "a an and are as at be both by did do does for from had has have he her his how in is it its of on or she that "  # noqa: SIM905
    "the their this to was were what when where which who whom whose with".split()
)

Position = tuple[int, int]
"""The index of a document in the evidence, and that of a sentence in `sentences(document.text)`."""


class Quoted(NamedTuple):
    """The fields of a message whose State is grounded."""

    state: str
    source: str
    citations: tuple[Citation, ...]


sentences = cached_by_size(_CACHED_CHARS)(split)


def find(state: str, evidence: Sequence[Document]) -> Quoted | None:
    """`state` in its sources' own words and order, if it is whole sentences of them and claims nothing else."""
    keys = [_keys(document.text) for document in evidence]
    found: dict[str, list[Position]] = {}
    for d, each in enumerate(keys):
        for n, key in enumerate(each):
            if len(positions := found.setdefault(key, [])) < _OCCURRENCES:
                positions.append((d, n))
    names = {name for document in evidence for name in (document.title, document.place)}
    pieces = quotation.read(state, found, names)
    if pieces is None and "\\" in state and any(is_json(document.text) for document in evidence):
        pieces = quotation.read(unescaped(state), found, names)
    if pieces is None:
        return None
    # Where several sources have the sentence, it is credited to one that the sender names.
    named = {d for d, document in enumerate(evidence) if document.title and document.title in state}
    named = {d for d in named if evidence[d].place in state} or named
    chosen = _locate([piece.key for piece in pieces], keys, found, named)
    kept = []
    for at, (piece, (d, n)) in enumerate(zip(pieces, chosen, strict=True)):
        follows, precedes = at > 0 and chosen[at - 1] == (d, n - 1), chosen[at + 1 : at + 2] == [(d, n + 1)]
        if piece.optional and not (follows or precedes):
            continue
        if not (piece.set_apart or follows or piece.optional or pieces[at - 1].optional):
            return None
        kept.append((d, n))
    return quote(evidence, kept or chosen)


def quote(evidence: Sequence[Document], positions: Iterable[Position]) -> Quoted | None:
    """The State that quotes these sentences. None if one does not exist, or says nothing without its neighbours."""
    chosen = dict.fromkeys(positions)
    texts = {d: sentences(evidence[d].text) for d in {d for d, _ in chosen} if 0 <= d < len(evidence)}
    if not chosen or not all(0 <= n < len(texts.get(d, ())) for d, n in chosen):
        return None
    # Sources keep the sender's order, and their sentences their own: "He" must not come to follow another name.
    order = {title: n for n, title in enumerate(dict.fromkeys(evidence[d].title for d, _ in chosen))}
    runs: list[tuple[int, int, list[Sentence]]] = []
    for d, n in sorted(chosen, key=lambda position: (order[evidence[position[0]].title], position)):
        if (d, n - 1) not in chosen:
            runs.append((d, n, []))
        runs[-1][2].append(texts[d][n])
    if not all(any(sentence.quotable for sentence in run) for _, _, run in runs):
        return None
    cited = [evidence[d] for d, _, _ in runs]
    separator = "; " if any(document.place for document in cited) else ", "
    return Quoted(
        GAP.join(_joined(run, texts[d][n + len(run) : n + len(run) + 1]) for d, n, run in runs),
        separator.join(filter(None, dict.fromkeys(document.label for document in cited))),
        tuple(_cite(evidence[d], sentence) for d, _, run in runs for sentence in run if sentence.quotable),
    )


def rank(evidence: Sequence[Document], question: str, heard: str) -> dict[str, float]:
    """Each sentence, best first, scored by the rare words it shares with the question and with what teammates said."""
    asked = _keywords(question)
    mentioned = asked | _keywords(heard)
    titles = {document.title: _keywords(document.title.partition(" (")[0]) for document in evidence}
    pool = [
        (text, titles[document.title], n == 0, tuple(mentioned.intersection(words.split())))
        for document in evidence
        for n, (text, words) in enumerate(_indexed(document.text))
    ]
    frequency = Counter(word for *_, shared in pool for word in shared)

    def score(title: frozenset[str], first: bool, shared: tuple[str, ...]) -> float:
        overlap = sum(
            math.log(1 + len(pool) / max(1, frequency[word])) * (1 if word in asked else 1 / 3)
            for word in sorted((title & mentioned).union(shared))
        )
        # A document whose title is mentioned is about the very thing asked after, and its first sentence defines it.
        return overlap * (2 if title and title <= mentioned else 1) * (1.2 if first else 1)

    scores = ((text, score(title, first, shared)) for text, title, first, shared in pool)
    return dict(sorted(scores, key=lambda pair: -pair[1]))


def _locate(
    quoted: Sequence[str], keys: Sequence[Sequence[str]], found: Mapping[str, Sequence[Position]], named: set[int]
) -> list[Position]:
    """Where each quoted sentence stands. The rarest are placed first, and take their neighbours with them."""
    placed: dict[int, Position] = {}

    def run(at: int, d: int, n: int) -> dict[int, Position]:
        together = {at: (d, n)}
        for step in (-1, 1):
            i, m = at + step, n + step
            while 0 <= i < len(quoted) and i not in placed and 0 <= m < len(keys[d]) and keys[d][m] == quoted[i]:
                together[i] = d, m
                i, m = i + step, m + step
        return together

    for at in sorted(range(len(quoted)), key=lambda at: len(found[quoted[at]])):
        if at not in placed:
            options = sorted(found[quoted[at]], key=lambda position: position[0] not in named)
            longest = max((run(at, d, n) for d, n in options), key=len)
            placed.update(longest)
    return [placed[at] for at in range(len(quoted))]


def _joined(run: Sequence[Sentence], following: Sequence[Sentence]) -> str:
    text = run[0].text + "".join(sentence.before + sentence.text for sentence in run[1:])
    # The quotation marks of a JSON string lie between its sentences and their neighbours.
    marks = sum(sentence.before.count('"') for sentence in run[1:])
    if marks % 2:
        return f'{text}"' if following and following[0].before.startswith('"') else f'"{text}'
    return text


def _cite(document: Document, sentence: Sentence) -> Citation:
    lines = ""
    if document.first_line is not None and not document.place:
        first, last = document.first_line + sentence.line, document.first_line + sentence.last_line
        lines = f"line {first}" if first == last else f"lines {first}-{last}"
    return Citation(sentence=sentence.text, document=document.title, place=document.place or lines)


@cached_by_size(_CACHED_CHARS)
def _keys(text: str) -> tuple[str, ...]:
    return tuple(quotation.key(sentence.text) for sentence in sentences(text))


@cached_by_size(_CACHED_CHARS)
def _indexed(text: str) -> tuple[tuple[str, str], ...]:
    """Each sentence on one line, with its keywords in one string: as sets they take twenty times the text's size."""
    quotable = (sentence.text for sentence in sentences(text) if sentence.quotable)
    return tuple((" ".join(each.split()), " ".join(_keywords(each))) for each in quotable)


def _keywords(text: str) -> frozenset[str]:
    return frozenset(word[:6] if word.isalpha() else word for word in _WORD.findall(plain(text)) if word not in _COMMON)
