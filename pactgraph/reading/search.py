"""Rank texts by BM25, in any language. tantivy keeps the index and does the scoring."""

import re
import unicodedata
from collections.abc import Iterable, Mapping

import tantivy
from tantivy import Filter, Occur, Query, TextAnalyzerBuilder, Tokenizer

from pactgraph.protocols.stops import UNSPACED

_START = 4
"""Words also match by this many first letters, which stands in for a stemmer in languages other than English."""
_START_WEIGHT = 0.3
_ENDING = 2
"""In two forms of one word, the shorter has at most this many letters of its own."""
_MAX_TERMS = 400
_PAIR = re.compile(rf"([{UNSPACED}\uac00-\ud7af])(?=([{UNSPACED}\uac00-\ud7af])?)")
_ASKING = "what which who whom whose when where why how do does did has have had were from his her its".split()  # noqa: SIM905


def _folded(tokenizer: Tokenizer) -> TextAnalyzerBuilder:
    return TextAnalyzerBuilder(tokenizer).filter(Filter.lowercase()).filter(Filter.ascii_fold())


_WORDS = _folded(Tokenizer.simple()).filter(Filter.stopword("english")).filter(Filter.custom_stopword(_ASKING)).build()
_ANALYZERS = {
    "stems": _folded(Tokenizer.simple()).filter(Filter.stemmer("english")).build(),
    "starts": _folded(Tokenizer.regex(rf"[\p{{Alphabetic}}\p{{N}}]{{1,{_START}}}")).build(),
}


def words(text: str) -> list[str]:
    """The words of a text that are worth searching for, without case or accents."""
    return _WORDS.analyze(_spaced(text))


def starts(text: str) -> set[str]:
    """The same words, so that most forms of one are equal."""
    return {word[:_START] for word in words(text)}


def mentions(text: str, name: str) -> bool:
    """Whether the text has some form of each word of a name. In a large collection, many words start alike."""
    found = set(words(text))
    return all(any(_forms_of_one(word, other) for other in found) for word in words(name))


def _forms_of_one(word: str, other: str) -> bool:
    root = max(_START, min(len(word), len(other)) - _ENDING)
    return word[:root] == other[:root]


class SearchIndex:
    """An index in memory. It knows each text by its position."""

    def __init__(self, texts: Iterable[str]) -> None:
        builder = tantivy.SchemaBuilder().add_unsigned_field("n", fast=True)
        for name in _ANALYZERS:
            builder.add_text_field(name, tokenizer_name=name, index_option="freq")
        self._schema = builder.build()
        index = tantivy.Index(self._schema)
        for name, analyzer in _ANALYZERS.items():
            index.register_tokenizer(name, analyzer)
        # One thread keeps the texts in order, so that equal scores rank alike in every run.
        writer = index.writer(num_threads=1)
        for n, text in enumerate(map(_spaced, texts)):
            entry = tantivy.Document(stems=text, starts=text)
            entry.add_unsigned("n", n)
            writer.add_document(entry)
        writer.commit()
        writer.wait_merging_threads()
        index.reload()
        self._searcher = index.searcher()

    def scores(self, weights: Mapping[str, float], limit: int) -> dict[int, float]:
        """The best matches for these `words`, each with its weight. A text that matches none is left out."""
        terms: dict[tuple[str, str], float] = {}
        for word, weight in sorted(weights.items(), key=lambda pair: -pair[1])[:_MAX_TERMS]:
            for stem in _ANALYZERS["stems"].analyze(word):
                terms.setdefault(("stems", stem), weight)
            if len(word) >= _START and word.isalpha():
                terms.setdefault(("starts", word[:_START]), weight * _START_WEIGHT)
        clauses = [
            (Occur.Should, Query.boost_query(Query.term_query(self._schema, field, term, "freq"), weight))
            for (field, term), weight in terms.items()
        ]
        hits = self._searcher.search(Query.boolean_query(clauses), limit, count=False).hits
        positions = self._searcher.fast_field_values("n", [address for _, address in hits])
        return {int(n or 0): score for n, (score, _) in zip(positions, hits, strict=True)}


def _spaced(text: str) -> str:
    """Scripts that put no spaces between words are searched by each character, and each pair of them."""
    return text if text.isascii() else _PAIR.sub(r" \1 \1\2 ", unicodedata.normalize("NFKC", text))
