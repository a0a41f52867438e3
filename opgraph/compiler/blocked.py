"""Images of logical shape (N, C, H, W) that a user has asked to store in another layout."""

from typing import Any

import numpy as np

from opgraph import ir
from opgraph.dims import fixed, number
from opgraph.dtypes import Array
from opgraph.ir import Tensor
from opgraph.ir.primitives.math import where
from opgraph.schema import PLAIN, Layout, TensorSpec
from opgraph.sizes import ceil_divide

_BLOCKS: dict[Layout, int] = {"nChw8c": 8, "nChw16c": 16}


def storage_shape(spec: TensorSpec) -> tuple[int, ...]:
    if spec.layout == PLAIN:
        return fixed(spec.shape)
    n, c, h, w = fixed(spec.shape)
    block = _BLOCKS.get(spec.layout)
    return (n, ceil_divide(c, block), h, w, block) if block else (n, h, w, c)


def to_storage(x: Tensor, spec: TensorSpec) -> Tensor:
    """x in the layout of `spec`. It may be smaller than `spec`, and then stays fit for broadcasting."""
    if spec.layout == PLAIN:
        return x
    n, c, h, w = shape = (1,) * (4 - x.ndim) + x.shape
    if spec.layout not in _BLOCKS:
        return x.reshape(*shape).moveaxis(1, -1)
    block = _BLOCKS[spec.layout] if c == spec.shape[1] else 1
    padded = ir.pad(x.reshape(*shape), [(0, 0), (0, -c % block), (0, 0), (0, 0)])
    return padded.reshape(n, padded.shape[1] // block, block, h, w).moveaxis(2, -1)


def to_logical(stored: Tensor, spec: TensorSpec) -> Tensor:
    if spec.layout == PLAIN:
        return stored
    if spec.layout not in _BLOCKS:
        return stored.moveaxis(-1, 1)
    n, blocks, h, w, block = stored.shape
    return stored.moveaxis(-1, 2).reshape(n, blocks * block, h, w).cut(1, 0, number(spec.shape[1]))


def stored_like(stored: Tensor, spec: TensorSpec, image: TensorSpec) -> Tensor:
    """A tensor that is stored as `spec`, in the layout of `image`."""
    is_alike = (spec.layout, spec.shape) == (image.layout, image.shape)
    return stored if is_alike else to_storage(to_logical(stored, spec), image)


def logical_array(stored: Any, spec: TensorSpec) -> Array:
    return np.asarray(stored) if spec.layout == PLAIN else ir.value_of(to_logical(ir.constant(stored), spec))


def with_zero_padding(stored: Tensor, spec: TensorSpec) -> Tensor:
    """Clears what a formula wrote in the channels that only fill the last block."""
    if spec.layout not in _BLOCKS or spec.shape[1] % _BLOCKS[spec.layout] == 0:
        return stored
    _, blocks, _, _, block = stored.shape
    return where(ir.iota((1, blocks, 1, 1, block)) < number(spec.shape[1]), stored, ir.constant(0, stored.dtype))
