"""Operators that change rows by index. Written over their first input, they touch only those rows."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from opgraph import ir
from opgraph.dims import shapes_differ
from opgraph.dtypes import DTYPES, FLOATS, NUMBERS
from opgraph.ir import Tensor, add_up, math as m
from opgraph.operators import shapes
from opgraph.operators.declare import builtin, require
from opgraph.operators.lookups import ROW_INDICES
from opgraph.operators.tensors import valid_indices
from opgraph.schema import Port, TensorSpec

declare = functools.partial(builtin, "sparse", outputs={"y": "x with those rows changed."}, inplace=[(0, 0)])

ROWS = {"x": "A table.", "indices": ROW_INDICES, "rows": "A row for each index."}


def require_rows(table: TensorSpec, indices: TensorSpec, rows: TensorSpec) -> None:
    shapes.require_rank(table, 1)
    wanted = (*indices.shape, *table.shape[1:])
    fits = not shapes_differ(rows.shape, wanted)
    require(fits, f"input {rows} must have shape {wanted}: a row of {table} for each of {indices}")


def rows_shape(args: Any, x: TensorSpec, indices: TensorSpec, rows: TensorSpec) -> TensorSpec:
    require_rows(x, indices, rows)
    return x


def write_rows(table: Tensor, indices: Tensor, rows: Tensor, *, add: bool) -> Tensor:
    return ir.scatter(table, valid_indices(indices, table.shape[0]), rows, add=add)


def merge_repeats(table: Tensor, indices: Tensor, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Adds up the rows of each repeated index.

    Gives the checked indices as a vector, the position at which each last occurs, and rows that hold the totals at
    those positions and zeros elsewhere.
    """
    flat = valid_indices(indices, table.shape[0]).reshape(indices.size)
    last = ir.last_occurrence(flat, table.shape[0])
    return flat, last, ir.sum_by_segment(rows.reshape(flat.size, *table.shape[1:]), last, flat.size)


def update_rows(
    tables: Sequence[Tensor], indices: Tensor, grad: Tensor, step: Callable[..., Sequence[Tensor]]
) -> list[Tensor]:
    """The tables, with `step(merged gradient, *their rows)` as the indexed rows."""
    flat, _, totals = merge_repeats(tables[0], indices, grad)
    # Only the last of repeated indices has the total, and it is the one that lands.
    rows = step(totals, *(ir.take(table, flat) for table in tables))
    return [ir.scatter(table, flat, new, add=False) for table, new in zip(tables, rows, strict=True)]


scatter_assign = declare(
    "ScatterAssign", "Replaces rows. The last of repeated indices wins.", inputs=ROWS, dtypes=DTYPES
)
scatter_assign.shape(rows_shape)
scatter_assign.lowering(lambda args, *inputs: write_rows(*inputs, add=False))

scatter_add = declare("ScatterAdd", "Adds to rows. Repeated indices add up.", inputs=ROWS, dtypes=NUMBERS)
scatter_add.shape(rows_shape)
scatter_add.lowering(lambda args, *inputs: write_rows(*inputs, add=True))

merge_rows = declare(
    "MergeRows",
    "The same sparse gradient, with the total of each repeated index in its last row and zeros in the others.",
    inputs={**ROWS, "x": "A table, whose values are not read."},
    outputs={"merged": "In the shape of the rows."},
    dtypes=FLOATS,
    inplace=[],
)
merge_rows.lowering(lambda args, x, indices, rows: merge_repeats(x, indices, rows)[2].reshape(*rows.shape))


@merge_rows.shape
def merge_rows_shape(args: Any, x: TensorSpec, indices: TensorSpec, rows: TensorSpec) -> TensorSpec:
    require_rows(x, indices, rows)
    return rows


scatter_weighted_sum = declare(
    "ScatterWeightedSum",
    "Indexed rows become `w0 * x + wa * a + ...`. A repeated index is scaled by w0 once for each repeat.",
    inputs={
        "x": "A table.",
        "w0": Port("One weight.", dtypes=FLOATS),
        "indices": ROW_INDICES,
        "pairs": Port("Rows, each followed by their one weight.", dtypes=FLOATS, variadic=True),
    },
    dtypes=FLOATS,
)


@scatter_weighted_sum.shape
def scatter_weighted_sum_shape(
    args: Any, x: TensorSpec, w0: TensorSpec, indices: TensorSpec, *pairs: TensorSpec
) -> TensorSpec:
    require(len(pairs) % 2 == 0, "after the indices come pairs of rows and a weight")
    for rows in pairs[::2]:
        require_rows(x, indices, rows)
    for weight in (w0, *pairs[1::2]):
        shapes.require_size(weight, 1, "as it is a weight")
    return x


@scatter_weighted_sum.lowering
def scatter_weighted_sum_lowering(args: Any, x: Tensor, w0: Tensor, indices: Tensor, *pairs: Tensor) -> Tensor:
    weighted = zip(pairs[::2], pairs[1::2], strict=True)
    terms = (rows.astype(x.dtype) * weight.reshape().astype(x.dtype) for rows, weight in weighted)
    flat, last, totals = merge_repeats(x, indices, add_up(terms))
    repeats = ir.sum_by_segment(ir.full((flat.size, *[1] * (x.ndim - 1)), 1, x.dtype), last, flat.size)
    return ir.scatter(x, flat, m.pow(w0.reshape().astype(x.dtype), repeats) * ir.take(x, flat) + totals, add=False)
