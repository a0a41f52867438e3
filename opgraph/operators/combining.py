"""Writing rows into a table, where those that meet at one index combine with each other and with what is there."""

import operator
from collections.abc import Callable
from typing import Literal, TypeAlias

from opgraph import ir
from opgraph.ir import Tensor, math as m
from opgraph.operators.tensors import along

Reduction: TypeAlias = Literal["none", "add", "mul", "max", "min", "mean"]

_COMBINERS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {"mul": operator.mul, "max": m.maximum, "min": m.minimum}


def scatter(table: Tensor, indices: Tensor, rows: Tensor, reduction: Reduction) -> Tensor:
    """The indices must be in range."""
    if reduction in ("none", "add"):
        return ir.scatter(table, indices, rows, add=reduction == "add")
    indices, rows = indices.reshape(indices.size), rows.reshape(indices.size, *table.shape[1:])
    return _averaged(table, indices, rows) if reduction == "mean" else _combined(table, indices, rows, reduction)


def _combined(table: Tensor, indices: Tensor, rows: Tensor, reduction: str) -> Tensor:
    """Sorting puts equal indices in runs. The last row of a run gathers the others by doubling, and is what lands."""
    count, combine = indices.size, _COMBINERS[reduction]
    if not rows.size:
        return table
    order = ir.top_k(indices.reshape(1, count), count).reshape(count)
    indices, rows, span = ir.take(indices, order), ir.take(rows, order), 1
    while span < count:
        in_run = along(indices[span:] == indices[: count - span], 0, rows.ndim)
        joined = m.where(in_run, combine(rows[: count - span], rows[span:]), rows[span:])
        rows, span = ir.concatenate([rows[:span], joined], 0), 2 * span
    return ir.scatter(table, indices, combine(ir.take(table, indices), rows), add=False)


def _averaged(table: Tensor, indices: Tensor, rows: Tensor) -> Tensor:
    """Integers are rounded down. Their quotients and remainders are added apart, so that no sum overflows."""
    dtype = table.dtype
    wide = {"f": "float64", "i": "int64", "u": "uint64"}[dtype.kind]
    table, rows = table.astype(wide), rows.astype(wide)
    counts = ir.scatter(ir.full(table.shape[:1], 1, wide), indices, ir.full(indices.shape, 1, wide), add=True)
    counts = along(counts, 0, table.ndim)
    if dtype.kind == "f":
        return (ir.scatter(table, indices, rows, add=True) / counts).astype(dtype)
    row_counts = ir.take(counts, indices)
    whole = ir.scatter(table / counts, indices, rows / row_counts, add=True)
    rest = ir.scatter(m.fmod(table, counts), indices, m.fmod(rows, row_counts), add=True)
    return (whole + rest / counts - (m.fmod(rest, counts) < 0).astype(wide)).astype(dtype)
