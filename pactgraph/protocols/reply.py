"""A model's reply, with its private reasoning set apart from its public text."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from pactgraph.protocols.labels import find_json, read_fields

_OPEN = re.compile(r"^[ \t]*<(think|thinking)>", re.MULTILINE)
_CLOSE = re.compile(r"</(?:think|thinking)>")
_QUOTES = "`'\"‘’“”"
_INLINE_ANSWER = re.compile(
    r"(?:\bfinal answer(?: is)?[*_]*\s*:|\bfinal answer is\b|^[*_]*answer[*_]*:)[*_]*(.+)", re.I
)
_NO_ANSWER = re.compile(
    r"(none|null|n/?a|unknown|unclear|tbd|pending|not (yet|known|sure|enough|available)|"
    r"(i )?(do not|don't|cannot|can't) (know|answer|tell|say|be)|insufficient)\b|\W*$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Reply:
    """What a sender generated."""

    text: str
    """The visible output."""
    reasoning: str = ""
    cut_off: bool = False
    """Whether the token cap ended it."""


def split_reasoning(content: str, *, separate: bool = False) -> tuple[str, str]:
    """Divide a reply's content into (reasoning, public text).

    `separate` says that the reasoning came in a field of its own, so that a bare closing tag is only text.
    """
    thoughts = []
    if not separate and not _OPEN.match(content.lstrip()) and (close := _bare_close(content)):
        thoughts.append(content[: close.start()])
        content = content[close.end() :]
    public = ""
    while (opened := _OPEN.search(content)) and (public + content[: opened.start()]).count("```") % 2 == 0:
        public, rest = public + content[: opened.start()], content[opened.end() :]
        closes = list(_CLOSE.finditer(rest))
        close = next((tag for tag in closes if not _in_quotes(rest, tag)), None)
        thoughts.append(rest[: close.start()] if close else rest)
        content = rest[close.end() :] if close else ""
    return "\n".join(thought.strip() for thought in thoughts).strip(), (public + content).strip()


def find_answer(text: str, quoted: Collection[str] = (), *, required: bool) -> str | None:
    """The final answer that a reply states. Unless one is `required`, only a labelled and definite one counts."""
    answer = read_fields(text, quoted).get("answer")
    if not required:
        return None if not answer or _declines(answer) else _unwrap(answer)
    if not answer:
        own = [line for line in text.splitlines() if line.strip() not in quoted and not line.startswith(">")]
        inline = [match[1] for line in own if (match := _INLINE_ANSWER.search(line))]
        answer = inline[-1] if inline else _last_box("\n".join(own))
    return _unwrap(answer) if answer else None


def _declines(answer: str) -> bool:
    match = _NO_ANSWER.match(answer)
    # "None" and "Unknown" decline only when they stand alone: "Unknown Pleasures" is an answer.
    return bool(match) and (" " in match[0] or not any(c.isalnum() for c in answer[match.end() :]))  # type: ignore[index,union-attr]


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
        paired = "<think" in before.rpartition("\n")[2] and not after.startswith("\n")
        if not (_in_quotes(content, tag) or in_sentence or in_json or paired):
            return tag
    return None
