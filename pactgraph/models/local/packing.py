"""Reads the new tokens of several calls in one pass through the network.

The tokens are packed end to end, so each weight is fetched once for all of them. Only attention tells them apart: it
runs for each call on that call's own cache. Nothing is padded, and nothing is copied when a call joins or leaves.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface, DynamicCache
from transformers.masking_utils import sdpa_mask
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

FAMILIES = ("gemma3_text", "granite", "llama", "mistral", "olmo2", "phi3", "qwen2", "qwen3", "qwen3_moe", "smollm3")
"""Model types whose tokens meet only in attention, and whose cache holds just what attention is given."""

_NAME = "pactgraph_packed_sdpa"
_sdpa = ALL_ATTENTION_FUNCTIONS["sdpa"]


def enable(network: Any) -> bool:
    """Prepare the network for `forward`, if its architecture allows that. Other passes run as they did."""
    if network.config.model_type not in FAMILIES:
        return False
    # These kinds of position change with the length of the longest sequence in the pass.
    if any(getattr(module, "rope_type", None) in ("dynamic", "longrope") for module in network.modules()):
        return False
    AttentionInterface.register(_NAME, _attend)
    AttentionMaskInterface.register(_NAME, sdpa_mask)
    network.set_attn_implementation(_NAME)
    return True


@torch.inference_mode()
def forward(network: Any, chunks: Sequence[Sequence[int]], caches: Sequence[Any]) -> list[tuple[Tensor, Any]]:
    """Read each chunk after the tokens in its cache. Returns for each the next token's logits, and the longer cache."""
    caches = [DynamicCache(config=network.config) if cache is None else cache for cache in caches]
    sizes = [len(chunk) for chunk in chunks]
    positions = [cache.get_seq_length() + n for cache, size in zip(caches, sizes, strict=True) for n in range(size)]
    output = network(
        input_ids=torch.tensor([[token for chunk in chunks for token in chunk]], device=network.device),
        position_ids=torch.tensor([positions], device=network.device),
        logits_to_keep=torch.tensor([end - 1 for end in accumulate(sizes)], device=network.device),
        use_cache=False,
        packed=(sizes, caches),
    )
    return list(zip(output.logits[0].float().cpu(), caches, strict=True))


def _attend(module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **options: Any) -> Any:
    if "packed" not in options:
        return _sdpa(module, query, key, value, mask, **options)
    sizes, caches = options.pop("packed")
    outputs = []
    parts = (torch.split(states, sizes, dim=-2) for states in (query, key, value))
    for cache, queries, keys, values in zip(caches, *parts, strict=True):
        keys, values = cache.update(keys, values, module.layer_idx)
        mask = _causal_mask(queries, keys, options.get("sliding_window"))
        outputs.append(_sdpa(module, queries, keys, values, mask, **options)[0])
    return torch.cat(outputs, dim=1), None


def _causal_mask(queries: Tensor, keys: Tensor, window: int | None) -> Tensor | None:
    new, total = queries.shape[-2], keys.shape[-2]
    if new == 1:  # It sees its whole cache, which keeps no more than the window.
        return None
    seen = queries.new_ones(1, 1, new, total, dtype=torch.bool).tril(total - new)
    return seen.triu(total - new - window + 1) if window else seen
