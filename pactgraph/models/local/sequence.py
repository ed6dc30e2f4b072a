"""A call's tokens, and how far the network has read them."""

from collections.abc import Sequence
from typing import Any

import torch

from pactgraph.models.local.weights import Weights

_PREFILL_CHUNK = 192
"""Tokens read in one pass: enough to keep the arithmetic efficient, and few enough to notice a cancellation soon."""


class TokenSequence:
    """The prompt, and then the reply so far. `cache` holds the first `read` tokens, and `logits` follow those."""

    def __init__(self, weights: Weights, prompt: Sequence[int]) -> None:
        self._weights, self._prompt_length = weights, len(prompt)
        self.tokens = list(prompt)
        self.read, self.cache = weights.recall(prompt)
        self.logits = torch.empty(0)

    @property
    def in_prompt(self) -> bool:
        return self.read < self._prompt_length

    def next_chunk(self) -> list[int]:
        return self.tokens[self.read : self.read + _PREFILL_CHUNK]

    def advance(self, logits: torch.Tensor, cache: Any) -> None:
        """Take the result of reading `next_chunk()`."""
        self.read += len(self.next_chunk())
        self.logits, self.cache = logits, cache

    def rewind(self) -> None:
        self.read, self.cache = 0, None

    def remember(self) -> None:
        """Let later calls reuse what was read."""
        self._weights.remember(self.tokens[: self.read], self._prompt_length, self.cache)
