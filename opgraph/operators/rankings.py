"""Operators that find where the greatest or least elements lie."""

import functools
import math
from collections.abc import Callable

import pydantic

from opgraph import ir
from opgraph.dims import known
from opgraph.dtypes import FLOATS, INDICES, NUMBERS
from opgraph.ir import Tensor
from opgraph.operators import shapes
from opgraph.operators.declare import builtin, require
from opgraph.operators.reductions import reduced_spec
from opgraph.operators.tensors import at_label, pad_axis
from opgraph.schema import Args, Port, TensorSpec

declare = functools.partial(builtin, "reduce", inputs={"x": "A tensor."}, outputs={"y": "The result."})


class PositionArgs(Args):
    axis: int = -1
    keepdims: bool = True


def position(name: str, doc: str, extremum: Callable[..., Tensor]) -> None:
    schema = declare(name, doc, args=PositionArgs, dtypes=NUMBERS, differentiable=False)

    @schema.shape
    def shape(args: PositionArgs, x: TensorSpec) -> TensorSpec:
        extrema = reduced_spec(x, [shapes.axis_of(x, args.axis)], args.keepdims, needs_elements=True)
        return TensorSpec(extrema.shape, "int64")

    @schema.lowering
    def lowering(args: PositionArgs, x: Tensor) -> Tensor:
        axis = args.axis % x.ndim
        first = ir.first_position(x, extremum(x, axis, True), ir.iota(x.shape, axis), axis)
        return first if args.keepdims else first.reshape(*shapes.with_size(x.shape, axis))


position("ArgMax", "The index of the first maximum or NaN, as int64.", Tensor.max)
position("ArgMin", "The index of the first minimum or NaN, as int64.", Tensor.min)


def _indices_of_greatest(x: Tensor, k: int, axis: int) -> Tensor:
    last = x.moveaxis(axis, -1)
    return ir.top_k(last.as_matrix(-1), k).reshape(*last.shape[:-1], k).moveaxis(-1, axis)


class TopKArgs(Args):
    k: pydantic.NonNegativeInt
    axis: int = -1


top_k = declare(
    "TopK",
    "The k greatest along an axis, descending. The lower index wins a tie. Past the end come 0s, with index -1.",
    outputs={
        "values": "The greatest.",
        "indices": Port("Their indices along the axis.", dtypes=("int64",)),
        "flat": Port("Their indices in the flattened x, as a vector.", dtypes=("int64",), optional=True),
    },
    args=TopKArgs,
    dtypes=NUMBERS,
)


@top_k.shape
def top_k_shape(args: TopKArgs, x: TensorSpec) -> list[TensorSpec]:
    values = x.with_shape(shapes.with_size(x.shape, shapes.axis_of(x, args.axis), args.k))
    return [values, TensorSpec(values.shape, "int64"), TensorSpec([values.size], "int64")]


@top_k.lowering
def top_k_lowering(args: TopKArgs, x: Tensor) -> list[Tensor]:
    axis = args.axis % x.ndim
    found = min(args.k, x.shape[axis])
    indices = _indices_of_greatest(x, found, axis)
    row_starts = ir.iota(x.shape[:axis] + (1,) * (x.ndim - axis)) * math.prod(x.shape[axis:])
    flat = row_starts + indices * math.prod(x.shape[axis + 1 :]) + ir.iota(x.shape[axis + 1 :])
    missing = args.k - found
    values = pad_axis(ir.take(x.reshape(x.size), flat), axis, 0, missing)
    indices, flat = (pad_axis(each, axis, 0, missing, -1) for each in (indices, flat))
    return [values, indices, flat.reshape(values.size)]


class TopKIndicesArgs(Args):
    axis: int = -1


top_k_indices = builtin(
    "shape",
    "TopKIndices",
    "The indices that TopK gives, for a k that is an input and that may not exceed the axis's size.",
    inputs={"x": "A tensor.", "k": Port("One element.", dtypes=INDICES)},
    outputs={"indices": Port("Along the axis.", dtypes=("int64",))},
    args=TopKIndicesArgs,
    dtypes=NUMBERS,
    differentiable=False,
)


@top_k_indices.shape
def top_k_indices_shape(args: TopKIndicesArgs, x: TensorSpec, given: TensorSpec) -> TensorSpec:
    shapes.require_size(given, 1, "as it is a count")
    axis, (k,) = shapes.axis_of(x, args.axis), shapes.listed(given)
    require(not known(k) or k >= 0, f"k must be 0 or more, but {k} came")
    size = x.shape[axis]
    require(not known(k, size) or k <= size, f"k is {k}, but axis {axis} of {x} has only {size} elements")
    return TensorSpec(shapes.with_size(x.shape, axis, k), "int64")


@top_k_indices.lowering
def top_k_indices_lowering(args: TopKIndicesArgs, x: Tensor, given: Tensor) -> Tensor:
    (k,) = shapes.contents(given)
    return _indices_of_greatest(x, k, args.axis)


class SortArgs(Args):
    axis: int = -1
    descending: bool = False


sort = declare(
    "Sort",
    "Sorts along an axis. NaN is the greatest, and equal elements keep their order.",
    outputs={"y": "In the shape of x.", "indices": Port("Where each came from.", dtypes=("int64",), optional=True)},
    args=SortArgs,
    dtypes=NUMBERS,
)
sort.shape(lambda args, x: [shapes.like_first_with_axis(args, x), TensorSpec(x.shape, "int64")])


@sort.lowering
def sort_lowering(args: SortArgs, x: Tensor) -> list[Tensor]:
    if not x.size:
        return [x, ir.full(x.shape, 0, "int64")]
    last = x.moveaxis(args.axis, -1)
    rows, count = last.as_matrix(-1), last.shape[-1]
    # The ranking is descending and stable, so from the far end it is ascending and stable.
    order = ir.top_k(rows, count) if args.descending else count - 1 - ir.top_k(rows[:, ::-1], count)[:, ::-1]
    values = ir.take(rows.reshape(rows.size), order + count * ir.iota(rows.shape, 0))
    return [each.reshape(*last.shape).moveaxis(-1, args.axis) for each in (values, order)]


class InTopKArgs(Args):
    k: pydantic.PositiveInt = 1


in_top_k = declare(
    "InTopK",
    "Whether each row's label is among its k best scores. It loses every tie, as in Caffe, and a NaN is a miss.",
    inputs={"scores": "Rows of scores.", "label": Port("A class for each row.", dtypes=INDICES)},
    outputs={"y": Port("A flag for each row.", dtypes=("bool",))},
    args=InTopKArgs,
    dtypes=FLOATS,
    differentiable=False,
)


@in_top_k.shape
def in_top_k_shape(args: InTopKArgs, scores: TensorSpec, label: TensorSpec) -> TensorSpec:
    shapes.require_rank(scores, 2, 2)
    shapes.require_size(label, scores.shape[0], f"one for each row of {scores}")
    return TensorSpec(scores.shape[:1], "bool")


@in_top_k.lowering
def in_top_k_lowering(args: InTopKArgs, scores: Tensor, label: Tensor) -> Tensor:
    own = at_label(scores, label)
    place = (scores >= own).astype("int32").sum(1)  # 1 for the best, and 0 for a NaN
    return (place > 0) & (place <= args.k)
