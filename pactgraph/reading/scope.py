"""Tell a question about the whole, such as a summary, a count or a comparison of many, from one about a fact.

These words only save a call. In any other wording or language, the model asks for the whole itself.
"""

import re
from collections.abc import Sequence
from itertools import groupby

from pactgraph.reading.library import CANDIDATES, Library, Query, title_words
from pactgraph.reading.search import mentions, starts, words

_DOCUMENTS = "(document|file|report|contract|page|note)s?"
_ABOUT_THE_WHOLE = re.compile(
    r"(?i)\b(summari[sz]e(?! (your (answer|reply)|that(\W*$| (in|as|for)\b)))"
    r"|(?<!in the executive )(?<!does the executive )summar(y|ies)(?! (dismissal|judg|offen|proceeding))"
    r"|overview|tl;?dr|(main|key) (points|themes|ideas|findings|takeaways)|list (all|every)"
    rf"|(all|each|every)( of)?( the| these| my| our)? {_DOCUMENTS}|(?<!\bin )(?<!from )(?<!\bto )these {_DOCUMENTS}"
    r"|zusammenfass\w+|fasse|résume[rz]?|resum(e|en|o|ir) (el|la|los|las|de|dos?|os?|est\w+)|riassu\w+|кратко)\b"
    r"|总结|摘要|概括|要約|요약"
)
_ABOUT_MANY = re.compile(
    r"(?i)\b(how (many|often)|count|number of|in total|compare|comparison|rank|all|each|every"
    r"|wie viele|vergleich\w*|combien|comparez|cuánt[oa]s|quant[oaie]s?|сколько)\b|多少|いくつ"
)
_ABOUT_A_COLUMN = re.compile(
    r"(?i)\b(sum|total|average|median|m(ax|in)imum|the (mean|most|least|fewest|best|worst)|top \d+"
    r"|(high|low|larg|small|bigg|great|cheap|old|new|young|long|short|earli|lat|heavi|fast|slow)est"
    r"|(than|over|under|above|below) \W?\d\S*)\b"
)
_ROW = re.compile(r"\brow \d+$")
_AS_GOOD = 0.6
_MANY = 5
"""So many unread passages, each with most of the question's words, may be the items of a list."""
_SMALL = 8
"""Documents within this many budgets are cheap enough to read whole when the question names only some."""


def whole(library: Library, query: Query, budget: int) -> Sequence[int] | None:
    """The passages that a question about the whole must read. None if it is about a fact."""
    # "How many days is the notice?" singles out a passage, and a count does not.
    about_many = counts(library, query) and not singles_out(library, query, budget)
    if not (about_many or _ABOUT_THE_WHOLE.search(query.question)):
        return None
    named = library.named_in(query.question) if library.tokens > _SMALL * budget else ()
    return named or range(len(library.passages))


def counts(library: Library, query: Query) -> bool:
    """Whether the question is worded as a count or a comparison of many, which needs all of its matches."""
    return bool(_ABOUT_MANY.search(query.question)) or _is_about_a_column(library, query)


def may_be_whole(library: Library, query: Query, budget: int) -> bool:
    """Whether the question may be about the whole in words unknown here, so that the model should decide.

    It goes by the words that each passage shares with the question, and not by scores: one rare word, such as "many",
    lifts a passage far above the other items of a list.
    """
    asked, best = starts(query.asked), library.best(query, budget)
    # "Who earns more than Ada?" needs rows that share no word with it.
    if any(_is_row(library, n) for n in best):
        return True
    others = library.ranked(query, set(best), follow=0)
    seen, unread = [query.heard, *map(library.searched, best)], [*map(library.searched, others)]
    in_view, left_out = ([asked & starts(text) for text in texts] for texts in (seen, unread))
    if sum(2 * len(each) > len(asked) for each in left_out) >= _MANY:
        return True
    names = _names(query.asked)
    whole_documents = {*map(title_words, query.cited), *map(library.title, best)} - {*map(library.title, others)}
    if any(title and title <= set(words(" ".join(names))) for title in whole_documents):
        return False
    for name in filter(words, names):
        if any(mentions(text, name) for text in seen) and not any(mentions(text, name) for text in unread):
            return False
    most = max(map(len, in_view))
    return 2 * most < len(asked) or most <= max(map(len, left_out), default=0)


def _names(question: str) -> list[str]:
    """The runs of capitalised words, after the question's first."""
    runs = groupby(question.split()[1:], key=lambda word: word.lstrip("\"'“(")[:1].isupper())
    return [" ".join(run) for capitalised, run in runs if capitalised]


def _is_about_a_column(library: Library, query: Query) -> bool:
    """Such words are common in questions about one fact too, so the best match must be a table's row."""
    best = next(iter(library.ranked(query)), None) if _ABOUT_A_COLUMN.search(query.question) else None
    return best is not None and _is_row(library, best)


def _is_row(library: Library, n: int) -> bool:
    return bool(_ROW.search(library.passages[n].document.place))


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
