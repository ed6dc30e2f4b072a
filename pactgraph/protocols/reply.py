"""A model's reply: its private reasoning set apart from its public text, and the answer in that text."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from pydantic import BaseModel

from pactgraph.protocols.labels import ParsedReply, parse_reply
from pactgraph.protocols.wrappers import MARKER, ReplySplitter

_INLINE_ANSWER = re.compile(r"\bfinal answer(?:(?: is)?[*_]*+\s*+:| is\b)[*_]*+(.+)", re.IGNORECASE)
_ANSWER_LINE = re.compile(r"[*_]*+answer[*_]*+:[*_]*+(.+)", re.IGNORECASE)
_LABEL_AGAIN = re.compile(r"^(?:final answer:\s*+)++", re.IGNORECASE)
# A single word declines only when it stands alone: "Unknown Pleasures" is an answer.
_BLANK = re.compile(
    r"\W*((still )?(none|null|blank|missing|n/?a|unknown|unclear|undetermined|tbd|pending)"
    r"( yet| so far| for now)?)?\W*",
    re.IGNORECASE,
)
_DECLINES = re.compile(
    r"\W*(not (yet|known|sure|enough|available)|no (final )?answer|(a )?facts? (is|are) (still )?missing"
    r"|to be determined|insufficient (info|evid|data)"
    r"|(i |we )?(do not|don't|cannot|can't) (yet|know|answer|tell|say|determine|be determined))",
    re.IGNORECASE,
)
_LONGEST_REFUSAL = 32
_LONGEST_WRAPPED = 200
_CLOSING_LINES = 4


@dataclass(frozen=True)
class Reply:
    """What a sender generated, as a protocol's `project` is given it.

    Example:
        >>> from pactgraph import Reply
        >>> Reply("It is 391.", reasoning="340 + 51").text
        'It is 391.'
    """

    text: str
    """The visible output."""
    reasoning: str = ""
    cut_off: bool = False
    """Whether the token cap ended it."""
    value: BaseModel | None = None
    """The structured response of a LangChain agent, which stands as the result under any protocol."""
    direct: bool = False
    """Whether it is the output of a tool with `return_direct`, which is sent as it is under any protocol."""


def split_reasoning(content: str, *, separate: bool = False, cut_off: bool = False) -> tuple[str, str]:
    """Divide a reply's content into (reasoning, public text).

    `separate` says that the reasoning came in a field of its own, so that a bare closing tag is only text.
    """
    if not MARKER.search(content):
        return "", content.strip()
    splitter = ReplySplitter(separate=separate)
    reasoning, text, _ = splitter.add(content, last=True)
    if splitter.wrapper and splitter.wrapper.in_words and not cut_off:
        # Any model may start with "Here is my thought process:". With no response after it, that was the response.
        return "", content.strip()
    return reasoning.strip(), text.strip()


def parse_handoff(text: str, asked: Sequence[str], quoted: Collection[str], answering: str) -> ParsedReply:
    """A reply's fields, for its message. An answer that the turn will not take stays in the text, for the readers."""
    parsed = parse_reply(text, asked, quoted)
    answer = parsed.fields.get("answer", "")
    adds_nothing = not answer or answer == parsed.fields.get("result")
    taken = answering == "must" or (answering == "may" and not _DECLINES.match(answer[:_LONGEST_REFUSAL]))
    return parsed if adds_nothing or taken else parse_reply(text, asked, quoted, answers=False)


def stated_answer(parsed: ParsedReply, *, required: bool) -> str | None:
    """What follows the answer's label. Unless an answer is `required`, only a definite one counts."""
    # Where the engine has written the label for it, a small model may write the label again.
    answer = _LABEL_AGAIN.sub("", parsed.fields.get("answer", ""))
    blank = len(answer) <= _LONGEST_REFUSAL and _BLANK.fullmatch(answer)
    if not required and (blank or _DECLINES.match(answer[:_LONGEST_REFUSAL])):
        return None
    return _unwrap(answer) or None


def answer_begun(parsed: ParsedReply, *, required: bool) -> str | None:
    """The answer of an unfinished reply, once it is sure to be this and all that the model goes on to write."""
    answer = _LABEL_AGAIN.sub("", parsed.fields.get("answer", ""))
    may_be_wrapped = answer.lstrip().startswith(tuple("*$\\(["))
    if not parsed.open_ended or len(answer) <= (_LONGEST_WRAPPED if may_be_wrapped else _LONGEST_REFUSAL):
        return None
    return stated_answer(parsed, required=required)


def find_answer(text: str, quoted: Collection[str] = (), *, required: bool, labelled: bool = False) -> str | None:
    """The final answer that a reply states. Unless one is `required`, only a labelled and definite one counts."""
    answer = stated_answer(parse_reply(text, (), quoted), required=required)
    return answer or (implied_answer(text, quoted) if required and not labelled else None)


def implied_answer(text: str, quoted: Collection[str]) -> str | None:
    """An answer without its label. It must close the reply: a report may mention one in passing."""
    own = [line for line in text.splitlines() if line.strip() and line.strip() not in quoted and line[0] != ">"]
    if not own:
        return None
    # A bare "Answer:" counts only if it is the only one: a reply may well list several questions and answers.
    bare = _ANSWER_LINE.match(own[-1]) if sum(bool(_ANSWER_LINE.match(line)) for line in own) == 1 else None
    stated = _INLINE_ANSWER.search(own[-1]) or bare
    answer = stated[1].strip() if stated else _last_box("\n".join(own[-_CLOSING_LINES:]))
    return _unwrap(answer) if answer else None


def _unwrap(answer: str) -> str:
    if len(answer) > _LONGEST_WRAPPED:
        return answer
    if re.fullmatch(r"[\s$\\(\[*]*\\boxed\{.*\}[\s$\\)\].*]*", answer, re.DOTALL) and answer.count("\\boxed") == 1:
        return _last_box(answer) or answer
    bold = re.fullmatch(r"\*\*([^*]+)\*\*\.?", answer)
    return bold[1] if bold else answer


def _last_box(text: str) -> str | None:
    start = text.rfind("\\boxed{")
    if start < 0:
        return None
    start, depth = start + len("\\boxed{"), 1
    for at in range(start, len(text)):
        depth += {"{": 1, "}": -1}.get(text[at], 0)
        if depth == 0:
            return text[start:at].strip()
    return None
