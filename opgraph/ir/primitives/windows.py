"""Sliding windows over images of shape (batch, *space, channels), without padding."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from opgraph.dtypes import Array
from opgraph.ir.core import Primitive, Shape, Shaped, Tensor
from opgraph.ir.primitives.sources import full
from opgraph.sizes import estimate, minimum, settled

_LONGEST_SUM = 256  # terms in one float32 accumulator, as in a reduction
_FEWEST_CHANNELS = 4  # that are worth a vector
_LEAST_SAVING = 2  # the factor by which pooling one axis at a time must cut the work


class Window(NamedTuple):
    kernel: Shape
    strides: Shape
    dilations: Shape

    @property
    def reaches(self) -> Shape:
        """How many cells it spans along each axis."""
        return tuple(dilation * (taps - 1) + 1 for taps, dilation in zip(self.kernel, self.dilations, strict=True))

    @property
    def taps(self) -> int:
        return math.prod(self.kernel)

    def positions(self, space: Sequence[int]) -> Shape:
        """How many times the window fits along each axis."""
        axes = zip(space, self.reaches, self.strides, strict=True)
        return tuple(settled((size - reach) // stride + 1) for size, reach, stride in axes)

    def pooled(self, shape: Sequence[int]) -> Shape:
        return (shape[0], *self.positions(shape[1:-1]), shape[-1])

    def first_taps(self, space: Sequence[int], margins: Shape) -> Array:
        """For each position, the number of its first tap past the `margins` at the start of each axis."""
        axes = zip(self.positions(space), margins, *self, strict=True)
        taps = [
            np.clip(-((np.arange(count) * stride - margin) // dilation), 0, kernel - 1)
            for count, margin, kernel, stride, dilation in axes
        ]
        return np.asarray(np.ravel_multi_index(np.ix_(*taps), self.kernel), np.int64)

    def cells(self, shape: Shape) -> Iterator[tuple[slice, ...]]:
        """For each tap, the part of such images that it visits."""
        for tap in np.ndindex(self.kernel):
            cuts = zip(tap, self.positions(shape[1:-1]), self.strides, self.dilations, strict=True)
            yield (slice(None), *(slice(t * d, t * d + n * s, s) for t, n, s, d in cuts))

    def stacked(self, x: Array) -> Array:
        """Of shape (batch, *positions, taps, channels)."""
        return np.stack([x[cells] for cells in self.cells(x.shape)], axis=-2)


class Windows(Primitive):
    """A view of shape (batch, *positions, *kernel, channels). A convolution is its product with the weights."""

    window: Window

    def result_shape(self, x: Tensor | Array) -> Shape:
        *outer, channels = self.window.pooled(x.shape)
        return (*outer, *self.window.kernel, channels)

    def evaluate(self, x: Array) -> Array:
        return self.window.stacked(x).reshape(self.result_shape(x))

    def vjp(self, dy: Tensor, y: Tensor, x: Tensor) -> list[Tensor]:
        return [fold(dy, self.window, x.shape)]


class Fold(Shaped):
    """Adds overlapping windows up into images: the transpose of `Windows`."""

    window: Window

    def evaluate(self, patches: Array) -> Array:
        images = np.zeros(self.shape)
        stacked = patches.reshape(*self.window.pooled(self.shape)[:-1], self.window.taps, self.shape[-1])
        for tap, cells in enumerate(self.window.cells(self.shape)):
            images[cells] += stacked[..., tap, :]
        return images

    def vjp(self, dy: Tensor, y: Tensor, patches: Tensor) -> list[Tensor]:
        return [windows(dy, self.window)]

    def flops(self, y: Tensor, patches: Tensor) -> int:
        return patches.size


class Pool(Primitive, abstract=True):
    window: Window

    def result_shape(self, *inputs: Tensor) -> Shape:
        return self.window.pooled(inputs[-1].shape)

    def flops(self, y: Tensor, *inputs: Tensor) -> int:
        return math.prod(self.window.pooled(inputs[-1].shape)) * self.window.taps


class PoolSum(Pool):
    def evaluate(self, x: Array) -> Any:
        return self.window.stacked(x).sum(-2, np.float64)

    def vjp(self, dy: Tensor, y: Tensor, x: Tensor) -> list[Tensor]:
        each_tap = dy.reshape(*y.shape[:-1], *(1 for _ in self.window.kernel), y.shape[-1])
        return [fold(each_tap.broadcast_to(windows(x, self.window).shape), self.window, x.shape)]


class PoolPick(Pool):
    """From each window of `values`, the element at which `keys` first has its maximum or a NaN."""

    margins: Shape
    """The padding at the start of each axis. The search begins past it, so that it wins no tie."""

    def winners(self, keys: Array) -> Any:
        firsts = self.window.first_taps(keys.shape[1:-1], self.margins)
        return np.maximum(self.window.stacked(keys).argmax(-2, keepdims=True), firsts[..., None, None])

    def evaluate(self, values: Array, keys: Array) -> Array:
        return np.take_along_axis(self.window.stacked(values), self.winners(keys), -2)[..., 0, :]

    def vjp(self, dy: Tensor, y: Tensor, values: Tensor, keys: Tensor) -> list[Tensor]:
        return [_summing(PoolRoute(self.window, self.margins), _overlaps(self.window, keys.shape), dy, keys)]


class PoolRoute(PoolPick):
    """Adds each element of `pooled` to the place that it was picked from: the transpose of `PoolPick`."""

    def result_shape(self, *inputs: Tensor) -> Shape:
        return inputs[-1].shape

    def evaluate(self, pooled: Array, keys: Array) -> Array:
        patches = np.zeros_like(self.window.stacked(keys))
        np.put_along_axis(patches, self.winners(keys), pooled[..., None, :], -2)
        return Fold(keys.shape, self.window).evaluate(patches)

    def vjp(self, dy: Tensor, y: Tensor, pooled: Tensor, keys: Tensor) -> list[Tensor]:
        return [PoolPick(self.window, self.margins)(dy, keys)]


def windows(x: Tensor, window: Window) -> Tensor:
    is_pointwise = set(window.kernel + window.strides) == {1}
    return x.reshape(*Windows(window).result_shape(x)) if is_pointwise else Windows(window)(x)


def fold(patches: Tensor, window: Window, shape: Shape) -> Tensor:
    if not patches.size:
        return full(shape, 0, patches.dtype)
    return _summing(Fold(shape, window), _overlaps(window, shape), patches)


def pool_sum(x: Tensor, window: Window) -> Tensor:
    return _pooled(x, window, (0,) * len(window.kernel), lambda x, window, _: _summing(PoolSum(window), window.taps, x))


def pool_max(x: Tensor, window: Window, margins: Shape) -> Tensor:
    return _pooled(x, window, margins, lambda x, window, margins: PoolPick(window, margins)(x, x))


def _pooled(x: Tensor, window: Window, margins: Shape, pool: Callable[[Tensor, Window, Shape], Tensor]) -> Tensor:
    """One axis at a time, if windows are large and overlap, or if there are too few channels to fill a vector.

    The last axis goes first, so that ties fall as in the whole window.
    """
    has_few_channels = estimate(x.shape[-1]) < min(_FEWEST_CHANNELS, window.taps / 4)
    space, positions = ([estimate(size) for size in shape[1:-1]] for shape in (x.shape, window.pooled(x.shape)))
    by_axes = sum(taps * math.prod(space[:axis] + positions[axis:]) for axis, taps in enumerate(window.kernel))
    saves_work = window.taps * math.prod(positions) >= _LEAST_SAVING * by_axes
    if not (has_few_channels or saves_work) or not x.size:
        return pool(x, window, margins)
    for axis in reversed(range(len(window.kernel))):
        if has_few_channels:  # all other axes serve as channels
            moved, own = x.moveaxis(1 + axis, 0), Window(*(each[axis : axis + 1] for each in window))
            lines = pool(moved.reshape(1, moved.shape[0], -1), own, margins[axis : axis + 1])
            x = lines.reshape(lines.shape[1], *moved.shape[1:]).moveaxis(0, 1 + axis)
        else:
            x = pool(x, Window(*(_only(each, axis, 1) for each in window)), _only(margins, axis, 0))
    return x


def _only(sizes: Shape, axis: int, others: int) -> Shape:
    return tuple(size if each == axis else others for each, size in enumerate(sizes))


def _overlaps(window: Window, shape: Shape) -> int:
    """At most this many windows cover one cell of such images."""
    return math.prod(map(minimum, window.kernel, window.positions(shape[1:-1])))


def _summing(primitive: Primitive, terms: int, *inputs: Tensor) -> Tensor:
    """Applies a primitive whose kernel adds so many terms one by one. A long sum is made in float64, for accuracy."""
    dtype = inputs[0].dtype
    return primitive(*(x.astype("float64" if terms > _LONGEST_SUM else dtype) for x in inputs)).astype(dtype)
