"""Sliding windows over images of shape (batch, *space, channels), without padding."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from opgraph.kernels.lazy.tensor import Shape, Tensor, full

_LONGEST_SUM = 256  # terms in one float32 accumulator, as in a reduction


class Window(NamedTuple):
    kernel: Shape
    strides: Shape
    dilations: Shape

    @property
    def reaches(self) -> Shape:
        """How many cells it spans along each axis."""
        return tuple(dilation * (taps - 1) + 1 for taps, dilation in zip(self.kernel, self.dilations, strict=True))

    def positions(self, space: Sequence[int]) -> Shape:
        """How many times the window fits along each axis."""
        axes = zip(space, self.reaches, self.strides, strict=True)
        return tuple((size - reach) // stride + 1 for size, reach, stride in axes)

    def pooled(self, shape: Sequence[int]) -> Shape:
        return (shape[0], *self.positions(shape[1:-1]), shape[-1])

    def first_taps(self, space: Sequence[int], margins: Shape) -> NDArray[np.int64]:
        """For each position, the number of its first tap past the `margins` at the start of each axis."""
        axes = zip(self.positions(space), margins, *self, strict=True)
        taps = [
            np.clip(-((np.arange(count) * stride - margin) // dilation), 0, kernel - 1)
            for count, margin, kernel, stride, dilation in axes
        ]
        return np.asarray(np.ravel_multi_index(np.ix_(*taps), self.kernel), np.int64)


def windows(x: Tensor, window: Window) -> Tensor:
    """A view of shape (batch, *positions, *kernel, channels). A convolution is its product with the weights."""
    *outer, channels = window.pooled(x.shape)
    shape = (*outer, *window.kernel, channels)
    if set(window.kernel + window.strides) == {1}:
        return x.reshape(*shape)
    return Tensor("windows", [x], shape, x.dtype, window)


def fold(patches: Tensor, window: Window, shape: Sequence[int]) -> Tensor:
    """Adds overlapping windows up into images of `shape`: the transpose of `windows`."""
    if not patches.size:
        return full(shape, 0, patches.dtype)
    return _summing("fold", [patches], shape, _overlaps(window, shape), window)


def pool_sum(x: Tensor, window: Window) -> Tensor:
    return _summing("pool_sum", [x], window.pooled(x.shape), math.prod(window.kernel), window)


def pool_pick(values: Tensor, keys: Tensor, window: Window, margins: Shape) -> Tensor:
    """From each window of `values`, the element at which `keys` first has its maximum or a NaN.

    The search begins past the `margins`, so padding of minus infinity wins no tie.
    """
    return Tensor("pool_pick", [values, keys], window.pooled(keys.shape), values.dtype, window, margins)


def pool_route(pooled: Tensor, keys: Tensor, window: Window, margins: Shape) -> Tensor:
    """Adds each element of `pooled` to the place that it was picked from: the transpose of `pool_pick`."""
    return _summing("pool_route", [pooled, keys], keys.shape, _overlaps(window, keys.shape), window, margins)


def _overlaps(window: Window, shape: Sequence[int]) -> int:
    """At most this many windows cover one cell of such images."""
    return math.prod(map(min, window.kernel, window.positions(shape[1:-1])))


def _summing(op: str, inputs: Sequence[Tensor], shape: Sequence[int], terms: int, *attrs: object) -> Tensor:
    """These kernels add their terms one by one, which for many is accurate only in float64."""
    dtype = "float64" if terms > _LONGEST_SUM else inputs[0].dtype
    return Tensor(op, [x.astype(dtype) for x in inputs], shape, dtype, *attrs).astype(inputs[0].dtype)
