"""One request and its reply, with the usage that the upstream reported for it."""

import json
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import AIMessage

from pactgraph.base.json_text import BoundedDecoder
from pactgraph.compaction.rewrite import Rewritten
from pactgraph.models.prices.table import HostedModel
from pactgraph.models.server.wire import MALFORMED, read_usage

_ENDS_BYTES = 16384
_USAGE = '"usage"'
_CACHE_COUNT = re.compile(r'cache\w*": \d')
_TIER = re.compile(rb'"service_tier": ?"(\w{1,20})"')
_USUAL_TIERS = (None, "", "standard", "auto")


@dataclass
class Exchange:
    method: str
    path: str
    started: int = field(default_factory=time.time_ns)
    status: int = 0
    model: HostedModel | None = None
    """Set for a request with a history."""
    only_counts: bool = False
    rewritten: Rewritten | None = None
    unchanged: str = ""
    """Why the history went upstream as it came."""
    failure: str = ""
    head: bytes = b""
    tail: bytes = b""
    tier: str = ""
    """OpenAI gives it anywhere in a reply, and Anthropic in the usage."""

    def saw(self, chunk: bytes) -> None:
        if self.model is not None:
            if tiers := _TIER.findall(self.tail[-50:] + chunk):
                self.tier = tiers[-1].decode()
            self.head += chunk[: _ENDS_BYTES - len(self.head)]
            self.tail = (self.tail + chunk[-_ENDS_BYTES:])[-_ENDS_BYTES:]

    def reported(self) -> AIMessage | None:
        """The upstream's own count. It comes at the end, but a stream of Messages gives its input first."""
        head, tail = (end.decode("utf-8", "replace") for end in (self.head, self.tail))
        opening = next(_usages(head), {}) if '"message_start"' in head else {}
        closings: list[dict[str, Any]] = [{}, *_usages(tail)]
        for closing in reversed(closings):
            # A count that the last event repeats is never lower, though some servers put a zero there.
            given = opening | {name: count for name, count in closing.items() if count or name not in opening}
            if usage := read_usage(given):
                # vLLM says nothing of its cache unless told to, and a count of 0 would blame the rewrite.
                if not _CACHE_COUNT.search(json.dumps(given)):
                    usage.pop("input_token_details", None)
                tiers = given.get("speed"), given.get("service_tier", self.tier)
                tier = next((str(each) for each in tiers if each not in _USUAL_TIERS), "")
                return AIMessage("", usage_metadata=usage, response_metadata={"service_tier": tier})
        return None


def _usages(text: str) -> Iterator[dict[str, Any]]:
    for piece in text.split(_USAGE)[1:]:
        try:
            found, _ = BoundedDecoder().raw_decode(piece.lstrip(": \t\r\n"))
        except MALFORMED:
            continue
        if isinstance(found, dict):
            yield found
