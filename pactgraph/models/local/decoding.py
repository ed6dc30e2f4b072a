"""Writes one reply: reads what is new in the prompt, lets the model think, then holds it to the form."""

import re
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from llguidance import LLMatcher

from pactgraph.errors import ModelError
from pactgraph.models.local.reply import Delta, ReplyStream
from pactgraph.models.local.request import LocalRequest
from pactgraph.models.local.sequence import TokenSequence
from pactgraph.models.local.weights import Weights
from pactgraph.models.tool_calls import CALL
from pactgraph.protocols.wrappers import FRAMING, REASONING

_MARKERS = " ".join([*FRAMING, *(marker for each in REASONING for marker in each.opens + each.closes + each.ends)])
_MARKS_A_CALL = re.compile(r"tool|call|python|args", re.IGNORECASE)


@dataclass(frozen=True)
class Decoded:
    finish_reason: Literal["stop", "length"]
    cached_tokens: int
    output_tokens: int
    reasoning_tokens: int


class Decoding:
    """One call's progress. `check` is called before each pass through the network, and raises to end the call."""

    def __init__(self, weights: Weights, request: LocalRequest, check: Callable[[], None]) -> None:
        self._weights, self._request, self._check = weights, request, check
        self._sequence = TokenSequence(weights, request.prompt)
        self._reply = ReplyStream(opened=request.opened, stop=request.options.stop)
        self._random = torch.Generator()
        if request.options.seed is None:
            self._random.seed()
        else:
            self._random.manual_seed(request.options.seed % 2**64)

    def run(self, emit: Callable[[Delta], None]) -> Generator[TokenSequence, None, Decoded]:
        """Yields the sequence for each pass that it needs."""
        weights, request, reply, sequence = self._weights, self._request, self._reply, self._sequence
        cached, written, reasoning, public = sequence.read, 0, 0, 0
        finish: Literal["stop", "length"] = "stop"
        text = _Detokenizer(weights)
        for token in self._choose():
            if written == request.max_tokens:
                finish = "length"
                break
            if token is None:
                while sequence.read < len(sequence.tokens):
                    self._check()
                    yield sequence
                continue
            sequence.tokens.append(token)
            written += 1
            if token in weights.end_tokens:
                break
            was_thinking = reply.thinking
            emit(reply.add(text.add(token)))
            if was_thinking or reply.thinking:
                reasoning = written - public
            elif reply.answering:
                public += 1
            if reply.stopped:
                break
        emit(reply.add("", last=True))
        sequence.remember()
        return Decoded(finish, cached, written, reasoning)

    def _choose(self) -> Iterator[int | None]:
        """The reply's tokens. None asks for logits before each sample, so that a reply at its cap pays for no more."""
        request = self._request
        if request.opener and not request.opened and (request.regex or request.call_grammar):
            tag = self._weights.encode(request.opener)
            yield None
            if self._sample() == tag[0]:
                yield from tag
        thought = self._reply.thinking
        while self._reply.thinking:
            yield None
            yield self._sample()
        # Models are trained to leave a blank line after their reasoning.
        if request.regex:
            regex = rf"\n{{0,2}}({request.regex})" if thought else request.regex
            yield from self._constrained(LLMatcher.grammar_from_regex(regex))
        elif request.call_grammar:
            # Outside the grammar, because to llguidance a tag with a token of its own is not text.
            yield from self._weights.encode("\n\n" + CALL if thought else CALL)
            yield from self._constrained(LLMatcher.grammar_from_lark(request.call_grammar))
        else:
            while True:
                yield None
                yield self._sample()

    def _constrained(self, grammar: str) -> Iterator[int | None]:
        matcher = LLMatcher(self._weights.grammar_tokenizer, grammar, log_level=0)
        while not matcher.is_stopped():
            # Forced tokens wait in the sequence, and are read together when the model next has a choice.
            tokens = matcher.compute_ff_tokens()
            if not tokens:
                yield None
                allowed = torch.frombuffer(bytearray(matcher.compute_logit_bias()), dtype=torch.uint8) > 0
                tokens = [self._sample(allowed)]
            if matcher.consume_tokens(tokens):
                yield from tokens
        if matcher.is_error():
            reason = " ".join(matcher.get_error().split())[:200]
            raise ModelError(f"The reply's form or tool schema could not be enforced ({reason}): use a simpler one.")

    def _sample(self, allowed: torch.Tensor | None = None) -> int:
        logits, options = self._sequence.logits, self._request.options
        if allowed is not None:
            logits = logits.masked_fill(~allowed[: len(logits)], -torch.inf)
        if not options.temperature:
            return int(logits.argmax())
        chances, tokens = ((logits - logits.max()).double() / options.temperature).softmax(0).sort(descending=True)
        chances = chances.masked_fill(chances.cumsum(0) - chances >= options.top_p, 0)
        return int(tokens[torch.multinomial(chances, 1, generator=self._random)])


class _Detokenizer:
    """Decodes tokens one by one. A character may span several, and a token's spacing may depend on the one before."""

    def __init__(self, weights: Weights) -> None:
        self._decode: Callable[[Sequence[int]], str] = weights.decode
        self._hidden = {
            token
            for token, added in weights.tokenizer.added_tokens_decoder.items()
            if added.special and added.content not in _MARKERS and not _MARKS_A_CALL.search(added.content)
        }
        self._before: list[int] = []
        self._pending: list[int] = []

    def add(self, token: int) -> str:
        if token in self._hidden:
            return ""
        self._pending.append(token)
        text = self._decode(self._before + self._pending)[len(self._decode(self._before)) :]
        if text.endswith("\N{REPLACEMENT CHARACTER}"):
            return ""
        self._before, self._pending = self._pending, []
        return text
