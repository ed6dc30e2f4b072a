"""Tell a question about the whole, such as a summary, a count or a comparison of many, from one about a fact.

These words only save a call. In any other wording or language, the model asks for the whole itself.
"""

import re
from collections.abc import Sequence

from pactgraph.reading.library import CANDIDATES, Library, Query

_DOCUMENTS = "(document|file|report|contract|page|note)s?"
_ABOUT_THE_WHOLE = re.compile(
    r"(?i)\b(summari[sz]e(?! (your|that(\W*$| (in|as|for)\b)))"
    r"|(?<!the executive )summar(y|ies)(?=\W*($|[,:.]|(of|for|in|on|please|with|and|that)\b))"
    r"|overview|tl;?dr|(main|key) (points|themes|ideas|findings|takeaways)|list (all|every)"
    rf"|(all|each|every)( of)?( the| these| my| our)? {_DOCUMENTS}|these {_DOCUMENTS} (about|have in common|differ)"
    r"|zusammenfass\w+|fasse|résume[rz]?|resum(e|en|o|ir) (el|la|los|las|de|dos?|os?|est\w+)|riassu\w+|кратко)\b"
    r"|总结|摘要|概括|要約|요약"
)
_ABOUT_MANY = re.compile(
    r"(?i)\b(how (many|often)|count|number of|in total|compare|comparison|rank|all|each|every"
    r"|wie viele|vergleich\w*|combien|comparez|cuánt[oa]s|quant[oaie]s?|сколько)\b|多少|いくつ"
)
_ABOUT_A_COLUMN = re.compile(
    r"(?i)\b(sum|total|average|mean|median|m(ax|in)(imum)?|most|least|top|\w{3,}est|(more|less|fewer|\w+er) than"
    r"|over|under|above|below)\b"
)
_ROW = re.compile(r"\brow \d+$")
_AS_GOOD = 0.6
_SMALL = 8
"""Documents within this many budgets are cheap enough to read whole when the question names only some."""


def whole(library: Library, query: Query, budget: int) -> Sequence[int] | None:
    """The passages that a question about the whole must read. None if it is about a fact."""
    if _ABOUT_A_COLUMN.search(query.question) and (rows := _table(library, query, budget)):
        return rows
    # "How many days is the notice?" singles out a passage, and a count does not.
    about_many = _ABOUT_MANY.search(query.question) and not singles_out(library, query, budget)
    if not (about_many or _ABOUT_THE_WHOLE.search(query.question)):
        return None
    named = library.named_in(query.question) if library.tokens > _SMALL * budget else ()
    return named or range(len(library.passages))


def _table(library: Library, query: Query, budget: int) -> list[int]:
    """The rows of the table that matches best, unless the question singles out some of them."""

    def table_of(n: int) -> tuple[str, str] | None:
        document = library.passages[n].document
        return (document.title, _ROW.sub("", document.place)) if _ROW.search(document.place) else None

    table = next(map(table_of, library.ranked(query)), None)
    if table is None or singles_out(library, query, budget):
        return []
    return [n for n in range(len(library.passages)) if table_of(n) == table]


def singles_out(library: Library, query: Query, budget: int) -> bool:
    """Whether some passages match, and all that match nearly as well as the best fit in the budget."""
    ranked, best = library.ranked(query), set(library.best(query, budget))
    left_out = [score for n, score in ranked.items() if n not in best]
    if not ranked or max(left_out, default=0) >= _AS_GOOD * max(ranked.values()):
        return False
    # A table may have hundreds of rows that match alike. The usual ranking sees too few of them, and breaks their tie.
    plain = library.ranked(query, limit=CANDIDATES + budget, follow=0)
    floor = _AS_GOOD * max(plain.values())
    alike = {n for n, score in plain.items() if score >= floor}
    return len(alike) <= CANDIDATES or alike <= best
