"""Sliding windows over images of shape (batch, *space, channels), without padding."""

from collections.abc import Sequence
from typing import NamedTuple

from opgraph.kernels.lazy.tensor import Shape, Tensor, full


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


def windows(x: Tensor, window: Window) -> Tensor:
    """A view of shape (batch, *positions, *kernel, channels). A convolution is its product with the weights."""
    *outer, channels = window.pooled(x.shape)
    shape = (*outer, *window.kernel, channels)
    if set(window.kernel + window.strides) == {1}:
        return x.reshape(*shape)
    return Tensor("windows", [x], shape, x.dtype, window)


def fold(patches: Tensor, window: Window, shape: Sequence[int]) -> Tensor:
    """Adds overlapping windows up into images of `shape`: the transpose of `windows`."""
    return Tensor("fold", [patches], shape, patches.dtype, window) if patches.size else full(shape, 0, patches.dtype)


def pool_sum(x: Tensor, window: Window) -> Tensor:
    return Tensor("pool_sum", [x], window.pooled(x.shape), x.dtype, window)


def pool_pick(values: Tensor, keys: Tensor, window: Window) -> Tensor:
    """From each window of `values`, the element at which `keys` first has its maximum or a NaN."""
    return Tensor("pool_pick", [values, keys], window.pooled(keys.shape), values.dtype, window)


def pool_route(pooled: Tensor, keys: Tensor, window: Window) -> Tensor:
    """Adds each element of `pooled` to the place that it was picked from: the transpose of `pool_pick`."""
    return Tensor("pool_route", [pooled, keys], keys.shape, pooled.dtype, window)
