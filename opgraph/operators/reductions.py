"""Sums, means, extrema and norms along axes that are given as arguments."""

import functools
import math
from collections.abc import Callable, Iterable

import pydantic

from opgraph import ir
from opgraph.dims import D, product
from opgraph.dtypes import FLOATS, INDICES, NUMBERS
from opgraph.ir import Tensor, math as m
from opgraph.operators import shapes
from opgraph.operators.arg_types import Integers
from opgraph.operators.declare import builtin, require
from opgraph.schema import Args, Port, TensorSpec

declare = functools.partial(builtin, "reduce", inputs={"x": "A tensor."}, outputs={"y": "The result."})


def norm(x: Tensor, axes: Iterable[int] | int | None, keepdims: bool) -> Tensor:
    """The L2 norm, in float64 so that squares do not overflow. Its gradient at 0 is 0."""
    wide = x.astype("float64")
    squares = (wide * wide).sum(axes, keepdims)
    return m.where(squares == 0, 0, m.sqrt(squares)).astype(x.dtype)


def log_sum_exp(x: Tensor, axes: Iterable[int], keepdims: bool) -> Tensor:
    peak = ir.stop_gradient(x.max(axes, keepdims=True))
    shift = m.where(m.isinf(peak), 0, peak)
    total = m.exp(x - shift).sum(axes, keepdims=True)
    y = m.where(total == 0, -math.inf, m.log(total) + shift)
    return y if keepdims else y.reshape(*shapes.reduced(x.shape, list(axes), keepdims))


def reduced_spec(x: TensorSpec, axes: list[int], keepdims: bool, needs_elements: bool) -> TensorSpec:
    require(not needs_elements or all(x.shape[axis] != 0 for axis in axes), f"input {x} is empty along a reduced axis")
    return x.with_shape(shapes.reduced(x.shape, axes, keepdims))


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
    schema.shape(lambda args, x: reduced_spec(x, shapes.axes_of(x, args.axes or None), args.keepdims, needs_elements))
    schema.lowering(lambda args, x: function(x, args.axes_of(x.ndim), args.keepdims))


reduction("ReduceSum", "The sum along axes.", Tensor.sum, NUMBERS)
reduction("ReduceMean", "The mean along axes, which is 0 over no elements.", Tensor.mean, FLOATS)
reduction("ReduceMax", "The maximum, or NaN. The first of tied elements gets the gradient.", Tensor.max, NUMBERS, True)
reduction("ReduceMin", "The minimum, or NaN. The first of tied elements gets the gradient.", Tensor.min, NUMBERS, True)
reduction("ReduceL1", "The sum of magnitudes.", lambda x, axes, keepdims: abs(x).sum(axes, keepdims), NUMBERS)
reduction("ReduceL2", "The root of the sum of squares. Where it is 0, so is the gradient.", norm, FLOATS)
reduction(
    "LogSumExp", "`log(sum(exp(x)))`, without overflow. Where it is `-inf`, the gradient is 0.", log_sum_exp, FLOATS
)


class EndArgs(Args):
    num_reduce_dim: pydantic.NonNegativeInt = 1
    """How many axes to remove."""


def end_reduction(name: str, doc: str, *, front: bool, mean: bool) -> None:
    lengths = Port("For each result, how many leading entries count.", dtypes=INDICES, optional=True)
    schema = declare(name, doc, inputs={"x": "A tensor.", "lengths": lengths}, args=EndArgs, dtypes=FLOATS)

    def kept(args: EndArgs, shape: tuple[D, ...]) -> tuple[D, ...]:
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
        valid = ir.checked(lengths, 0, rows.shape[1], "a length in {lengths}")
        counts = valid.astype("int64").reshape(lengths.size, 1)
        total = m.where(ir.iota(rows.shape, 1) < counts, rows, 0).sum(1, keepdims=True)
        return (total / m.maximum(counts, 1).astype(x.dtype) if mean else total).reshape(*kept(args, x.shape))


end_reduction("ReduceFrontSum", "The sum over the leading axes.", front=True, mean=False)
end_reduction("ReduceFrontMean", "The mean over the leading axes.", front=True, mean=True)
end_reduction("ReduceBackSum", "The sum over the trailing axes.", front=False, mean=False)
end_reduction("ReduceBackMean", "The mean over the trailing axes.", front=False, mean=True)


class AverageArgs(Args):
    average: bool = False
    """Divide by the number of elements."""


def full_reduction(name: str, doc: str, term: Callable[[Tensor], Tensor]) -> None:
    schema = declare(name, doc, args=AverageArgs, dtypes=FLOATS)
    schema.shape(lambda args, x: x.with_shape(()))
    schema.lowering(lambda args, x: term(x).mean() if args.average else term(x).sum())


full_reduction("SumElements", "The sum of all elements, as a scalar.", lambda x: x)
full_reduction("SumSqrElements", "The sum of all squares, as a scalar.", lambda x: x * x)
