"""Hold State to the sender's evidence: check a quotation, cite it, and rank the sentences worth quoting."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from pactgraph.base.text import cached_by_size, plain
from pactgraph.document import Document
from pactgraph.message import Citation, PactMessage
from pactgraph.protocols import quotation
from pactgraph.protocols.passages import governs
from pactgraph.protocols.sentences import Sentence, is_json, split, unescaped

GAP = " […] "
"""Stands between sentences that are not neighbours in one source."""

_CACHED_CHARS = 1_000_000
_OCCURRENCES = 50
"""How many copies of a repeated sentence are tried, to find the one whose neighbours were quoted with it."""
_LEAD_IN_CHARS = 500
"""Items under longer lead-ins are not ranked: each repeats them, which would take quadratic time."""
# Scripts written without spaces are compared character by character.
_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]|[^\W\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]+")
_COMMON = frozenset(
    "a an and are as at be both by did do does for from had has have he her his how in is it its of on or she that "  # noqa: SIM905
    "the their this to was were what when where which who whom whose with".split()
)

Position = tuple[int, int]
"""The index of a document in the evidence, and that of a sentence in `sentences(document.text)`."""
Keys = Sequence[tuple[str, ...]]
"""For each sentence of a source, the keys of the wordings in which it may be quoted."""


class Quoted(NamedTuple):
    """The fields of a message whose State is grounded."""

    state: str
    source: str
    citations: tuple[Citation, ...]


class _Source(NamedTuple):
    """A document, or the grounded State of a message, whose sentences have their citations already."""

    document: Document
    sentences: Sequence[Sentence]
    citations: Sequence[Citation] = ()


sentences = cached_by_size(_CACHED_CHARS)(split)


def find(state: str, evidence: Sequence[Document], heard: Sequence[PactMessage] = ()) -> Quoted | None:
    """`state` in its sources' own words and order, if it is whole sentences of them and claims nothing else.

    Of the messages in `heard`, only the cited sentences count: a claim does not become evidence by being repeated.
    """
    relayed = [_relayed(message) for message in heard if message.grounded and message.citations]
    if not (state and (evidence or relayed)):
        return None
    keyed = [_keyed(document.text) for document in evidence]
    sources = [*(_Source(document, own) for document, (own, _) in zip(evidence, keyed, strict=True)), *relayed]
    keys = [*(own for _, own in keyed), *(_keys(each.sentences) for each in relayed)]
    found: dict[str, list[Position]] = {}
    for d, each in enumerate(keys):
        for n, wordings in enumerate(each):
            for key in wordings:
                if len(positions := found.setdefault(key, [])) < _OCCURRENCES:
                    positions.append((d, n))
    names = {name for document in evidence for name in (document.title, document.place)}
    names |= {name for message in heard for each in message.citations for name in (message.sender, each.document)}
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
        follows = at > 0 and chosen[at - 1] in ((d, n - 1), (d, sources[d].sentences[n].under))
        if piece.optional and not (follows or chosen[at + 1 : at + 2] == [(d, n + 1)]):
            continue
        if not (piece.set_apart or follows or piece.optional or pieces[at - 1].optional):
            return None
        kept.append((d, n))
    return _quoted(dict(enumerate(sources)), kept or chosen)


def quote(evidence: Sequence[Document], positions: Iterable[Position]) -> Quoted | None:
    """The State that quotes these sentences, with the lines that open their lists where they need them.

    None if a sentence does not exist, or says nothing without its neighbours.
    """
    positions = list(positions)
    used = {d for d, _ in positions if 0 <= d < len(evidence)}
    sources = {d: _Source(evidence[d], sentences(evidence[d].text)) for d in used}
    if not all(d in sources and 0 <= n < len(sources[d].sentences) for d, n in positions):
        return None
    chosen = dict.fromkeys((d, m) for d, n in positions for m in _with_lead_ins(sources[d].sentences, n))
    continued = {(d, sources[d].sentences[n].under) for d, n in chosen}
    # The line that opens a list, named without any of its items, stands for all of them.
    for d, source in sources.items():
        for n, sentence in enumerate(source.sentences):
            if (d, sentence.under) in chosen and (d, sentence.under) not in continued:
                chosen[d, n] = None
    return _quoted(sources, chosen)


def shortened(message: PactMessage, most_chars: int) -> Quoted | None:
    """As many of the first sentences of a grounded State as fit. None if no whole one does."""
    source, fitting, size = _relayed(message), 0, 0
    for sentence in source.sentences:
        size += len(sentence.text) + len(sentence.before) * bool(fitting)
        fitting += size <= most_chars
    while fitting and fitting < len(source.sentences) and source.sentences[fitting].under == fitting - 1:
        fitting -= 1
    return _quoted({0: source}, [(0, n) for n in range(fitting)])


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
    quoted: Sequence[str], keys: Sequence[Keys], found: Mapping[str, Sequence[Position]], named: set[int]
) -> list[Position]:
    """Where each quoted sentence stands. The rarest are placed first, and take their neighbours with them."""
    placed: dict[int, Position] = {}

    def run(at: int, d: int, n: int) -> dict[int, Position]:
        together = {at: (d, n)}
        for step in (-1, 1):
            i, m = at + step, n + step
            while 0 <= i < len(quoted) and i not in placed and 0 <= m < len(keys[d]) and quoted[i] in keys[d][m]:
                together[i] = d, m
                i, m = i + step, m + step
        return together

    for at in sorted(range(len(quoted)), key=lambda at: len(found[quoted[at]])):
        if at not in placed:
            options = sorted(found[quoted[at]], key=lambda position: position[0] not in named)
            longest = max((run(at, d, n) for d, n in options), key=len)
            placed.update(longest)
    return [placed[at] for at in range(len(quoted))]


def _quoted(sources: Mapping[int, _Source], positions: Iterable[Position]) -> Quoted | None:
    chosen = dict.fromkeys(positions)
    lead_ins = {(d, under) for d, n in chosen if (under := sources[d].sentences[n].under) is not None}
    # Neither an item nor the line that opens its list is a whole statement without the other.
    opening = {(d, n) for d, n in chosen if any(each.under == n for each in sources[d].sentences[n + 1 : n + 2])}
    if not chosen or lead_ins != opening:
        return None
    # Sources keep the sender's order, and their sentences their own: "He" must not come to follow another name.
    order = {title: n for n, title in enumerate(dict.fromkeys(sources[d].document.title for d, _ in chosen))}
    runs: list[tuple[_Source, list[int]]] = []
    for d, n in sorted(chosen, key=lambda position: (order[sources[position[0]].document.title], position)):
        if (d, n - 1) not in chosen:
            runs.append((sources[d], []))
        runs[-1][1].append(n)
    cited = [[(source, _cite(source, n)) for n in run if source.sentences[n].quotable] for source, run in runs]
    if not all(cited):
        return None
    pairs = [pair for run in cited for pair in run]
    labelled = [citation if source.citations else source.document for source, citation in pairs]
    separator = "; " if any(each.place for each in labelled) else ", "
    return Quoted(
        GAP.join(_joined(source.sentences, run[0], run[-1] + 1) for source, run in runs),
        separator.join(filter(None, dict.fromkeys(each.label for each in labelled))),
        tuple(citation for _, citation in pairs),
    )


def _joined(sentences: Sequence[Sentence], start: int, end: int) -> str:
    first, *rest = sentences[start:end]
    text = first.text + "".join(sentence.before + sentence.text for sentence in rest)
    # The quotation marks of a JSON string lie between its sentences and their neighbours.
    if sum(sentence.before.count('"') for sentence in rest) % 2:
        return f'{text}"' if end < len(sentences) and sentences[end].before.startswith('"') else f'"{text}'
    return text


def _cite(source: _Source, n: int) -> Citation:
    if source.citations:
        return source.citations[n]
    document, sentence, lines = source.document, source.sentences[n], ""
    if document.first_line is not None and not document.place:
        first, last = document.first_line + sentence.line, document.first_line + sentence.last_line
        lines = f"line {first}" if first == last else f"lines {first}-{last}"
    return Citation(sentence=sentence.text, document=document.title, place=document.place or lines)


def _relayed(message: PactMessage) -> _Source:
    """Its sentences are not split again, as a row or a line of code would fall apart without its surroundings."""
    found: list[Sentence] = []
    at, under = 0, None
    for n, citation in enumerate(message.citations):
        if (start := message.state.find(citation.sentence, at)) < 0 or not citation.sentence.strip():
            break
        if n and citation.document != message.citations[n - 1].document:
            under = None
        elif n and governs(found[-1].text, citation.sentence):
            under = n - 1
        found.append(Sentence(citation.sentence, message.state[at:start], 0, 0, True, under))
        at = start + len(citation.sentence)
    return _Source(Document(title=message.source, text=message.state), found, message.citations)


def _with_lead_ins(sentences: Sequence[Sentence], n: int) -> list[int]:
    needed = [n]
    while (under := sentences[needed[-1]].under) is not None:
        needed.append(under)
    return needed[::-1]


@cached_by_size(_CACHED_CHARS)
def _keyed(text: str) -> tuple[Sequence[Sentence], Keys]:
    """Both at once, so that a text that is too long for the caches is split only once."""
    found = sentences(text)
    return found, _keys(found)


def _keys(sentences: Iterable[Sentence]) -> Keys:
    return [tuple(map(quotation.key, filter(None, (each.text, each.as_read)))) for each in sentences]


@cached_by_size(_CACHED_CHARS)
def _indexed(text: str) -> tuple[tuple[str, str], ...]:
    """Each statement on one line, with its keywords in one string: as sets they take twenty times the text's size."""
    found = sentences(text)
    lead_ins = {sentence.under for sentence in found}
    repeated: list[int] = []
    for sentence in found:
        repeated.append(0 if sentence.under is None else repeated[sentence.under] + len(found[sentence.under].text))
    alone = (n for n, each in enumerate(found) if each.quotable and n not in lead_ins and repeated[n] <= _LEAD_IN_CHARS)
    statements = (" ".join(found[m].text for m in _with_lead_ins(found, n)) for n in alone)
    return tuple((" ".join(each.split()), " ".join(_keywords(each))) for each in statements)


def _keywords(text: str) -> frozenset[str]:
    return frozenset(word[:6] if word.isalpha() else word for word in _WORD.findall(plain(text)) if word not in _COMMON)
