"""PyTorch's tensors and dtypes as ours."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import optimization_hint

from opgraph.dtypes import BFLOAT16, DTYPES, Array, DType
from opgraph.errors import ShapeError

DTYPES_OF_TORCH = {getattr(torch, name): np.dtype(name) for name in DTYPES}


def dtype_of(x: Any) -> DType:
    """It refuses a tensor that we cannot hold."""
    if x.dtype not in DTYPES_OF_TORCH or x.layout != torch.strided or x.is_nested:
        raise ShapeError(f"tensors of {x.dtype if x.dtype not in DTYPES_OF_TORCH else x.layout} are not supported")
    return DTYPES_OF_TORCH[x.dtype]


def torch_dtype(dtype: DType) -> Any:
    return getattr(torch, dtype.name)


def check_shareable(x: Any) -> None:
    dtype_of(x)
    if x.device.type != "cpu":
        raise ShapeError(f"tensors on {x.device} are not supported")


def memory_order(x: Any) -> list[int]:
    """Its axes, the outermost in memory first. Its sizes may be symbolic."""
    steps = [optimization_hint(step, fallback=2**20) for step in x.stride()]
    is_plain = 0 in steps or torch._prims_common.is_contiguous_or_false(x)
    return sorted(range(x.ndim), key=lambda axis: 0 if is_plain else -steps[axis])


def reordered(x: Any, order: list[int]) -> Any:
    """The same values, with the axes in this order in memory."""
    return x.permute(order).contiguous().permute(np.argsort(order).tolist())


def is_whole(x: Any) -> bool:
    """Whether its elements fill its memory from the start, each once."""
    return bool(torch._prims_common.is_non_overlapping_and_dense_or_false(x) and x.storage_offset() == 0)


def shared(x: Any, order: list[int] | None = None) -> Array:
    """As a contiguous array with its axes in this order, over the same memory if possible."""
    if x.dtype == torch.bfloat16:  # which NumPy's DLPack lacks
        return shared(x.resolve_neg().view(torch.int16), order).view(BFLOAT16)
    array = np.from_dlpack(_Exported(x.resolve_neg()))  # `Tensor.numpy` would forbid resizing it ever after
    return np.asarray(array if order is None else array.transpose(order), order="C")


def as_tensor(array: Any) -> Any:
    """Over the same memory."""
    if array.dtype == BFLOAT16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


class _Exported(NamedTuple):
    """PyTorch's own `__dlpack__` is slow, and refuses a tensor that needs a gradient."""

    tensor: Any

    def __dlpack__(self, **_: Any) -> Any:
        return torch.utils.dlpack.to_dlpack(self.tensor)


def copied(x: Any) -> Array:
    dtype_of(x)
    return shared(x.cpu()).copy()
