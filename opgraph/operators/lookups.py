"""Operators that read rows by index, and reduce segments of rows. A looked-up table gets a sparse gradient."""

import functools
from collections.abc import Callable
from typing import Any

import pydantic

from opgraph.gradients import GradientContext, SparseGradient, makers
from opgraph.kernels import lazy
from opgraph.kernels.known import value_of
from opgraph.kernels.lazy import Tensor
from opgraph.kernels.lazy import math as m
from opgraph.operators import shapes
from opgraph.operators.declare import Operator, builtin, check_gradient_fits, require
from opgraph.schema import DTYPES, FLOATS, INDICES, INTEGERS, Args, Port, TensorSpec
from opgraph.schema.dims import FreeDim

declare = functools.partial(builtin, "sparse", dtypes=FLOATS, outputs={"y": "A row for each segment."})

ROW_INDICES = Port("Indices of rows.", dtypes=INTEGERS)
LENGTHS = Port("The number of rows in each segment.", dtypes=INDICES)


def valid_indices(indices: Tensor, count: int) -> Tensor:
    return lazy.checked(indices, 0, count - 1, "an index in {indices}").astype("int64")


def _wrapped_indices(indices: Tensor, count: int, wrap: bool = True) -> Tensor:
    if not wrap:
        return valid_indices(indices, count)
    valid = lazy.checked(indices, -count, count - 1, "an index in {indices}").astype("int64")
    return m.where(valid < 0, valid + count, valid)


def with_sparse_gradient(
    forward: Operator,
    reduce: Callable[..., Tensor],
    is_sparse: Callable[[Any], bool] = lambda args: True,
) -> None:
    """For an operator that is `reduce(rows, *other_inputs)` of the rows that it looks up in its first input."""
    position = list(forward.inputs).index("indices")
    rows_gradient = builtin(
        "sparse",
        f"{forward.name}RowsGradient",
        f"The gradient of {forward.name} by the rows that it looks up.",
        inputs={**forward.inputs, "dy": "The output's gradient."},
        outputs={"row_indices": Port("A vector.", dtypes=("int64",)), "rows": "The gradient of each."},
        args=forward.args,
        dtypes=forward.dtypes,
    )
    rows_gradient.gradient_of = forward

    @rows_gradient.shape
    def shape(args: Any, table: TensorSpec, *others: TensorSpec) -> list[TensorSpec]:
        check_gradient_fits(others[-1], forward.infer(args, [table, *others[:-1]], 1)[0])
        count = others[position - 1].size
        return [TensorSpec([count], "int64"), table.with_shape((count, *table.shape[1:]))]

    @rows_gradient.lowering
    def lowering(args: Any, table: Tensor, *others: Tensor) -> list[Tensor]:
        indices = _wrapped_indices(others[position - 1], table.shape[0], getattr(args, "wrap_negative", False))
        (rows,) = lazy.gradients(
            lambda rows: [reduce(rows, *others[:-1])], [lazy.take(table, indices)], {0: others[-1]}, [0]
        )
        return [indices.reshape(indices.size), rows.reshape(indices.size, *table.shape[1:])]

    def maker(g: GradientContext) -> list[Any]:
        if not (is_sparse(g.args) and g.needs(0)):
            return makers.from_inputs(g)
        pair = g.op(rows_gradient.name, [*g.inputs(), g.output_grad(0)], 2, **g.definition.args)
        return [SparseGradient(*pair), *makers.from_inputs(g, first=1)[1:]]

    forward.gradient_maker = maker


class GatherArgs(Args):
    axis: int = 0
    dense_gradient: bool = False
    """Give x a dense gradient on axis 0 too."""
    wrap_negative: bool = True
    """Without it, a negative index is an error."""


def _gathered(x: TensorSpec, indices: TensorSpec, axis: int) -> TensorSpec:
    return x.with_shape(shapes.with_size(x.shape, shapes.axis_of(x, axis), *indices.shape))


def _gather(x: Tensor, indices: Tensor, axis: int, wrap: bool = True) -> Tensor:
    return lazy.take(x, _wrapped_indices(indices, x.shape[axis], wrap), axis % x.ndim)


declare_gather = functools.partial(
    builtin,
    "shape",
    inputs={"x": "A tensor.", "indices": Port("Of any shape. Negative ones count from the end.", dtypes=INTEGERS)},
    outputs={"y": "What they pick."},
    dtypes=DTYPES,
)

