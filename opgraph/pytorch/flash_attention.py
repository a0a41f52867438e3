"""PyTorch's fused attention for the CPU and its backward, decomposed into our Attention and its gradient.

A graph holds them where `substitutes` cannot reach: inside `nn.MultiheadAttention`, and under autocast. PyTorch's own
decomposition is only for export. It gives the weights in place of the logsumexp, so the gradients would be wrong.
"""

from math import inf
from typing import Any

import torch

from opgraph.pytorch.operators import to_torch

_ATTENTION, _GRADIENT = to_torch("Attention"), to_torch("AttentionGradient")


def forward(
    q: Any, k: Any, v: Any, dropout_p: float = 0, is_causal: bool = False, *, attn_mask: Any = None, scale: Any = None
) -> Any:
    if dropout_p or isinstance(scale, torch.SymFloat):
        return NotImplemented
    y = _ATTENTION(q, k, v, *_masks(q, attn_mask), causal=is_causal, scale=scale)
    return _strided_like(q, y), _logsumexp(q, k, is_causal, attn_mask, scale)


def backward(
    dy: Any,
    q: Any,
    k: Any,
    v: Any,
    y: Any,
    logsumexp: Any,
    dropout_p: float,
    is_causal: bool,
    *,
    attn_mask: Any = None,
    scale: Any = None,
) -> Any:
    if dropout_p or isinstance(scale, torch.SymFloat):
        return NotImplemented
    return _GRADIENT(q, k, v, *_masks(q, attn_mask), dy, wrt=[0, 1, 2], causal=is_causal, scale=scale, outputs=3)


def _masks(q: Any, mask: Any) -> list[Any]:
    return [] if mask is None else [mask.to(q.dtype)]


def _strided_like(q: Any, y: Any) -> Any:
    """The program may take views that rely on these strides."""
    return torch.ops.aten.copy(torch.empty_like(q), y)


def _logsumexp(q: Any, k: Any, is_causal: bool, mask: Any, scale: float | None) -> Any:
    """Our gradient does not read it, so it is dropped from the graph unless the program does."""
    wide = torch.promote_types(q.dtype, torch.float32)
    keys = k.repeat_interleave(q.shape[1] // k.shape[1], 1)
    scores = q.to(wide) @ keys.to(wide).mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    if mask is not None:
        scores = scores + mask
    if is_causal:
        scores = scores.masked_fill(torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1), -inf)
    total = scores.logsumexp(-1)
    return total.masked_fill(total == -inf, 0)  # as PyTorch has it for a row that is all masked


DECOMPOSITIONS: dict[Any, Any] = {
    torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default: forward,
    torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward.default: backward,
}
