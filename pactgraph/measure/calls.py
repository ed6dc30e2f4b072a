"""One model call: what it used, and how its input divides between the senders that it read."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.messages.ai import UsageMetadata
from langchain_core.outputs import ChatGeneration, LLMResult

from pactgraph.base.text import estimate_tokens
from pactgraph.ledger import INSTRUCTIONS, SCHEMA, Reading, Usage
from pactgraph.measure import parts
from pactgraph.measure.provenance import Source
from pactgraph.models.prices.table import HostedModel
from pactgraph.models.usage import estimate_usage, read_usage, schema_name, url_in
from pactgraph.turns.meter import by_source

_FRAME_CHARS = 16
"""About what a chat template puts around each message."""
_SCHEMAS = ("tools", "functions", "response_format")


class MeasuredCall:
    """A call in flight. It has the prompt's proportions, and none of its text."""

    def __init__(self, messages: Sequence[BaseMessage], metadata: Mapping[str, Any], params: Mapping[str, Any]) -> None:
        schemas = "".join(_schema_text(params[key]) for key in _SCHEMAS if params.get(key))
        read = [part for message in messages for part in parts.of_message(message)]
        self.kind = str(params.get("_type") or "model")
        """The client's class."""
        self.provider = str(metadata.get("ls_provider") or self.kind)
        self.model = str(metadata.get("ls_model_name") or params.get("model") or params.get("model_name") or self.kind)
        self.hosted = HostedModel(self.model, self.provider, url_in(params))
        self.chars = sum(part.weight for part in read) + len(schemas) + _FRAME_CHARS * len(messages)
        self.estimate = estimate_tokens(schemas) + sum(map(_estimate, read))
        self.shares: Counter[Source] = Counter()
        """The characters that came from each sender's message, with every copy counted."""
        self.sizes: dict[Source, int] = {}
        """The characters of its largest copy."""
        self.private = Counter({INSTRUCTIONS: _FRAME_CHARS * len(messages)})
        """The characters of its private input, by their keys in `Charge.sources`."""
        for key in filter(params.get, _SCHEMAS):
            if isinstance(tools := params[key], list | tuple):
                self.private.update({SCHEMA + schema_name(tool): len(_schema_text(tool)) for tool in tools})
            else:
                self.private[INSTRUCTIONS] += len(_schema_text(tools))
        self._streamed: list[UsageMetadata] = []

    def stream(self, usage: UsageMetadata) -> None:
        # Some clients announce a chunk that LangChain then announces again.
        if usage["input_tokens"] and not (self._streamed and self._streamed[-1] is usage):
            self._streamed = [*self._streamed[-1:], usage]

    def usage(self, reply: AIMessage, reported: Usage | None) -> Usage | None:
        """What the call used, or None if LangChain's cache answered it."""
        if len(self._streamed) > 1:
            # Input reported twice means running totals, which LangChain has added up.
            reply = reply.model_copy(update={"usage_metadata": self._streamed[-1]})
        if usage := read_usage(reply) or reported:
            return usage if usage.calls else None
        return estimate_usage((), reply, estimate_tokens).model_copy(update={"input_tokens": self.estimate})

    def sources(self, private_tokens: int, input_tokens: int) -> dict[str, int]:
        rest = self.chars - self.shares.total() - self.private.total()
        # Separators and rounding are no source of their own.
        unknown = rest if rest > self.chars // 50 else 0
        known = private_tokens - min(private_tokens, unknown * input_tokens // max(self.chars, 1))
        return by_source(self.private.items(), known, input_tokens / max(self.chars, 1))

    def readings(self, reader: str, input_tokens: int) -> list[tuple[Source, Reading]]:
        readings = []
        for source, chars in self.shares.items():
            tokens, size = (each * input_tokens // max(self.chars, 1) for each in (chars, self.sizes[source]))
            whole = max(tokens, source.message.generated_tokens)
            readings.append((source, Reading(source.message, "", reader not in source.readers, size, tokens, whole)))
            source.readers[reader] = None
        return readings


def replies_in(result: LLMResult | None) -> list[AIMessage]:
    """Every choice of one call, from a chat model or a completion model."""
    generations = result.generations[0] if result and result.generations else []
    messages = [each.message if isinstance(each, ChatGeneration) else AIMessage(each.text) for each in generations]
    return [message if isinstance(message, AIMessage) else AIMessage(message.content) for message in messages]


def reported_apart(result: LLMResult | None, error: BaseException | None) -> Usage | None:
    """Usage that is not on the reply: a completion model's, or that of a reply which the client refused to parse."""
    bodies = [reply.response_metadata.get("body") for reply in replies_in(result)]
    candidates = [
        (result.llm_output or {}).get("token_usage") if result else None,
        *(body.get("usage") for body in bodies if isinstance(body, dict)),
    ]
    if (refused := getattr(getattr(error, "completion", None), "usage", None)) is not None:
        candidates.append(refused.model_dump())
    for usage in candidates:
        if isinstance(usage, dict) and (usage.get("prompt_tokens") or usage.get("completion_tokens")):
            return Usage(
                calls=1,
                input_tokens=usage.get("prompt_tokens") or 0,
                cached_tokens=(usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0,
                cache_write_tokens=(usage.get("prompt_tokens_details") or {}).get("cache_write_tokens") or 0,
                output_tokens=usage.get("completion_tokens") or 0,
                reasoning_tokens=(usage.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0,
            )
    return None


def _schema_text(schema: Any) -> str:
    describe = getattr(schema, "model_json_schema", None)
    return json.dumps(describe() if describe else schema, default=str)


def _estimate(part: parts.Part) -> int:
    return part.weight // 4 if part.attachment else estimate_tokens(part.text)
