"""Operators that join tensors and cut them apart."""

import functools
import itertools
from typing import Any

import numpy as np

from opgraph import ir
from opgraph.dims import Dim, FreeDim, differ, known, shapes_differ
from opgraph.dtypes import DTYPES, INDICES
from opgraph.gradients import GradientContext
from opgraph.ir import Tensor
from opgraph.operators import shapes
from opgraph.operators.arg_types import Integers, OrderArgs
from opgraph.operators.declare import builtin, in_place_of, require
from opgraph.schema import Args, Port, TensorSpec

declare = functools.partial(builtin, "shape", dtypes=DTYPES)


class JoinArgs(OrderArgs):
    axis: int | None = None
    """Left out, that of the channels."""
    add_axis: bool = False
    """The axis is one that the pieces do not have."""

    @property
    def along(self) -> int:
        return self.channel_axis if self.axis is None else self.axis


concat = declare(
    "Concat",
    "Joins tensors along an axis.",
    inputs={"x": Port("The pieces.", variadic=True)},
    outputs={"y": "The whole.", "sizes": Port("Each piece's size along the axis.", dtypes=("int32",), optional=True)},
    args=JoinArgs,
)


@concat.shape
def concat_shape(args: JoinArgs, first: TensorSpec, *others: TensorSpec) -> list[TensorSpec]:
    sizes = TensorSpec([1 + len(others)], "int32")
    if args.add_axis:
        shapes.require_same_shape(first, *others)
        axis = shapes.axis_of(first.with_shape((*first.shape, 1)), args.along)
        return [first.with_shape((*first.shape[:axis], sizes.size, *first.shape[axis:])), sizes]
    axis = shapes.axis_of(first, args.along)
    for other in others:
        rest, others_rest = (shapes.with_size(x.shape, axis) for x in (first, other))
        fits = other.ndim == first.ndim and not shapes_differ(rest, others_rest)
        require(fits, f"inputs {first} and {other} may differ only along axis {axis}")
    total = sum(x.shape[axis] for x in (first, *others))
    return [first.with_shape(shapes.with_size(first.shape, axis, total)), sizes]


@concat.lowering
def concat_lowering(args: JoinArgs, *pieces: Tensor) -> list[Tensor]:
    axis = args.along % (pieces[0].ndim + 1 if args.add_axis else pieces[0].ndim)
    parts = [x.reshape(*x.shape[:axis], 1, *x.shape[axis:]) if args.add_axis else x for x in pieces]
    return [ir.concatenate(parts, axis), ir.constant([x.shape[axis] for x in parts], np.int32)]


class SplitArgs(JoinArgs):
    split: Integers = []
    """The size of each piece. Left out, they are equal."""

    def count(self, inputs: int) -> int:
        require(self.split, "say how many pieces there are, by `outputs` or `split`")
        return len(self.split)


split = declare(
    "Split",
    "Cuts a tensor into as many pieces as it has outputs.",
    inputs={
        "x": "The whole.",
        "sizes": Port("In place of `split`.", dtypes=INDICES, optional=True, stands_for="split"),
    },
    outputs={"y": Port("The pieces.", variadic=True)},
    args=SplitArgs,
    output_count=SplitArgs.count,
)


@split.gradient
def split_gradient(g: GradientContext) -> list[str | None]:
    pieces = [g.output_grad(position) for position in range(g.output_count)]
    return [g.op("Concat", pieces, axis=g.args.along, add_axis=g.args.add_axis), None][: g.input_count]


@split.shape
def split_shape(args: SplitArgs, x: TensorSpec, given: TensorSpec | None = None, *, outputs: int) -> list[TensorSpec]:
    axis = shapes.axis_of(x, args.along)
    sizes = (args.split if given is None else shapes.listed(given)) or [x.shape[axis] // outputs] * outputs
    fits = not differ(sum(sizes), x.shape[axis]) and all(size >= 0 for size in filter(known, sizes))
    require(fits, f"the {x.shape[axis]} along axis {axis} of {x} do not split into {len(sizes)} pieces of {sizes}")
    if not args.add_axis:
        return [x.with_shape(shapes.with_size(x.shape, axis, size)) for size in sizes]
    require(not any(differ(size, 1) for size in sizes), f"with `add_axis` each piece has size 1, not {sizes}")
    return [x.with_shape(shapes.with_size(x.shape, axis))] * len(sizes)


@split.lowering
def split_lowering(args: SplitArgs, x: Tensor, given: Tensor | None = None, *, outputs: int) -> list[Tensor]:
    axis = args.along % x.ndim
    sizes = (args.split if given is None else shapes.contents(given)) or [x.shape[axis] // outputs] * outputs
    pieces = [x.cut(axis, start, stop) for start, stop in itertools.pairwise(itertools.accumulate(sizes, initial=0))]
    return [piece.reshape(*shapes.with_size(x.shape, axis)) for piece in pieces] if args.add_axis else pieces


class SliceArgs(Args):
    starts: Integers = []
    """One for each leading axis. A negative v means `size + 1 + v`."""
    ends: Integers = []
    """Exclusive, and held to the size. So -1 is the end, and -2 drops one element."""


slice_ = declare(
    "Slice",
    "A box within a tensor.",
    inputs={
        "x": "A tensor.",
        **in_place_of("starts", "ends"),
    },
    outputs={"y": "The box."},
    args=SliceArgs,
)


def _bounds(shape: tuple[Dim, ...], starts: list[Dim], ends: list[Dim]) -> list[tuple[Dim, Dim]]:
    pair_up = len(starts) == len(ends) <= len(shape)
    require(pair_up, f"starts {starts} and ends {ends} must pair up, for at most {len(shape)} axes")
    bounds = []
    for size, given in zip(shape, zip(starts, ends, strict=True), strict=False):
        start, end = (size + 1 + bound if known(bound) and bound < 0 else bound for bound in given)
        if known(start, end, size):
            end = min(end, size)
            require(0 <= start <= end, f"the slice from {given[0]} to {given[1]} is not within 0 to {size}")
        elif known(end):
            end = FreeDim(f"min({end},{size})")
        bounds.append((start, end))
    return bounds


@slice_.shape
def slice_shape(args: SliceArgs, x: TensorSpec, *given: TensorSpec) -> TensorSpec:
    require(len(given) != 1, "the starts and the ends must both be inputs, or neither")
    bounds = _bounds(x.shape, *(map(shapes.listed, given) if given else (args.starts, args.ends)))
    return x.with_shape((*(end - start for start, end in bounds), *x.shape[len(bounds) :]))


@slice_.lowering
def slice_lowering(args: Any, x: Tensor, *given: Tensor) -> Tensor:
    bounds = _bounds(x.shape, *(map(shapes.contents, given) if given else (args.starts, args.ends)))
    return x[tuple(slice(start, end) for start, end in bounds)]
