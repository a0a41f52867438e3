"""PyTorch's tensors and dtypes as ours."""

from typing import Any

import numpy as np
import torch

from opgraph.dtypes import DTYPES, Array, DType
from opgraph.errors import ShapeError

DTYPES_OF_TORCH = {getattr(torch, name): np.dtype(name) for name in DTYPES}


def dtype_of(x: Any) -> DType:
    """Of a tensor that we can hold."""
    if x.dtype not in DTYPES_OF_TORCH or x.layout != torch.strided or x.is_nested:
        raise ShapeError(f"tensors of {x.dtype if x.dtype not in DTYPES_OF_TORCH else x.layout} are not supported")
    return DTYPES_OF_TORCH[x.dtype]


def torch_dtype(dtype: DType) -> Any:
    return getattr(torch, dtype.name)


def check_shareable(x: Any) -> None:
    dtype_of(x)
    if x.device.type != "cpu":
        raise ShapeError(f"tensors on {x.device} are not supported")


def shared(x: Any) -> Array:
    """The same memory, if the tensor is contiguous. `Tensor.numpy` would forbid resizing it ever after."""
    return np.from_dlpack(x.detach().resolve_neg().contiguous())


def copied(x: Any) -> Array:
    dtype_of(x)
    return shared(x.cpu()).copy()
