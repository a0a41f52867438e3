"""Pooling."""

import functools
import math
from typing import Any

import numpy as np
import pydantic

from opgraph import ir
from opgraph.dims import Dim, Shape, number
from opgraph.dtypes import FLOATS, Array
from opgraph.ir import Tensor, math as m
from opgraph.operators import shapes
from opgraph.operators.declare import builtin, require
from opgraph.operators.window_args import WindowArgs
from opgraph.schema import Port, TensorSpec
from opgraph.sizes import ceil_divide

declare = functools.partial(builtin, "nn", inputs={"x": "Images."}, outputs={"y": "The pooled images."}, dtypes=FLOATS)

_NOWHERE = 2**62  # past any index


class PoolArgs(WindowArgs):
    global_pooling: bool = False
    """Pool each image as a whole, to size 1 along each axis."""
    ceil_mode: bool = False
    """Add a last window that passes the padding, if it begins inside the image, as PyTorch and ONNX do."""
    keep_empty_window: bool = False
    """With `ceil_mode`, add it wherever it begins, as Caffe does without pads. Its maximum is the lowest finite
    number, and its mean is 0."""

    def space_axes(self, ndim: int) -> range:
        return range(2, ndim) if self.order == "NCHW" else range(1, ndim - 1)

    def slide(self, size: Dim, reach: int, stride: int, explicit: tuple[int, int]) -> tuple[Dim, tuple[int, int]]:
        if not self.ceil_mode:
            return super().slide(size, reach, stride, explicit)
        start, end = explicit
        # Padding that no window can use is left out, which stops a window from beginning after the image.
        return super().slide(size, reach, stride, (start, min(end + stride - 1, reach - 1)))

    def positions(self, space: Shape) -> Shape:
        """How many windows there are along each axis, an empty one included."""
        geometry = self.geometry(space)
        if not self.keep_empty_window:
            return geometry.positions
        axes = zip(space, self.explicit_pads(len(space)), geometry.window.reaches, geometry.window.strides, strict=True)
        return tuple(shapes.ceil_divide(size + sum(pads) - reach, stride) + 1 for size, pads, reach, stride in axes)

    def as_images(self, pooled: Tensor, space: Shape, empty: float) -> Tensor:
        """Channels-last results in the operator's order, with `empty` for a window that holds no cell."""
        lacking = [(0, number(end) - size) for end, size in zip(self.positions(space), pooled.shape[1:-1], strict=True)]
        return ir.pad(pooled, [(0, 0), *lacking, (0, 0)], empty).moveaxis(-1, self.channel_axis)


def pool_shape(args: PoolArgs, x: TensorSpec) -> TensorSpec:
    shapes.require_rank(x, 3)
    _, space, channels = args.split(x.shape)
    if args.global_pooling:
        return args.image(x, [1] * len(space), channels)
    require(not (args.ceil_mode and args.legacy_pad), "give `ceil_mode` or `legacy_pad`, not both")
    require(args.ceil_mode or not args.keep_empty_window, "`keep_empty_window` needs `ceil_mode`")
    window = args.window(len(space))
    for pads, size, reach in zip(args.explicit_pads(len(space)), window.kernel, window.reaches, strict=True):
        require(max(pads) < reach, f"pads {list(pads)} would fill a whole window of {size}")
    return args.image(x, args.positions(space), channels)


max_pool = declare(
    "MaxPool", "The maximum of each window, or NaN. The first of tied elements gets the gradient.", args=PoolArgs
)
max_pool.shape(pool_shape)


@max_pool.lowering
def max_pool_lowering(args: PoolArgs, x: Tensor) -> Tensor:
    if args.global_pooling:
        return x.max(args.space_axes(x.ndim), keepdims=True)
    _, space, _ = args.split(x.shape)
    geometry = args.geometry(space)
    padded = geometry.padded(x.moveaxis(args.channel_axis, -1), -math.inf)
    maxima = ir.pool_max(padded, geometry.window, tuple(start for start, _ in geometry.pads))
    return args.as_images(maxima, space, float(np.finfo(x.dtype).min))


class MaxPoolIndicesArgs(PoolArgs):
    column_major: bool = False
    """Number the cells of each plane with the first axis of space running fastest."""


max_pool_indices = declare(
    "MaxPoolIndices",
    "Where MaxPool finds each result: the first maximum or NaN of its window, or -1 if that holds no cell.",
    outputs={"indices": Port("In the flattened x.", dtypes=("int64",))},
    args=MaxPoolIndicesArgs,
    differentiable=False,
)
max_pool_indices.shape(lambda args, x: TensorSpec(pool_shape(args, x).shape, "int64"))


