"""What each mode would have sent and billed over a recorded run, request by request."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pactgraph.base.json_text import parse_json
from pactgraph.compaction.cache import Cache
from pactgraph.compaction.cost import RequestSize, cost_of
from pactgraph.compaction.rewrite import RewriteRule
from pactgraph.compaction.transcript import ChatHistory, NotUnderstood, Text, find_commands
from pactgraph.models.prices.rates import MILLION, Prices

_WORD = re.compile(r"[A-Za-z_][\w./-]*")
_JOINT = re.compile(r"[a-z][A-Z]|[./_]\w")
_SHORTEST_NAME = 6
BEFORE = "before"
_CHARS_PER_TOKEN = 4


@dataclass(frozen=True)
class Outcome:
    """What one mode makes of some requests."""

    size: RequestSize = field(default_factory=RequestSize)
    names: int = 0
    """The names in each recorded action that its request still held."""
    cost: float | None = 0.0
    """Of their input. None if no price is known."""

    def __add__(self, other: "Outcome") -> "Outcome":
        cost = None if self.cost is None or other.cost is None else self.cost + other.cost
        return Outcome(self.size + other.size, self.names + other.names, cost)


@dataclass
class Tally:
    """One run, or several."""

    requests: int = 0
    not_understood: int = 0
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    """By mode, after that of the requests as they were."""

    def add(self, other: "Tally") -> None:
        self.requests += other.requests
        self.not_understood += other.not_understood
        self.outcomes |= {mode: self.outcomes.get(mode, Outcome()) + each for mode, each in other.outcomes.items()}

    def to_json(self) -> dict[str, Any]:
        def figures(outcome: Outcome) -> dict[str, Any]:
            cost = {} if outcome.cost is None else {"cost": outcome.cost}
            return {"sent": outcome.size.sent, "billed": round(outcome.size.billed), "names": outcome.names, **cost}

        modes = {mode: figures(outcome) for mode, outcome in self.outcomes.items()}
        return {"requests": self.requests, "not_understood": self.not_understood, **modes}


def replay(
    transcript: ChatHistory, rules: Mapping[str, RewriteRule], cache: Cache, prices: Callable[[int], Prices | None]
) -> Tally:
    """It measures the messages that the rewrite gives, and takes none of the rewrite's own figures.

    `prices` are those for a prompt of so many tokens.
    """
    total, texts = Tally(), transcript.texts()
    previous: dict[str, Sequence[Text]] = {}
    for position, reply in enumerate(texts):
        if reply.role != "assistant":
            continue
        history, request = texts[:position], Tally(1)
        needed = _in_view(_names(reply), history)
        for mode, rule in {BEFORE: None, **rules}.items():
            try:
                sent = _as_sent(transcript, history, rule) if rule else history
            except NotUnderstood:
                sent, request.not_understood = history, 1
            size = cost_of(sent, previous.get(mode, ()), cache)
            listed = prices(size.sent // _CHARS_PER_TOKEN)
            cost = size.billed / _CHARS_PER_TOKEN * listed.input / MILLION if listed else None
            request.outcomes[mode], previous[mode] = Outcome(size, len(_in_view(needed, sent)), cost), sent
        total.add(request)
    return total


def _as_sent(whole: ChatHistory, history: Sequence[Text], rule: RewriteRule) -> Sequence[Text]:
    opaque = {position: size for position, size in whole.opaque.items() if position < len(history)}
    so_far = ChatHistory(whole.messages[: len(history)], opaque, whole.fixed)
    if rule.mode == "fold":
        records = rule.fold(so_far).records
        return [records.get(position, text) for position, text in enumerate(history)]
    sent = rule.apply(so_far.messages).messages
    added = len(sent) - len(history)
    return ChatHistory(sent, {position + added: size for position, size in opaque.items()}).texts()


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
