"""The other primitives in NumPy. Each takes the result's shape, then its inputs, then its attributes."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from opgraph.errors import DataError
from opgraph.kernels.lazy.assembly import Region
from opgraph.kernels.lazy.tensor import Shape
from opgraph.kernels.lazy.windows import Window
from opgraph.kernels.reference import convolution

Array: TypeAlias = NDArray[Any]


def _slices(region: Region) -> tuple[slice, ...]:
    return tuple(
        slice(span.start, span.stop if span.stop >= 0 else None, span.step) if span else slice(0) for span in region
    )


def _sum(shape: Shape, x: Array, axes: Shape) -> Any:
    return x.sum(axes, np.float64 if x.dtype.kind == "f" else x.dtype, keepdims=True)


def _iota(shape: Shape, steps: Shape) -> Any:
    terms = (index * step for index, step in zip(np.indices(shape, sparse=True), steps, strict=True))
    return sum(terms, np.zeros(shape, int))


def _mosaic(shape: Shape, *pieces_then_regions: Any) -> Array:
    *pieces, regions = pieces_then_regions
    whole = np.empty(shape, pieces[0].dtype)
    for piece, region in zip(pieces, regions, strict=True):
        whole[_slices(region)] = piece
    return whole


def _contract(shape: Shape, a: Array, b: Array, a_axes: Shape, b_axes: Shape, result_axes: Shape) -> Any:
    return np.einsum(a.astype(np.float64), a_axes, b.astype(np.float64), b_axes, result_axes, optimize=True)


def _taps(shape: Shape, window: Window) -> Iterator[tuple[slice, ...]]:
    """For each cell of the kernel, the part of an image that it visits."""
    counts = window.positions(shape[1:-1])
    for tap in np.ndindex(window.kernel):
        cuts = zip(tap, counts, window.strides, window.dilations, strict=True)
        yield (slice(None), *(slice(t * d, t * d + n * s, s) for t, n, s, d in cuts))


def _stacked(x: Array, window: Window) -> Array:
    """Shape (batch, *positions, taps, channels)."""
    return np.stack([x[tap] for tap in _taps(x.shape, window)], axis=-2)


def _fold(shape: Shape, patches: Array, window: Window) -> Array:
    stacked = patches.reshape(*window.pooled(shape)[:-1], math.prod(window.kernel), shape[-1])
    images = np.zeros(shape, np.float64)
    for index, tap in enumerate(_taps(shape, window)):
        images[tap] += stacked[..., index, :]
    return images


def _winners(keys: Array, window: Window, margins: Shape) -> Any:
    """Where all keys tie, the first past the margins wins. Elsewhere no padding does."""
    stacked, firsts = _stacked(keys, window), window.first_taps(keys.shape[1:-1], margins)
    return np.maximum(stacked.argmax(-2, keepdims=True), firsts[..., None, None])


def _pool_pick(shape: Shape, values: Array, keys: Array, window: Window, margins: Shape) -> Array:
    return np.take_along_axis(_stacked(values, window), _winners(keys, window, margins), -2).reshape(shape)


def _pool_route(shape: Shape, pooled: Array, keys: Array, window: Window, margins: Shape) -> Array:
    patches = np.zeros_like(_stacked(keys, window))
    np.put_along_axis(patches, _winners(keys, window, margins), pooled[..., None, :], -2)
    return _fold(shape, patches, window)


def _scatter(shape: Shape, x: Array, indices: Array, slices: Array, add: bool) -> Array:
    y = x.astype(np.float64 if add and x.dtype.kind == "f" else x.dtype)
    if add:
        np.add.at(y.swapaxes(0, 1), indices, slices.swapaxes(0, 1))
    else:
        y[:, indices] = slices
    return y


def _top_k(shape: Shape, rows: Array) -> Array:
    ascending_from_the_end = np.argsort(rows[:, ::-1], axis=1, kind="stable")
    return np.asarray(rows.shape[1] - 1 - ascending_from_the_end[:, ::-1][:, : shape[1]])


def _check(shape: Shape, x: Array, low: float, high: float, what: str) -> Array:
    outside = np.argwhere(~((x >= low) & (x <= high)))
    if len(outside):
        raise out_of_range(x[tuple(outside[0])], outside[0], low, high, what)
    return x


def bounds_of(dtype: np.dtype[Any], low: float, high: float) -> Array:
    """For a kernel to compare elements of this dtype with."""
    return np.array([low, high], dtype if dtype.kind == "f" else np.int64)


def out_of_range(value: Any, index: Iterable[Any], low: float, high: float, what: str) -> DataError:
    place = list(map(int, index))
    if value.dtype.kind == "f" and high == -low == np.finfo(value.dtype).max:
        wanted = "finite"
    elif high == -low == np.inf:
        wanted = "a number"
    else:
        wanted = f"{low}" if low == high else f"from {low} to {high}" if low < high else "absent, as the range is empty"
    return DataError(f"{what} is {value}{f' at {place}' * bool(place)}, but must be {wanted}")


PRIMITIVES: dict[str, Callable[..., Any]] = {
    "constant": lambda shape, array: array,
    "marker": lambda shape, x, *_: x,
    "iota": _iota,
    "sum": _sum,
    "max": lambda shape, x, axes: x.max(axes, keepdims=True),
    "min": lambda shape, x, axes: x.min(axes, keepdims=True),
    "reshape": lambda shape, x: x.reshape(shape),
    "transpose": lambda shape, x, axes: x.transpose(axes),
    "broadcast": lambda shape, x: np.broadcast_to(x, shape),
    "slice": lambda shape, x, region: x[_slices(region)],
    "mosaic": _mosaic,
    "contract": _contract,
    "convolve": convolution.convolve,
    "convolve_back": convolution.convolve_back,
    "correlate": convolution.correlate,
    "windows": lambda shape, x, window: _stacked(x, window).reshape(shape),
    "fold": _fold,
    "pool_sum": lambda shape, x, window: _stacked(x, window).sum(-2, np.float64),
    "pool_pick": _pool_pick,
    "pool_route": _pool_route,
    "unset": lambda shape: np.zeros(shape),
    "take": lambda shape, x, indices: x[:, indices],
    "scatter": _scatter,
    "segments": lambda shape, lengths, total: np.repeat(np.arange(lengths.size), lengths),
    "top_k": _top_k,
    "check": _check,
}