gather = declare_gather("Gather", "`numpy.take`. On axis 0 the gradient is sparse.", args=GatherArgs)
gather.shape(lambda args, x, indices: _gathered(x, indices, args.axis))
gather.lowering(lambda args, x, indices: _gather(x, indices, args.axis, args.wrap_negative))
with_sparse_gradient(gather, lambda rows, indices: rows, lambda args: args.axis == 0 and not args.dense_gradient)

batch_gather = declare_gather("BatchGather", "Gather on axis 1.")
batch_gather.shape(lambda args, x, indices: _gathered(x, indices, 1))
batch_gather.lowering(lambda args, x, indices: _gather(x, indices, 1))


class OneHotArgs(Args):
    size: pydantic.NonNegativeInt | None = None
    """The number of classes, if there is no second input."""


one_hot = builtin(
    "shape",
    "OneHot",
    "float32 zeros, with a 1 at each index.",
    inputs={
        "indices": Port("Classes.", dtypes=INTEGERS),
        "size": Port("In place of the argument.", dtypes=INDICES, optional=True),
    },
    outputs={"y": "With a last axis of `size`."},
    args=OneHotArgs,
    differentiable=False,
)


@one_hot.shape
def one_hot_shape(args: OneHotArgs, indices: TensorSpec, size: TensorSpec | None = None) -> TensorSpec:
    require((size is None) != (args.size is None), "the size must be either a second input or the argument `size`")
    if size is not None:
        shapes.require_size(size, 1, "the number of classes")
    return TensorSpec((*indices.shape, args.size if size is None else shapes.listed(size)[0]))


@one_hot.lowering
def one_hot_lowering(args: Any, indices: Tensor, size: Tensor | None = None) -> Tensor:
    count = args.size if size is None else shapes.contents(size)[0]
    return (lazy.iota((*indices.shape, count), -1) == valid_indices(indices, count).reshape(*indices.shape, 1)).astype(
        "float32"
    )


def _per_row(values: Tensor, rows: Tensor) -> Tensor:
    return values.reshape(values.size, *[1] * (rows.ndim - 1))


def _sum(rows: Tensor, lengths: Tensor) -> Tensor:
    return lazy.sum_by_segment(rows, lazy.segments_of(lengths, rows.shape[0], "{lengths}"), lengths.size)


def _mean(rows: Tensor, lengths: Tensor) -> Tensor:
    return _sum(rows, lengths) / _per_row(m.maximum(lengths, 1).astype(rows.dtype), rows)


def _segments_shape(args: Any, rows: TensorSpec, *vectors: TensorSpec) -> TensorSpec:
    shapes.require_rank(rows, 1)
    for vector in vectors:
        shapes.require_rank(vector, 1, 1)
    shapes.require_same_shape(*vectors[:-1] or vectors)
    return rows.with_shape((vectors[-1].size, *rows.shape[1:]))


for name, doc, function in [("LengthsSum", "Sums", _sum), ("LengthsMean", "Averages", _mean)]:
    schema = declare(
        name,
        f"{doc} consecutive segments of rows. An empty one gives zeros.",
        inputs={"x": "Rows.", "lengths": LENGTHS},
    )
    schema.shape(_segments_shape)
    schema.lowering(lambda args, x, lengths, function=function: function(x, lengths))


class WeightedArgs(Args):
    grad_on_weights: bool = False
    """Ignored: the weights always have gradients."""


def bag(name: str, doc: str, reduce: Callable[..., Tensor], args: type[Args] = Args, **weights: str) -> None:
    schema = declare(
        name, doc, inputs={"table": "Rows.", **weights, "indices": ROW_INDICES, "lengths": LENGTHS}, args=args
    )
    schema.shape(_segments_shape)
    schema.lowering(
        lambda args, table, *others: reduce(lazy.take(table, valid_indices(others[-2], table.shape[0])), *others)
    )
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
    lambda rows, weights, indices, lengths: _sum(rows * _per_row(weights, rows), lengths),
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
    # Interleaved ids are added one at a time, which only float64 keeps accurate.
    return lazy.sum_by_segment(x.astype("float64"), lazy.checked(ids, 0, count - 1, "an id in {ids}"), count).astype(
        x.dtype
    )


def _count_of(ids: Any) -> int:
    return max(int(ids.max()) + 1, 0) if ids.size else 0
