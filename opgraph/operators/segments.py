"""Operators that reduce segments of rows, which they may first look up in a table."""

import functools
from collections.abc import Callable
from typing import Any

import pydantic

from opgraph import ir
from opgraph.dims import FreeDim
from opgraph.dtypes import FLOATS, INDICES, INTEGERS, Array
from opgraph.ir import Tensor, math as m, value_of
from opgraph.operators import shapes
from opgraph.operators.declare import builtin
from opgraph.operators.lookups import ROW_INDICES, with_sparse_gradient
from opgraph.operators.tensors import along, valid_indices
from opgraph.schema import Args, Port, TensorSpec

declare = functools.partial(builtin, "sparse", dtypes=FLOATS, outputs={"y": "A row for each segment."})

LENGTHS = Port("The number of rows in each segment.", dtypes=INDICES)


def _sum(rows: Tensor, lengths: Tensor) -> Tensor:
    return ir.sum_by_segment(rows, ir.segments_of(lengths, rows.shape[0], "{lengths}"), lengths.size)


def _mean(rows: Tensor, lengths: Tensor) -> Tensor:
    return _sum(rows, lengths) / along(m.maximum(lengths, 1).astype(rows.dtype), 0, rows.ndim)


def _segments_shape(args: Any, rows: TensorSpec, *vectors: TensorSpec) -> TensorSpec:
    shapes.require_rank(rows, 1)
    for vector in vectors:
        shapes.require_rank(vector, 1, 1)
    *per_index, lengths = vectors
    if per_index:
        shapes.require_same_shape(*per_index)
    return rows.with_shape((lengths.size, *rows.shape[1:]))


def by_lengths(name: str, doc: str, reduce: Callable[[Tensor, Tensor], Tensor]) -> None:
    schema = declare(name, doc, inputs={"x": "Rows.", "lengths": LENGTHS})
    schema.shape(_segments_shape)
    schema.lowering(lambda args, x, lengths: reduce(x, lengths))


by_lengths("LengthsSum", "Sums consecutive segments of rows. An empty one gives zeros.", _sum)
by_lengths("LengthsMean", "Averages consecutive segments of rows. An empty one gives zeros.", _mean)


class WeightedArgs(Args):
    grad_on_weights: bool = False
    """Ignored: the weights always have gradients."""


def bag(name: str, doc: str, reduce: Callable[..., Tensor], args: type[Args] = Args, **weights: str) -> None:
    inputs = {"table": "Rows.", **weights, "indices": ROW_INDICES, "lengths": LENGTHS}
    schema = declare(name, doc, inputs=inputs, args=args)
    schema.shape(_segments_shape)

    @schema.lowering
    def lowering(args: Any, table: Tensor, *others: Tensor) -> Tensor:
        indices = others[-2]
        return reduce(ir.take(table, valid_indices(indices, table.shape[0])), *others)

    with_sparse_gradient(schema, reduce)


bag("SparseLengthsSum", "Looks rows up, and sums each segment.", lambda rows, indices, lengths: _sum(rows, lengths))
bag(
    "SparseLengthsMean",
    "Looks rows up, and averages each segment.",
    lambda rows, indices, lengths: _mean(rows, lengths),
)
bag(
    "SparseLengthsWeightedSum",
    "Looks rows up, weights them, and sums each segment.",
    lambda rows, weights, indices, lengths: _sum(rows * along(weights, 0, rows.ndim), lengths),
    WeightedArgs,
    weights="One for each index.",
)


class SegmentArgs(Args):
    num_segments: pydantic.NonNegativeInt | None = None
    """Left out, the greatest id plus 1, which plans the step again for each batch of ids."""


unsorted_segment_sum = declare(
    "UnsortedSegmentSum",
    "Sums the rows of each id. An unused id gives zeros.",
    inputs={"x": "Rows.", "ids": Port("The segment of each row.", dtypes=INTEGERS)},
    args=SegmentArgs,
)


@unsorted_segment_sum.shape
def unsorted_segment_sum_shape(args: SegmentArgs, x: TensorSpec, ids: TensorSpec) -> TensorSpec:
    shapes.require_rank(x, 1)
    shapes.require_size(ids, x.shape[0], f"one for each row of {x}")
    count: Any = args.num_segments
    if count is None:
        count = FreeDim(f"max({ids.blob})") + 1 if ids.value is None else _count_of(ids.value)
    return x.with_shape((count, *x.shape[1:]))


@unsorted_segment_sum.lowering
def unsorted_segment_sum_lowering(args: SegmentArgs, x: Tensor, ids: Tensor) -> Tensor:
    count = _count_of(value_of(ids)) if args.num_segments is None else args.num_segments
    valid = ir.checked(ids, 0, count - 1, "an id in {ids}")
    return ir.sum_by_segment(x, valid, count)


def _count_of(ids: Array) -> int:
    return max(int(ids.max()) + 1, 0) if ids.size else 0
