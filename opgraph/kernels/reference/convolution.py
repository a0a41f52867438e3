"""Convolution and its two transposes by their definitions, a tap at a time, in float64."""

import itertools
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from opgraph.kernels.lazy.convolution import Convolution
from opgraph.kernels.lazy.tensor import Shape

Array: TypeAlias = NDArray[Any]
Index: TypeAlias = tuple[Any, ...]


def convolve(shape: Shape, x: Array, w: Array, how: Convolution) -> Array:
    y = np.zeros(shape)
    for cells, pixels, tap in _terms(x.shape, shape, how):
        y[pixels] += x[cells].astype(np.float64) @ w[tap].T
    return y


def convolve_back(shape: Shape, y: Array, w: Array, how: Convolution) -> Array:
    x = np.zeros(shape)
    for cells, pixels, tap in _terms(shape, y.shape, how):
        x[cells] += y[pixels].astype(np.float64) @ w[tap]
    return x


def correlate(shape: Shape, x: Array, y: Array, how: Convolution) -> Array:
    w, summed = np.zeros(shape), list(range(x.ndim - 1))
    for cells, pixels, tap in _terms(x.shape, y.shape, how):
        w[tap] = np.tensordot(y[pixels].astype(np.float64), x[cells], (summed, summed))
    return w


def _terms(x_shape: Shape, y_shape: Shape, how: Convolution) -> Iterator[tuple[Index, Index, Index]]:
    """For each group and tap: the cells of the images that it reads, the results that they go to, and its weights."""
    channels, filters = x_shape[-1] // how.groups, y_shape[-1] // how.groups
    for group, tap in itertools.product(range(how.groups), np.ndindex(how.window.kernel)):
        cells, pixels = [], []
        for axis, (start, _) in enumerate(how.pads):
            read = np.arange(y_shape[1 + axis]) * how.window.strides[axis] + tap[axis] * how.window.dilations[axis]
            (inside,) = np.nonzero((read >= start) & (read < start + x_shape[1 + axis]))
            cells.append(read[inside] - start)
            pixels.append(inside)
        own_channels, own_filters = (slice(group * count, (group + 1) * count) for count in (channels, filters))
        every_image = slice(None)
        yield (
            (every_image, *np.ix_(*cells), own_channels),
            (every_image, *np.ix_(*pixels), own_filters),
            (own_filters, *tap),
        )
