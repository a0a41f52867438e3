"""Layers that we put whole into a traced graph, since PyTorch would take them apart, or keep large tensors for them."""

from typing import Any

import torch
import torch.nn.functional as F
from torch._subclasses import FakeTensor
from torch.fx import Node

from opgraph.pytorch import tensors
from opgraph.pytorch.calls import random_key
from opgraph.pytorch.converters.images import window
from opgraph.pytorch.operators import to_torch

_ATTENTION, _KEYED_ATTENTION, _FC, _MAX_POOL = map(to_torch, ["Attention", "KeyedAttention", "FC", "MaxPool"])
_FLOATS = torch.float16, torch.bfloat16, torch.float32, torch.float64


def put_into(module: torch.fx.GraphModule) -> None:
    graph = module.graph
    if graph.find_nodes(op="call_function", target=torch._functorch.predispatch._make_dual):
        return  # our operators have no forward-mode derivatives
    for node in graph.nodes:
        if node.op == "call_function" and node.target in _SUBSTITUTES and _can_be_ours(node):
            order = tensors.memory_order(_example_of(node))
            node.target = _SUBSTITUTES[node.target]
            if order != sorted(order):  # the program may take views that rely on PyTorch's strides
                with graph.inserting_after(node):
                    reordered = graph.call_function(tensors.reordered)
                node.replace_all_uses_with(reordered)
                reordered.args = node, order
    module.recompile()


def _example_of(node: Node) -> Any:
    return node.meta.get("example_value")


def _can_be_ours(node: Node) -> bool:
    """Whether its tensors are plain ones. Those of a subclass, or inside `torch.func`, have another type."""
    inputs = [x for x in map(_example_of, node.all_input_nodes) if isinstance(x, torch.Tensor)]
    if any(user.op == "call_method" and user.target.endswith("_") for user in node.users):
        return False  # a method such as `transpose_` may have changed the example's strides
    return all(
        type(x) is FakeTensor and x.device.type == "cpu" and x.layout == torch.strided and not x.is_nested
        for x in (_example_of(node), *inputs)
    )


def _keeps_float_dtype(x: Any) -> bool:
    return x.dtype in _FLOATS and not torch.is_autocast_enabled("cpu")


def attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **keywords: Any,
) -> Any:
    inputs, scale = [x for x in (query, key, value, attn_mask) if x is not None], keywords.get("scale")
    is_fixed = all(type(each) in (bool, int, float) for each in (dropout_p, is_causal, scale or 0))
    has_one_dtype = all(x.dtype in (query.dtype, torch.bool) for x in inputs)
    if not (is_fixed and has_one_dtype and dropout_p < 1 and _keeps_float_dtype(query)):
        return F.scaled_dot_product_attention(query, key, value, attn_mask, dropout_p, is_causal, **keywords)
    if dropout_p:
        return _KEYED_ATTENTION(
            random_key().to(torch.uint64), *inputs, dropout=dropout_p, causal=is_causal, scale=scale
        )
    return _ATTENTION(*inputs, causal=is_causal, scale=scale)


def linear(input: Any, weight: Any, bias: Any = None) -> Any:
    """Tracing its reshapes would take longer than all else."""
    inputs = [x for x in (input, weight, bias) if x is not None]
    is_usual = input.ndim > 1 and weight.ndim == 2 and (bias is None or bias.shape == weight.shape[:1])
    return _FC(*inputs, axis=-1) if is_usual and _keeps_float_dtype(input) else F.linear(input, weight, bias)


def max_pool(
    input: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    sizes: Any = [
        each if isinstance(each, list | tuple) else [each] for each in (kernel_size, stride or (), padding, dilation)
    ]
    is_fixed = all(type(size) is int for each in sizes for size in each)
    if return_indices or not (is_fixed and input.ndim == 4 and _keeps_float_dtype(input)):
        return F.max_pool2d(input, kernel_size, stride, padding, dilation, ceil_mode, return_indices)
    return _MAX_POOL(input, **window(2, *[*sizes, ceil_mode]))


_SUBSTITUTES = {F.scaled_dot_product_attention: attention, F.linear: linear, F.max_pool2d: max_pool}
