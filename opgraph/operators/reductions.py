"""Reductions and rankings."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import pydantic

from opgraph.kernels import lazy
from opgraph.kernels.lazy import Tensor
from opgraph.kernels.lazy import math as m
from opgraph.operators import shapes
from opgraph.operators.declare import builtin, require
from opgraph.operators.shapes import Integers
from opgraph.schema import FLOATS, INDICES, NUMBERS, Args, Port, TensorSpec
from opgraph.schema.dims import product

declare = functools.partial(builtin, "reduce", inputs={"x": "A tensor."}, outputs={"y": "The result."})


def norm(x: Tensor, axes: Iterable[int] | int | None, keepdims: bool) -> Tensor:
    """The L2 norm, in float64 so that squares do not overflow. Its gradient at 0 is 0."""
    wide = x.astype("float64")
    squares = (wide * wide).sum(axes, keepdims)
    return m.where(squares == 0, 0, m.sqrt(squares)).astype(x.dtype)


def _reduced(x: TensorSpec, axes: list[int], keepdims: bool, needs_elements: bool) -> TensorSpec:
    require(not needs_elements or all(x.shape[axis] != 0 for axis in axes), f"input {x} is empty along a reduced axis")
    return x.with_shape(
        1 if axis in axes else size for axis, size in enumerate(x.shape) if keepdims or axis not in axes
    )


class ReduceArgs(Args):
    axes: Integers = []
    """None listed means all."""
    keepdims: bool = True

    def axes_of(self, ndim: int) -> list[int]:
        return sorted({axis % ndim for axis in self.axes or range(ndim)})


def reduction(
    name: str, doc: str, function: Callable[..., Tensor], dtypes: tuple[str, ...], needs_elements: bool = False
) -> None:
    schema = declare(name, doc, args=ReduceArgs, dtypes=dtypes)
    schema.shape(lambda args, x: _reduced(x, shapes.axes_of(x, args.axes or None), args.keepdims, needs_elements))
    schema.lowering(lambda args, x: function(x, args.axes_of(x.ndim), args.keepdims))


reduction("ReduceSum", "The sum along axes.", Tensor.sum, NUMBERS)
reduction("ReduceMean", "The mean along axes, which is 0 over no elements.", Tensor.mean, FLOATS)
reduction("ReduceMax", "The maximum, or NaN. The first of tied elements gets the gradient.", Tensor.max, NUMBERS, True)
reduction("ReduceMin", "The minimum, or NaN. The first of tied elements gets the gradient.", Tensor.min, NUMBERS, True)
reduction("ReduceL1", "The sum of magnitudes.", lambda x, axes, keepdims: abs(x).sum(axes, keepdims), NUMBERS)
reduction("ReduceL2", "The root of the sum of squares. Where it is 0, so is the gradient.", norm, FLOATS)


class EndArgs(Args):
    num_reduce_dim: pydantic.NonNegativeInt = 1
    """How many axes to remove."""


def end_reduction(name: str, doc: str, *, front: bool, mean: bool) -> None:
    lengths = Port("For each result, how many leading entries count.", dtypes=INDICES, optional=True)
    schema = declare(name, doc, inputs={"x": "A tensor.", "lengths": lengths}, args=EndArgs, dtypes=FLOATS)

    def kept(args: EndArgs, shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return shape[args.num_reduce_dim :] if front else shape[: len(shape) - args.num_reduce_dim]

    @schema.shape
    def shape(args: EndArgs, x: TensorSpec, lengths: TensorSpec | None = None) -> TensorSpec:
        shapes.require_rank(x, args.num_reduce_dim)
        if lengths is not None:
            shapes.require_size(lengths, product(kept(args, x.shape)), "one for each result")
        return x.with_shape(kept(args, x.shape))

    @schema.lowering
    def lowering(args: EndArgs, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        rows = x.as_matrix(args.num_reduce_dim).transpose(1, 0) if front else x.as_matrix(x.ndim - args.num_reduce_dim)
        if lengths is None:
            return (rows.mean(1) if mean else rows.sum(1)).reshape(*kept(args, x.shape))
        counts = (
            lazy.checked(lengths, 0, rows.shape[1], "a length in {lengths}").astype("int64").reshape(lengths.size, 1)
        )
        total = m.where(lazy.iota(rows.shape, 1) < counts, rows, 0).sum(1, keepdims=True)
        return (total / m.maximum(counts, 1).astype(x.dtype) if mean else total).reshape(*kept(args, x.shape))


end_reduction("ReduceFrontSum", "The sum over the leading axes.", front=True, mean=False)
end_reduction("ReduceFrontMean", "The mean over the leading axes.", front=True, mean=True)
end_reduction("ReduceBackSum", "The sum over the trailing axes.", front=False, mean=False)
end_reduction("ReduceBackMean", "The mean over the trailing axes.", front=False, mean=True)


class AverageArgs(Args):
    average: bool = False
    """Divide by the number of elements."""


def total(name: str, doc: str, term: Callable[[Tensor], Tensor]) -> None:
    schema = declare(name, doc, args=AverageArgs, dtypes=FLOATS)
    schema.shape(lambda args, x: x.with_shape(()))
    schema.lowering(lambda args, x: term(x).mean() if args.average else term(x).sum())


total("SumElements", "The sum of all elements, as a scalar.", lambda x: x)
total("SumSqrElements", "The sum of all squares, as a scalar.", lambda x: x * x)


class PositionArgs(Args):
    axis: int = -1
    keepdims: bool = True


def position(name: str, doc: str, extremum: Callable[..., Tensor]) -> None:
    schema = declare(name, doc, args=PositionArgs, dtypes=NUMBERS, differentiable=False)
    schema.shape(
        lambda args, x: TensorSpec(_reduced(x, [shapes.axis_of(x, args.axis)], args.keepdims, True).shape, "int64")
    )

    @schema.lowering
    def lowering(args: PositionArgs, x: Tensor) -> Tensor:
        axis = args.axis % x.ndim
        first = lazy.first_position(x, extremum(x, axis, True), lazy.iota(x.shape, axis), axis)
        return first if args.keepdims else first.reshape(*x.shape[:axis], *x.shape[axis + 1 :])


position("ArgMax", "The index of the first maximum or NaN, as int64.", Tensor.max)
position("ArgMin", "The index of the first minimum or NaN, as int64.", Tensor.min)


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
    last, found = x.moveaxis(axis, -1), min(args.k, x.shape[axis])
    indices = lazy.top_k(last.as_matrix(-1), found).reshape(*last.shape[:-1], found).moveaxis(-1, axis)
    row_starts = lazy.iota(x.shape[:axis] + (1,) * (x.ndim - axis)) * math.prod(x.shape[axis:])
    flat = row_starts + indices * math.prod(x.shape[axis + 1 :]) + lazy.iota(x.shape[axis + 1 :])
    widths = [(0, (args.k - found) * (each == axis)) for each in range(x.ndim)]
    values = lazy.pad(lazy.take(x.reshape(x.size), flat), widths)
    return [values, lazy.pad(indices, widths, -1), lazy.pad(flat, widths, -1).reshape(values.size)]
