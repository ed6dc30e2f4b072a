"""How an agent that was shown part of its documents says that it needs more: `Search: …`, or the answer `unknown`."""

import re

ASK_FOR_UNKNOWN = 'If the documents do not give it, answer "unknown" and say what is missing.'
ASK_FOR_SEARCH = 'If your documents lack something, write a line "Search:" and what it is.'
ASK_FOR_ALL = 'You see only a part. For a summary, count, total, list or ranking, write only "Search: all".'

_LABEL = r"(?:(?:action|state|result|final answer)[*_]*+:[ \t*_]*+)"
_SEARCH = re.compile(rf"(?im)^[ \t*_#`\"-]*+{_LABEL}?search[*_]*+[:：](.*)\n?")
_ANSWER = re.compile(r"(?im)^[ \t*_#-]*+final answer[*_]*+:[\s*_]*+(?!search[*_]*+[:：])(?=\S)")
# "Unknown Pleasures" is an answer.
_UNKNOWN = re.compile(
    r"""(?i)["“<]?unknown["”>*_]*+(?:[ \t]*+(?:[.,:;(\n–—]|- |\Z)| (?=and|as|because|since|from|based))"""
)
_SOURCES = r"the(?:se)? (?:\w+ )?(?:doc(?:ument(?:ation)?)?|excerpt|passage|sentence|text|information|context)s?\b"
_APOLOGY = re.compile(r"(?i)\W*(?:unfortunately|(?:I['’]m |I am )?sorry)(?:, but|,)? ")
_FLAWS = r" (?:any )?(?:\w+ )?(?:error|mistake|typo|conflict|contradiction|inconsistenc|problem|issue|risk|bug)"
"""That there are none is a finding."""
_SUBJECT = r"(?:(?!(?:is|are|was|were|and|but|(?:al)?though|while|yet|if|as|because|since|which) )[\w'’-]+ ){1,15}"
"""Words that hold no clause of their own, which might be the answer."""
_NOT_THERE = re.compile(
    r"(?i)\W*(?:(?:the )?(?:answer|information|this|that|it) is |the )?not (?:explicitly )?"
    rf"(?:found|mentioned|specified|stated|provided|given)(?:\W*\Z| in {_SOURCES})"
    rf"|\W*{_SUBJECT}(?:is |are |was |were )?not (?:explicitly )?(?:mentioned|specified|stated|provided|given)"
    rf" in {_SOURCES}(?: provided)?\W*\Z"
    rf"|\W*(?:(?:the )?(?:answer|information|this|that|it) (?:is )?)?not available in {_SOURCES}(?: provided)?\W*\Z"
    r"|\W*(?:the |these )?(?:provided |given )?"
    r"(?:documents?|passages?|sentences|texts?|(?:excerpts|information)(?: provided)?) "
    r"(?:do|does)(?: not|n['’]t) (?:say|state|mention|specify|provide(?! for)|give(?! (?:\w+ )?the right)|answer"
    rf"|(?:contain|include)(?!{_FLAWS}))"
    rf"|\W*(?:(?:this|that|it|the answer) )?can(?:not|['’]t) be (?:determined|answered|found) (?:from|in) {_SOURCES}"
    r"|\W*I (?:do not|don['’]t) know\W*\Z"
    rf"|\W*I (?:can|could)(?: ?not|n?['’]t) (?:find(?!{_FLAWS})|determine|tell|answer)\b"
    rf"|\W*there is (?:no|not enough) (?:information|mention)\b[^.]{{0,150}} in {_SOURCES}"
)
_NEXT_CLAUSE = re.compile(r"\b(?:but|although|though) |\b[a-z]{3,}[.;] ")
_STATES = re.compile(r"\d|\b(?:is|are|was|were|must|shall|has|have|will|costs?)\b")
_ABOUT_THE_SEARCH = re.compile(
    r"(?i)n['’]t\b|\b(?:no|not|cannot|none|neither|only|unknown|unclear|unable|needed|required|they|I|you|please"
    r"|documents?|passages?|texts?|sentences?|information|details|context)\b"
)
_ALL = re.compile(r"(?i)\W*(all|everything)( (of )?(the |my )?(documents|files|passages|text|rows|records|pages))?\W*")
_ALL_OF_SOME = re.compile(r"(?m)^[`*\"]*Search:[`* ]*all [a-z]")
_CLOSING_ALL = re.compile(r"(?:\n|(?<=\.) )[`*]*Search: (all)[`*.]*\Z")
"""An answer that ends so was made from too little."""
_LONGEST_REFUSAL = 300


def without_search(text: str) -> tuple[str, str | None]:
    """The reply without the part that asks for more, and that part's words. Within an answer, it is only text."""
    label = _ANSWER.search(text)
    if line := _SEARCH.search(text, 0, label.start() if label else len(text)):
        return text[: line.start()] + text[line.end() :], line[1].strip(' \t*_`"')
    if label and (closing := _CLOSING_ALL.search(text)):
        return text[: label.start()], closing[1]
    if label and (words := not_there(text[label.end() :])) is not None:
        return text[: label.start()], words
    return text, None


def not_there(answer: str) -> str | None:
    """If an answer only says that the documents give none, the rest of its words."""
    if unknown := _UNKNOWN.match(answer):
        return answer[unknown.end() :].strip()
    if line := _SEARCH.match(answer) or _CLOSING_ALL.search(answer):
        return line[1].strip()
    start = apology.end() if (apology := _APOLOGY.match(answer)) else 0
    refusal = _NOT_THERE.match(answer, start) if len(answer) <= _LONGEST_REFUSAL else None
    return answer.strip() if refusal and not _tells_something_else(answer[start:]) else None


def _tells_something_else(refusal: str) -> bool:
    """As in "They give no date, but the notice is 30 days." In doubt it does not, so that the search goes on."""
    return any(_STATES.search(each) and not _ABOUT_THE_SEARCH.search(each) for each in _NEXT_CLAUSE.split(refusal)[1:])


def wants_all(search: str) -> bool:
    return bool(_ALL.fullmatch(search))


def takes_the_offer(reply: str) -> bool:
    """Whether a model that was offered the whole asks for it in its own words, as in "Search: all bills of March"."""
    return bool(_ALL_OF_SOME.search(reply))
