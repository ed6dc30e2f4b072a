"""A model's reply, with its private reasoning set apart from its public text."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from pydantic import BaseModel

from pactgraph.protocols.labels import find_json, read_fields

_OPEN = re.compile(r"^[ \t]*(<think>|<thinking>|<reasoning>|\[THINK\])", re.MULTILINE)
_CLOSE = re.compile(r"</think>|</thinking>|</reasoning>|\[/THINK\]")
_HARMONY = re.compile(
    r"\s*<\|channel\|>analysis<\|message\|>(.*?)(?:<\|channel\|>final<\|message\|>(.*?)(?:<\|return\|>)?)?", re.DOTALL
)
_QUOTES = "`'\"‘’“”"
_INLINE_ANSWER = re.compile(r"\bfinal answer(?:(?: is)?[*_]*\s*:| is\b)[*_]*(.+)", re.IGNORECASE)
_ANSWER_LINE = re.compile(r"[*_]*answer[*_]*:[*_]*(.+)", re.IGNORECASE)
_LABEL_AGAIN = re.compile(r"^(?:final answer:\s*)+", re.IGNORECASE)
# A single word declines only when it stands alone: "Unknown Pleasures" is an answer.
_NO_ANSWER = re.compile(
    r"\W*((still )?(none|null|blank|missing|n/?a|unknown|unclear|undetermined|tbd|pending)"
    r"( yet| so far| for now)?)?\W*$"
    r"|\W*(not (yet|known|sure|enough|available)|no (final )?answer|(a )?facts? (is|are) (still )?missing"
    r"|to be determined|insufficient (info|evid|data)"
    r"|(i |we )?(do not|don't|cannot|can't) (yet|know|answer|tell|say|determine|be determined))",
    re.IGNORECASE,
)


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


def split_reasoning(content: str, *, separate: bool = False) -> tuple[str, str]:
    """Divide a reply's content into (reasoning, public text).

    `separate` says that the reasoning came in a field of its own, so that a bare closing tag is only text.
    """
    if harmony := _HARMONY.fullmatch(content):
        return harmony[1].partition("<|end|>")[0].strip(), (harmony[2] or "").strip()
    thoughts = []
    if not separate and not _OPEN.match(content.lstrip()) and (close := _bare_close(content)):
        thoughts.append(content[: close.start()])
        content = content[close.end() :]
    public = ""
    while (opened := _OPEN.search(content)) and (public + content[: opened.start()]).count("```") % 2 == 0:
        public, rest = public + content[: opened.start()], content[opened.end() :]
        closes = [tag for tag in _CLOSE.finditer(rest) if tag[0].replace("/", "") == opened[1]]
        close = next((tag for tag in closes if not _in_quotes(rest, tag)), None)
        thoughts.append(rest[: close.start()] if close else rest)
        content = rest[close.end() :] if close else ""
    return "\n".join(thought.strip() for thought in thoughts).strip(), (public + content).strip()


def find_answer(
    text: str, quoted: Collection[str] = (), *, required: bool, labelled: bool = False, prose: bool = False
) -> str | None:
    """The final answer that a reply states. Unless one is `required`, only a labelled and definite one counts."""
    # Where the engine has written the label for it, a small model may write the label again.
    answer: str | None = _LABEL_AGAIN.sub("", read_fields(text, quoted, prose=prose).get("answer") or "")
    if not required:
        return None if not answer or _NO_ANSWER.match(answer) else _unwrap(answer)
    if not answer and not labelled:
        own = [line for line in text.splitlines() if line.strip() not in quoted and not line.startswith(">")]
        inline = [match[1] for line in own if (match := _INLINE_ANSWER.search(line))]
        # A bare "Answer:" counts only as the one closing line: a reply may well list several questions and answers.
        bare = [match for line in own if (match := _ANSWER_LINE.match(line))]
        if not inline and len(bare) == 1 and bare[0].string == own[-1]:
            inline = [bare[0][1]]
        answer = inline[-1] if inline else _last_box("\n".join(own))
    return _unwrap(answer) if answer else None


def _unwrap(answer: str) -> str:
    answer = answer.strip()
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


def _in_quotes(text: str, tag: re.Match[str]) -> bool:
    before, after = text[tag.start() - 1 : tag.start()], text[tag.end() : tag.end() + 1]
    return bool(before and after) and before in _QUOTES and after in _QUOTES and text[tag.end() :][:3] != "```"


def _bare_close(content: str) -> re.Match[str] | None:
    """The tag that ends reasoning which the chat template opened, as opposed to one that the answer mentions."""
    for tag in _CLOSE.finditer(content):
        before, after = content[: tag.start()], content[tag.end() :]
        if _OPEN.search(before):
            return None
        in_sentence = before.endswith(" ") and re.match(r"\s*$|[.,;:)!?]| [a-z]", after)
        in_json = before.lstrip().startswith("{") and not find_json(before) and find_json(content)
        paired = tag[0].replace("/", "") in before.rpartition("\n")[2] and not after.startswith("\n")
        if not (_in_quotes(content, tag) or in_sentence or in_json or paired):
            return tag
    return None
