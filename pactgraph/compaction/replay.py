"""What each mode would have sent and billed over a recorded run, request by request."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pactgraph.base.json_text import parse_json
from pactgraph.compaction.cost import RequestSize, cost_of
from pactgraph.compaction.rewrite import RewriteRule
from pactgraph.compaction.transcript import Message, NotUnderstood, Text, find_commands, read_texts

_WORD = re.compile(r"[A-Za-z_][\w./-]*")
_JOINT = re.compile(r"[a-z][A-Z]|[./_]\w")
_SHORTEST_NAME = 6


@dataclass
class Tally:
    """One run, or several."""

    requests: int = 0
    not_understood: int = 0
    needed: int = 0
    """The names in each recorded action that its request held."""
    before: RequestSize = field(default_factory=RequestSize)
    after: dict[str, RequestSize] = field(default_factory=dict)
    kept: dict[str, int] = field(default_factory=dict)

    def add(self, other: "Tally") -> None:
        self.requests += other.requests
        self.not_understood += other.not_understood
        self.needed += other.needed
        self.before += other.before
        for mode, cost in other.after.items():
            self.after[mode] = self.after.get(mode, RequestSize()) + cost
            self.kept[mode] = self.kept.get(mode, 0) + other.kept[mode]

    def to_json(self, cache_price: float) -> dict[str, Any]:
        def figures(cost: RequestSize, names: int) -> dict[str, int]:
            return {"sent": cost.sent, "billed": round(cost.billed(cache_price)), "names": names}

        return {
            "requests": self.requests,
            "not_understood": self.not_understood,
            "before": figures(self.before, self.needed),
            **{mode: figures(cost, self.kept[mode]) for mode, cost in self.after.items()},
        }


def replay(messages: Sequence[Message], rules: Mapping[str, RewriteRule]) -> Tally:
    """It measures the messages that the rewrite returns, and takes none of the rewrite's own figures."""
    total, texts = Tally(), read_texts(messages)
    previous: dict[str | None, Sequence[Text]] = {}
    for position, reply in enumerate(texts):
        if reply.role != "assistant":
            continue
        history = texts[:position]
        needed = _in_view(_names(reply), history)
        request = Tally(1, 0, len(needed), cost_of(history, previous.get(None, ())))
        previous[None] = history
        for mode, rule in rules.items():
            try:
                sent = read_texts(rule.apply(messages[:position]).messages)
            except NotUnderstood:
                sent, request.not_understood = history, 1
            request.after[mode] = cost_of(sent, previous.get(mode, ()))
            request.kept[mode] = len(_in_view(needed, sent))
            previous[mode] = sent
        total.add(request)
    return total


def _names(reply: Text) -> set[str]:
    """The paths and identifiers in a reply's calls."""
    calls = [*map(_values, reply.arguments)] or [reply.content[a:b] for a, b in find_commands(reply.content)]
    words = _WORD.findall("\n".join(calls))
    return {word for word in words if len(word) >= _SHORTEST_NAME and _JOINT.search(word)}


def _values(arguments: str) -> str:
    try:
        return "\n".join(map(str, parse_json(arguments).values()))
    except (AttributeError, ValueError):
        return arguments


def _in_view(names: set[str], texts: Sequence[Text]) -> set[str]:
    prompt = "\n".join(map(str, texts)) if names else ""
    return {name for name in names if name in prompt}
