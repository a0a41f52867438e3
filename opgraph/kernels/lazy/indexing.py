"""Tensors as indices."""

import math
from collections.abc import Sequence

from opgraph.kernels.lazy import math as m
from opgraph.kernels.lazy.tensor import INT64, Axes, Tensor, full


def iota(shape: Sequence[int], axis: int | None = None) -> Tensor:
    """Each element's index along `axis`, or else in the flattened tensor, as int64."""
    if axis is None:
        steps = [math.prod(shape[each + 1 :]) for each in range(len(shape))]
    else:
        steps = [int(each == axis % len(shape)) for each in range(len(shape))]
    return Tensor("iota", [], shape, INT64, tuple(steps))


def checked(x: Tensor, low: float, high: float, what: str) -> Tensor:
    """x itself, once every element is known to be within [low, high]. Otherwise the step is refused.

    `what` is the subject of the message. In it, `{label}` stands for the blob at the input port `label`.
    """
    return Tensor("check", [x], x.shape, x.dtype, low, high, what)


def first_position(x: Tensor, extremum: Tensor, index: Tensor, axes: Axes) -> Tensor:
    """The least `index` at which x reaches its `extremum` along `axes`, or is NaN. The axes are kept."""
    return m.where((x == extremum) | m.isnan(x), index, x.size).min(axes, keepdims=True)


def _around(x: Tensor, axis: int, length: int) -> Tensor:
    return x.reshape(math.prod(x.shape[:axis]), length, math.prod(x.shape[axis + 1 :]))


def take(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    """`numpy.take`. The indices must have been `checked`, or be in range by construction."""
    blocks, flat = _around(x, axis, x.shape[axis]), indices.astype(INT64).reshape(indices.size)
    taken = Tensor("take", [blocks, flat], (blocks.shape[0], flat.size, blocks.shape[2]), x.dtype)
    return taken.reshape(*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])


def scatter(x: Tensor, indices: Tensor, slices: Tensor, axis: int = 0, *, add: bool) -> Tensor:
    """x with `slices` added at, or else written to, these indices, where the last of repeated ones wins."""
    blocks, flat = _around(x, axis, x.shape[axis]), indices.astype(INT64).reshape(indices.size)
    updates = slices.reshape(blocks.shape[0], flat.size, blocks.shape[2])
    return Tensor("scatter", [blocks, flat, updates], blocks.shape, x.dtype, add).reshape(*x.shape)


def last_occurrence(indices: Tensor, limit: int) -> Tensor:
    """For each of a vector of indices below `limit`, the position of the last one that equals it."""
    # Only cells that were written are read, so the cost does not grow with the limit.
    unset = Tensor("unset", [], (1, limit, 1), INT64)
    return take(scatter(unset, indices, iota(indices.shape), 1, add=False), indices, 1).reshape(*indices.shape)


def sum_by_segment(rows: Tensor, segments: Tensor, count: int) -> Tensor:
    return scatter(full((count, *rows.shape[1:]), 0, rows.dtype), segments, rows, add=True)


def segments_of(lengths: Tensor, rows: int, what: str) -> Tensor:
    """The segment of each row, when `lengths` cuts that many rows into consecutive segments."""
    valid = checked(lengths, 0, rows, f"a length in {what}").astype(INT64)
    return Tensor("segments", [valid, checked(valid.sum(), rows, rows, f"the sum of {what}")], [rows], INT64)


def top_k(rows: Tensor, k: int) -> Tensor:
    """The positions of the k greatest in each row, descending. NaN is greatest, and the lower position wins ties."""
    return Tensor("top_k", [rows], (rows.shape[0], k), INT64)
