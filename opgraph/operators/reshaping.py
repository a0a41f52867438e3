"""Operators that give the same elements another shape. Inside a step they are views wherever strides allow."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opgraph import ir
from opgraph.dims import Dim, Shape, differ, fixed, known, product
from opgraph.dtypes import DTYPES, INDICES
from opgraph.ir import Tensor
from opgraph.operators import shapes
from opgraph.operators.arg_types import Integers
from opgraph.operators.declare import builtin, in_place_of, require
from opgraph.schema import Args, Port, TensorSpec
from opgraph.tensor_code.tracing import spec_of

declare = functools.partial(builtin, "shape", inputs={"x": "A tensor."}, outputs={"y": "Its elements."}, dtypes=DTYPES)


def _sizes_spec(sizes: Sequence[Dim]) -> TensorSpec:
    return TensorSpec([len(sizes)], "int64", peek=lambda: ir.sizes_in(ir.constant(sizes, np.int64)))


class ReshapeArgs(Args):
    shape: Integers | None = None
    """One -1 is inferred."""
    allowzero: bool | None = None
    """Whether a 0 is a size. If not, it copies the size at its position. Left out, it is a size where x is empty and
    there is no -1."""


def _reshaped(args: ReshapeArgs, x: TensorSpec, wanted: list[Dim]) -> Shape:
    require(wanted.count(-1) <= 1 and all(size >= -1 for size in filter(known, wanted)), f"{wanted} is not a shape")
    if args.allowzero:
        require(0 not in wanted or -1 not in wanted, f"beside a size of 0, the -1 in {wanted} could be any size")
    copies_zeros = (x.size != 0 or -1 in wanted) if args.allowzero is None else not args.allowzero
    if copies_zeros:
        require(0 not in wanted[x.ndim :], f"a 0 in {wanted} has no size of {x} to copy")
        copied = [x.shape[axis] if size == 0 else size for axis, size in enumerate(wanted)]
    else:
        copied = list(wanted)
    if -1 in wanted:  # copied axes cancel first, so an empty batch leaves the rest clear
        whole = product(size for axis, size in enumerate(x.shape) if wanted[axis : axis + 1] != [0])
        copied[wanted.index(-1)] = whole // product(size for size in wanted if size not in (0, -1))
    require(not differ(product(copied), x.size), f"input {x} cannot take the shape {wanted}")
    return tuple(copied)


reshape = declare(
    "Reshape",
    "The elements in another shape, in row-major order.",
    inputs={"x": "A tensor.", **in_place_of("shape")},
    outputs={"y": "Its elements.", "old_shape": Port("The shape of x.", dtypes=("int64",), optional=True)},
    args=ReshapeArgs,
    inplace=[(0, 0)],
)


@reshape.shape
def reshape_shape(args: Any, x: TensorSpec, shape: TensorSpec | None = None) -> list[TensorSpec]:
    shapes.require_one_source("shape", shape, args.shape)
    wanted = args.shape if shape is None else shapes.listed(shape)
    return [x.with_shape(_reshaped(args, x, wanted)), _sizes_spec(x.shape)]


@reshape.lowering
def reshape_lowering(args: Any, x: Tensor, shape: Tensor | None = None) -> list[Tensor]:
    wanted = args.shape if shape is None else shapes.contents(shape)
    return [x.reshape(*fixed(_reshaped(args, spec_of(x), wanted))), ir.constant(x.shape, np.int64)]


def reshaping(
    name: str, doc: str, new_shape: Callable[[Any, TensorSpec], Sequence[Dim]], args: type[Args] = Args
) -> None:
    schema = declare(name, doc, args=args, inplace=[(0, 0)])
    schema.shape(lambda args, x: x.with_shape(new_shape(args, x)))
    schema.lowering(lambda args, x: x.reshape(*new_shape(args, spec_of(x))))


class FlattenArgs(Args):
    axis: int = 1


class SqueezeArgs(Args):
    dims: Integers | None = None
    """Left out, every axis of size 1."""


class ExpandDimsArgs(Args):
    dims: Integers
    """Positions in the result."""


def _squeezed(args: SqueezeArgs, x: TensorSpec) -> list[Dim]:
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    axes = ones if args.dims is None else shapes.axes_of(x, args.dims)
    require(not any(differ(x.shape[axis], 1) for axis in axes), f"axes {axes} of {x} must have size 1")
    return [size for axis, size in enumerate(x.shape) if axis not in axes]


def _expanded(args: ExpandDimsArgs, x: TensorSpec) -> list[Dim]:
    ndim, sizes = x.ndim + len(set(args.dims)), iter(x.shape)
    axes = {axis % ndim for axis in args.dims if -ndim <= axis < ndim}
    require(len(axes) == ndim - x.ndim, f"dims {args.dims} must be distinct axes from {-ndim} to {ndim - 1}")
    return [1 if axis in axes else next(sizes) for axis in range(ndim)]


reshaping(
    "Flatten",
    "A matrix of (the axes before `axis`, the rest).",
    lambda args, x: shapes.as_matrix(x, args.axis),
    FlattenArgs,
)
reshaping("FlattenToVec", "A vector.", lambda args, x: [x.size])
reshaping("Squeeze", "Removes axes of size 1.", _squeezed, SqueezeArgs)
reshaping("ExpandDims", "Inserts axes of size 1.", _expanded, ExpandDimsArgs)


def transposing(
    name: str, doc: str, order: Callable[[Any, TensorSpec], Sequence[int]], args: type[Args] = Args
) -> None:
    schema = declare(name, doc, args=args)
    schema.shape(lambda args, x: x.with_shape(x.shape[axis] for axis in order(args, x)))
    schema.lowering(lambda args, x: x.transpose(*order(args, spec_of(x))))


class AxesArgs(Args):
    axes: Integers = []


def _permutation(args: AxesArgs, x: TensorSpec) -> list[int]:
    axes = [shapes.axis_of(x, axis) for axis in args.axes or reversed(range(x.ndim))]
    require(sorted(axes) == list(range(x.ndim)), f"axes {args.axes} must list each axis of {x} once")
    return axes


def _moving_channels(source: int, destination: int) -> Callable[[Any, TensorSpec], list[int]]:
    def order(args: Any, x: TensorSpec) -> list[int]:
        shapes.require_rank(x, 3)
        axes = list(range(x.ndim))
        axes.insert(destination % x.ndim, axes.pop(source))
        return axes

    return order


transposing("Transpose", "Puts the axes in the order `axes`, by default the reverse.", _permutation, AxesArgs)
transposing("NCHW2NHWC", "Moves axis 1 to the end.", _moving_channels(1, -1))
transposing("NHWC2NCHW", "Moves the last axis to position 1.", _moving_channels(-1, 1))

shape_of = declare(
    "Shape",
    "The sizes of `axes`, by default all, as int64.",
    outputs={"y": "A vector."},
    args=AxesArgs,
    differentiable=False,
)
shape_of.shape(lambda args, x: _sizes_spec([x.shape[shapes.axis_of(x, axis)] for axis in args.axes or range(x.ndim)]))
shape_of.lowering(lambda args, x: ir.constant([x.shape[axis] for axis in args.axes or range(x.ndim)], np.int64))


def _stretched(x: TensorSpec, wanted: list[Dim]) -> Shape:
    return shapes.broadcast([x.shape, tuple(1 if size == -1 else size for size in wanted)], [x, f"shape {wanted}"])


expand = declare(
    "Expand",
    "Broadcasts with a shape, in which 1 and -1 keep the size of x.",
    inputs={"x": "A tensor.", "shape": Port("A vector of sizes.", dtypes=INDICES)},
)
expand.shape(lambda args, x, shape: x.with_shape(_stretched(x, shapes.listed(shape))))
expand.lowering(lambda args, x, shape: x.broadcast_to(_stretched(spec_of(x), shapes.contents(shape))))


class TileArgs(Args):
    tiles: int = 1
    axis: int = 0


tile = declare(
    "Tile",
    "Joins `tiles` copies along an axis.",
    inputs={
        "x": "A tensor.",
        **in_place_of("tiles", "axis"),
    },
    args=TileArgs,
)


@tile.shape
def tile_shape(args: TileArgs, x: TensorSpec, *given: TensorSpec) -> TensorSpec:
    for each in given:
        shapes.require_size(each, 1, "as it stands for an argument")
    tiles, axis = [shapes.listed(each)[0] for each in given] + [args.tiles, args.axis][len(given) :]
    if not known(axis):
        return x.with_shape(f"{x.blob}.tiled[{each}]" for each in range(x.ndim))
    require(not known(tiles) or tiles >= 0, f"tiles must be 0 or more, but {tiles} came")
    axis = shapes.axis_of(x, axis)
    return x.with_shape(shapes.with_size(x.shape, axis, x.shape[axis] * tiles))


@tile.lowering
def tile_lowering(args: TileArgs, x: Tensor, *given: Tensor) -> Tensor:
    tiles, axis = [shapes.contents(each)[0] for each in given] + [args.tiles, args.axis][len(given) :]
    axis %= x.ndim
    size = x.shape[axis]
    single = x.reshape(*shapes.with_size(x.shape, axis, 1, size))
    copies = single.broadcast_to(shapes.with_size(x.shape, axis, tiles, size))
    return copies.reshape(*shapes.with_size(x.shape, axis, tiles * size))