@max_pool_indices.lowering
def max_pool_indices_lowering(args: MaxPoolIndicesArgs, x: Tensor) -> Tensor:
    _, space, _ = args.split(x.shape)
    keys, places, axes = x, ir.iota(x.shape), args.space_axes(x.ndim)
    if not args.global_pooling:
        geometry, axes = args.geometry(space), range(x.ndim - 1, x.ndim - 1 + len(space))
        keys, places = (
            ir.windows(geometry.padded(each.moveaxis(args.channel_axis, -1), filler), geometry.window)
            for each, filler in ((keys, -math.inf), (places, _NOWHERE))
        )
    is_best = (keys == keys.max(axes, keepdims=True)) | m.isnan(keys)
    first = m.where(is_best, places, _NOWHERE).min(axes, keepdims=args.global_pooling)
    index = m.minimum(first, x.size - 1)
    if args.column_major:
        index = ir.take(_numbered_by_columns(x.shape, args.space_axes(x.ndim)), index)
    index = m.where(first == _NOWHERE, -1, index)
    return index if args.global_pooling else args.as_images(index, space, -1)


def _numbered_by_columns(shape: tuple[int, ...], space: range) -> Tensor:
    """For each element in row-major order, its place once the axes of space are reversed."""
    order = [*range(space.start), *reversed(space), *range(space.stop, len(shape))]
    return ir.iota([shape[axis] for axis in order]).transpose(*order).reshape(math.prod(shape))


class LpPoolArgs(PoolArgs):
    p: pydantic.PositiveFloat = 2.0


lp_pool = declare("LpPool", "`sum(abs(x) ** p) ** (1 / p)` of each window. Its gradient at 0 is 0.", args=LpPoolArgs)
lp_pool.shape(pool_shape)


@lp_pool.lowering
def lp_pool_lowering(args: LpPoolArgs, x: Tensor) -> Tensor:
    def power(base: Tensor, exponent: float) -> Tensor:
        return m.where(base == 0, 0, m.pow(base, exponent))  # a root's slope at 0 is infinite

    powers = power(abs(x), args.p)
    if args.global_pooling:
        return power(powers.sum(args.space_axes(x.ndim), keepdims=True), 1 / args.p)
    _, space, _ = args.split(x.shape)
    geometry = args.geometry(space)
    totals = ir.pool_sum(geometry.padded(powers.moveaxis(args.channel_axis, -1)), geometry.window)
    return args.as_images(power(totals, 1 / args.p), space, 0)


class AveragePoolArgs(PoolArgs):
    count_include_pad: bool = False
    """Count the padding's cells in the divisor too, but not those that `ceil_mode` adds past it."""


average_pool = declare("AveragePool", "The mean of each window.", args=AveragePoolArgs)
average_pool.shape(pool_shape)


@average_pool.lowering
def average_pool_lowering(args: AveragePoolArgs, x: Tensor) -> Tensor:
    if args.global_pooling:
        return x.mean(args.space_axes(x.ndim), keepdims=True)
    _, space, _ = args.split(x.shape)
    geometry = args.geometry(space)
    totals = ir.pool_sum(geometry.padded(x.moveaxis(args.channel_axis, -1)), geometry.window)
    is_padded = any(start or end for start, end in geometry.pads)
    if not is_padded or (args.count_include_pad and not args.ceil_mode):
        return args.as_images(totals / geometry.window.taps, space, 0)
    counted_pads = args.explicit_pads(len(space)) if args.count_include_pad else [(0, 0)] * len(space)
    counted = tuple((-start, size + end) for size, (start, end) in zip(space, counted_pads, strict=True))
    axes = tuple(zip(counted, geometry.pads, geometry.positions, *geometry.window, strict=True))
    return args.as_images(totals / ir.table((*totals.shape[1:-1], 1), x.dtype, _cells_within, *axes), space, 0)


def _cells_within(*axes: Any) -> Array:
    """For each window, how many of its cells count: those between the two edges that are given for each axis."""
    counts = []
    for edges, (start, _), count, kernel, stride, dilation in axes:
        first_cells = np.arange(count) * stride - start
        taps_before = [np.clip(ceil_divide(edge - first_cells, dilation), 0, kernel) for edge in edges]
        counts.append(taps_before[1] - taps_before[0])
    cells: Array = np.maximum(functools.reduce(np.multiply.outer, counts), 1)
    return cells[..., None]
