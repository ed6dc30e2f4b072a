"""Float32 arithmetic on bfloat16 weights, for CPUs.

Writing a token is bound by memory, so it is fastest on the checkpoint's own two-byte weights. Reading a prompt is
bound by arithmetic, and many CPUs have none for bfloat16: there it is several times slower than float32. Widening
a block of weights just before it is used gets the better speed of each, and the weights stay mapped from disk.
"""

from typing import Any

import torch
from torch import Tensor, nn

_BLOCK = 1024 * 1024
"""Weights widened at a time: few enough to stay in the CPU's cache, and enough that threads seldom wait."""
_FEW_ROWS = 2
"""Up to this many tokens, rounding the inputs is faster than widening the weights."""


class WideningLinear(nn.Module):
    """A linear layer with bfloat16 weights and float32 inputs and outputs."""

    def __init__(self, linear: nn.Linear, scratch: Tensor, *, exact: bool) -> None:
        super().__init__()
        self.weight, self.bias = linear.weight, linear.bias
        self.scratch, self.exact = scratch, exact

    def forward(self, inputs: Tensor) -> Tensor:
        height, width = self.weight.shape
        rows = inputs.reshape(-1, width).float()
        if len(rows) <= _FEW_ROWS and not self.exact:
            outputs = nn.functional.linear(rows.to(self.weight.dtype), self.weight).float()
        else:
            # Weights on the left: for a handful of tokens, BLAS is over twice as fast this way round.
            columns = rows.new_empty(height, len(rows))
            step = len(self.scratch) // width
            for block, target in zip(torch.split(self.weight, step), torch.split(columns, step), strict=True):
                torch.mm(self.scratch[: block.numel()].view(block.shape).copy_(block), rows.T, out=target)
            outputs = columns.T.contiguous()
        if self.bias is not None:
            outputs += self.bias
        return outputs.view(*inputs.shape[:-1], height)


def widen(model: nn.Module, head: nn.Module | None, *, exact: bool = False) -> None:
    """Make a bfloat16 model compute in float32. Its layers share a buffer, so only one thread may run it at a time.

    Unless `exact`, a pass of very few tokens is rounded, so a token's logits depend a little on what shares its pass.
    """
    scratch = torch.empty(_BLOCK, dtype=torch.float32)
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if type(child) is nn.Linear:
                # Logits rounded to bfloat16 would often tie.
                setattr(parent, name, WideningLinear(child, scratch, exact=exact or child is head))
    for module in model.modules():
        if isinstance(module, nn.Embedding):
            module.register_forward_hook(lambda _module, _inputs, output: output.float())
        elif not isinstance(module, WideningLinear):
            for parameter in module.parameters(recurse=False):
                parameter.data = parameter.data.float()


def widen_logits(model: Any) -> None:
    """Make only a bfloat16 model's last layer compute in float32, so that its logits do not tie."""
    if type(head := model.get_output_embeddings()) is nn.Linear:
        model.set_output_embeddings(WideningLinear(head, torch.empty(_BLOCK, dtype=torch.float32), exact=True))
