"""Tensors as indices."""

import math
from typing import Any

import numpy as np

from opgraph.dtypes import INT64, Array, DType
from opgraph.ir.core import Primitive, Shape, Shaped, Tensor
from opgraph.ir.primitives.checks import checked
from opgraph.ir.primitives.math import where
from opgraph.ir.primitives.sources import Unset, full, iota


class Take(Primitive):
    """Rows of a table of shape (blocks, rows, width), by a vector of indices."""

    def result_shape(self, table: Tensor, indices: Tensor) -> Shape:
        return table.shape[0], indices.size, table.shape[2]

    def evaluate(self, table: Array, indices: Array) -> Array:
        return table[:, indices]

    def vjp(self, dy: Tensor, y: Tensor, table: Tensor, indices: Tensor) -> list[Tensor]:
        return [scatter(full(table.shape, 0, table.dtype), indices, dy, 1, add=True)]


class Scatter(Primitive):
    """A table as for `Take`, with slices added or written at the indices.

    A fourth input says which slice goes to each index. Without it they go in order.
    """

    add: bool

    def evaluate(self, table: Array, indices: Array, slices: Array, sources: Any = slice(None)) -> Array:
        y = table.astype(np.float64 if table.dtype.kind == "f" else table.dtype)
        if self.add:
            np.add.at(y.swapaxes(0, 1), indices, slices[:, sources].swapaxes(0, 1))
        else:
            y[:, indices] = slices
        return y

    def vjp(self, dy: Tensor, y: Tensor, table: Tensor, indices: Tensor, slices: Tensor) -> list[Tensor | None]:
        landed = take(dy, indices, 1)
        if self.add:
            return [dy, None, landed]
        won = (last_occurrence(indices, table.shape[1]) == iota(indices.shape)).reshape(indices.size, 1)
        return [scatter(dy, indices, full(slices.shape, 0, dy.dtype), 1, add=False), None, where(won, landed, 0)]


class Segments(Shaped):
    """The segment of each row, from the segments' lengths. The second input makes it wait for their sum's check."""

    def evaluate(self, lengths: Array, total: Array) -> Array:
        return np.repeat(np.arange(lengths.size), lengths)


class TopK(Shaped):
    def result_dtype(self, rows: Tensor) -> DType:
        return INT64

    def evaluate(self, rows: Array) -> Any:
        ascending_from_the_end = np.argsort(rows[:, ::-1], axis=1, kind="stable")
        return rows.shape[1] - 1 - ascending_from_the_end[:, ::-1][:, : self.shape[1]]


def _as_table(x: Tensor, axis: int) -> Tensor:
    return x.reshape(math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :]))


def take(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    """`numpy.take`. The indices must have been `checked`, or be in range by construction."""
    blocks, flat = _as_table(x, axis), indices.astype(INT64).reshape(indices.size)
    return Take()(blocks, flat).reshape(*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])


def scatter(x: Tensor, indices: Tensor, slices: Tensor, axis: int = 0, *, add: bool) -> Tensor:
    """x with `slices` added at, or else written to, these indices, where the last of repeated ones wins."""
    blocks, flat = _as_table(x, axis), indices.astype(INT64).reshape(indices.size)
    updates = slices.reshape(blocks.shape[0], flat.size, blocks.shape[2])
    return Scatter(add)(blocks, flat, updates).reshape(*x.shape)


def last_occurrence(indices: Tensor, limit: int) -> Tensor:
    """For each of a vector of indices below `limit`, the position of the last one that equals it."""
    # Only cells that were written are read, so the cost does not grow with the limit.
    unset = Unset((1, limit, 1), INT64)()
    return take(scatter(unset, indices, iota(indices.shape), 1, add=False), indices, 1).reshape(*indices.shape)


def sum_by_segment(rows: Tensor, segments: Tensor, count: int) -> Tensor:
    return scatter(full((count, *rows.shape[1:]), 0, rows.dtype), segments, rows, add=True)


def segments_of(lengths: Tensor, rows: int, what: str) -> Tensor:
    """The segment of each row, when `lengths` cuts that many rows into consecutive segments."""
    valid = checked(lengths, 0, rows, f"a length in {what}").astype(INT64)
    return Segments((rows,))(valid, checked(valid.sum(), rows, rows, f"the sum of {what}"))


def top_k(rows: Tensor, k: int) -> Tensor:
    """The positions of the k greatest in each row, descending. NaN is greatest, and the lower position wins ties."""
    return TopK((rows.shape[0], k))(rows)
