"""Reductions and running totals along axes that are given as a tensor."""

import functools
import math
from collections.abc import Sequence
from typing import Literal

from opgraph.dims import known
from opgraph.dtypes import INDICES, NUMBERS
from opgraph.ir import Tensor
from opgraph.ir.primitives.running import RunningProduct, RunningSum, backwards, delayed
from opgraph.operators import shapes
from opgraph.operators.declare import builtin
from opgraph.operators.tensors import pad_axis
from opgraph.schema import Args, Port, TensorSpec

declare = functools.partial(builtin, "reduce", dtypes=NUMBERS)


def _product(x: Tensor, axes: Sequence[int], keepdims: bool) -> Tensor:
    """Multiplies halves together. Unlike a sum of logarithms, that is exact for integers and has a gradient at 0."""
    for axis in axes:
        while (size := x.shape[axis]) != 1:
            half = max((size + 1) // 2, 1)
            x = pad_axis(x, axis, 0, 2 * half - size, 1)
            x = x.cut(axis, 0, half) * x.cut(axis, half, None)
    return x if keepdims else x.reshape(*shapes.reduced(x.shape, axes, keepdims=False))


class ReduceAlongArgs(Args):
    kind: Literal["sum", "mean", "max", "min", "prod"] = "sum"
    keepdims: bool = True


reduce_along = declare(
    "ReduceAlong",
    "Reduces the listed axes, which may be none. The maximum of no elements is the dtype's lowest value.",
    inputs={"x": "A tensor.", "axes": Port("A vector of distinct axes.", dtypes=INDICES)},
    outputs={"y": "The result."},
    args=ReduceAlongArgs,
)


@reduce_along.shape
def reduce_along_shape(args: ReduceAlongArgs, x: TensorSpec, axes: TensorSpec) -> TensorSpec:
    listed = shapes.listed(axes)
    if not known(*listed):
        ndim = x.ndim if args.keepdims else x.ndim - len(listed)
        return x.with_shape(f"{x.blob}.reduced({axes.blob})[{axis}]" for axis in range(ndim))
    return x.with_shape(shapes.reduced(x.shape, shapes.axes_of(x, listed), args.keepdims))


@reduce_along.lowering
def reduce_along_lowering(args: ReduceAlongArgs, x: Tensor, axes: Tensor) -> Tensor:
    reduce = _product if args.kind == "prod" else getattr(Tensor, args.kind)
    return reduce(x, sorted({axis % x.ndim for axis in shapes.contents(axes)}), args.keepdims)


class CumulativeArgs(Args):
    kind: Literal["sum", "prod"] = "sum"
    exclusive: bool = False
    """Leave each element out of its own result."""
    reverse: bool = False
    """Start from the end."""


cumulative = declare(
    "Cumulative",
    "The running sum, or product, along an axis.",
    inputs={"x": "A tensor.", "axis": Port("One element.", dtypes=INDICES)},
    outputs={"y": "In the shape of x."},
    args=CumulativeArgs,
)


@cumulative.shape
def cumulative_shape(args: CumulativeArgs, x: TensorSpec, axis: TensorSpec) -> TensorSpec:
    shapes.require_size(axis, 1, "as it is an axis")
    shapes.axes_of(x, filter(known, shapes.listed(axis)))
    return x


@cumulative.lowering
def cumulative_lowering(args: CumulativeArgs, x: Tensor, given: Tensor) -> Tensor:
    if not x.size:
        return x
    axis = shapes.contents(given)[0] % x.ndim
    lines = x.reshape(math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :]))
    lines = backwards(lines) if args.reverse else lines
    running, identity = (RunningProduct(), 1) if args.kind == "prod" else (RunningSum(), 0)
    totals = running(delayed(lines, 1, identity) if args.exclusive else lines)
    return (backwards(totals) if args.reverse else totals).reshape(*x.shape)
