"""How an agent that was shown part of its documents says that it needs more."""

import re

ASK = 'If they lack it, write only "Search:" and what is missing ("Search: all" to summarise or count).'
ASK_AT_THE_END = 'If they lack it, write only "Search:" and what is missing.'

_SEARCH = re.compile(
    r"(?im)^[ \t*_#-]*+(?:(?:action|state|result|final answer)[*_]*+:[ \t*_]*+)?search[*_]*+[:：](.*)\n?"
)
_ANSWER = re.compile(r"(?im)^[ \t*_#-]*+final answer[*_]*+:\s*+(?!search[*_]*+[:：])\S")
_ALL = re.compile(r"(?i)\W*(all|everything)( (of )?(the |my )?(documents|files|passages|text))?\W*")
_NOT_THERE = re.compile(
    r"(?i)\W*(?:the )?(?:answer is |information is )?not (?:explicitly )?"
    r"(?:found|mentioned|specified|stated|provided|given)"
    r"|\W*(?:the )?(?:provided |given )?(?:documents?|passages?|sentences|texts?|information(?: provided)?) "
    r"(?:do|does)(?: not|n't) (?:say|state|mention|specify|contain|provide|give|answer|include)"
)
_LONGEST_REFUSAL = 300


def without_search(text: str) -> tuple[str, str | None]:
    """The reply without its search line, and that line's words. Within an answer, such a line is only text."""
    answer = _ANSWER.search(text)
    if not (line := _SEARCH.search(text, 0, answer.start() if answer else len(text))):
        return text, None
    return text[: line.start()] + text[line.end() :], line[1].strip(' \t*_"')


def wants_all(search: str) -> bool:
    return bool(_ALL.fullmatch(search))


def says_it_is_not_there(answer: str) -> bool:
    """Whether a short answer only says that the documents do not give one."""
    return len(answer) <= _LONGEST_REFUSAL and bool(_NOT_THERE.match(answer))
