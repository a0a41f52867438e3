"""Which of PyTorch's decompositions are used: those of the operators that have no converter."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions

from opgraph.pytorch import flash_attention
from opgraph.pytorch.converters import CONVERTERS, overloads
from opgraph.pytorch.converters.layers import is_plain_cross_entropy

_BEYOND_THE_CORE = """
    addmv dist ldexp narrow_copy permute_copy unbind_copy.int view_copy new_empty_strided tril_indices triu_indices
    upsample_nearest2d.vec upsample_nearest2d upsample_bicubic2d upsample_bilinear2d.vec upsample_bilinear2d
    upsample_trilinear3d native_batch_norm _batch_norm_no_update _batch_norm_with_update_functional batch_norm_backward
"""


def _completed(table: Any) -> dict[Any, Callable[..., Any]]:
    every = {**get_decompositions(list(overloads(_BEYOND_THE_CORE))), **dict(table.items())}
    return {op: decomposition for op, decomposition in every.items() if op not in CONVERTERS}


def for_export() -> dict[Any, Callable[..., Any]]:
    usual, cross_entropy = torch.export.default_decompositions(), torch.ops.aten.cross_entropy_loss.default
    spelled = usual[cross_entropy]
    unless_plain = {cross_entropy: lambda *args: NotImplemented if is_plain_cross_entropy(*args) else spelled(*args)}
    return _completed(usual) | unless_plain


@functools.cache
def for_compile() -> dict[Any, Callable[..., Any]]:
    return _completed(core_aten_decompositions()) | flash_attention.DECOMPOSITIONS
