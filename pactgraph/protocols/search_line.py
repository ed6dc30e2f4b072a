"""How an agent that was shown part of its documents says that it needs more: `Search: …`, or the answer `unknown`."""

import re

ASK_FOR_UNKNOWN = 'If the documents do not give it, answer "unknown" and say what is missing.'
ASK_FOR_SEARCH = 'If your documents lack something, write a line "Search:" and what it is.'
ASK_FOR_ALL = 'You see only some passages. If the question is about all of them, write only "Search: all".'

_LABEL = r"(?:(?:action|state|result|final answer)[*_]*+:[ \t*_]*+)"
_SEARCH = re.compile(rf"(?im)^[ \t*_#-]*+{_LABEL}?search[*_]*+[:：](.*)\n?")
_ANSWER = re.compile(r"(?im)^[ \t*_#-]*+final answer[*_]*+:[\s*_]*+(?!search[*_]*+[:：])(?=\S)")
# "Unknown Pleasures" is an answer.
_UNKNOWN = re.compile(
    r"""(?i)["“<]?unknown["”>*_]*+(?:[ \t]*+(?:[.,:;(\n–—]|- |\Z)| (?=and|as|because|since|from|based))"""
)
_NOT_THERE = re.compile(
    r"(?i)\W*(?:the )?(?:answer is |information is )?not (?:explicitly )?"
    r"(?:found|mentioned|specified|stated|provided|given)(?:\W*\Z| in the (?:\w+ )?(?:doc|passage|sentence|text))"
    r"|\W*(?:the )?(?:provided |given )?(?:documents?|passages?|sentences|texts?|information(?: provided)?) "
    r"(?:do|does)(?: not|n't) (?:say|state|mention|specify|contain|provide|give|answer|include)"
)
_ALL = re.compile(r"(?i)\W*(all|everything)( (of )?(the |my )?(documents|files|passages|text))?\W*")
_CLOSING_ALL = re.compile(r"\nSearch: (all)\.?\Z")
"""An answer that ends so was made from too little."""
_LONGEST_REFUSAL = 300


def without_search(text: str) -> tuple[str, str | None]:
    """The reply without the part that asks for more, and that part's words. Within an answer, it is only text."""
    label = _ANSWER.search(text)
    if line := _SEARCH.search(text, 0, label.start() if label else len(text)):
        return text[: line.start()] + text[line.end() :], line[1].strip(' \t*_"')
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
    return answer.strip() if len(answer) <= _LONGEST_REFUSAL and _NOT_THERE.match(answer) else None


def wants_all(search: str) -> bool:
    return bool(_ALL.fullmatch(search))
