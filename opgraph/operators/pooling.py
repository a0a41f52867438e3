"""Pooling."""

import functools
import math
from typing import Any

import numpy as np

from opgraph import ir
from opgraph.dims import Dim, Shape, number
from opgraph.dtypes import FLOATS, Array
from opgraph.ir import Tensor
from opgraph.operators import shapes
from opgraph.operators.declare import builtin, require
from opgraph.operators.window_args import WindowArgs
from opgraph.schema import TensorSpec

declare = functools.partial(builtin, "nn", inputs={"x": "Images."}, outputs={"y": "The pooled images."}, dtypes=FLOATS)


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
        return tuple((size + sum(pads) - reach + stride - 1) // stride + 1 for size, pads, reach, stride in axes)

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
    for pads, size, dilation in zip(args.explicit_pads(len(space)), window.kernel, window.dilations, strict=True):
        require(max(pads) <= dilation * (size - 1), f"pads {list(pads)} would fill a whole window of {size}")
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
    if not any(map(any, geometry.pads)) or (args.count_include_pad and not args.ceil_mode):
        return args.as_images(totals / geometry.window.taps, space, 0)
    counted_pads = args.explicit_pads(len(space)) if args.count_include_pad else [(0, 0)] * len(space)
    counted = tuple((-start, size + end) for size, (start, end) in zip(space, counted_pads, strict=True))
    axes = tuple(zip(counted, geometry.pads, geometry.positions, *geometry.window, strict=True))
    return args.as_images(totals / ir.table((*totals.shape[1:-1], 1), x.dtype, _cells_within, *axes), space, 0)


def _cells_within(*axes: Any) -> Array:
    """For each window, how many of its cells lie between the two edges of each axis."""
    counts = []
    for edges, (start, _), count, kernel, stride, dilation in axes:
        first_cells = np.arange(count) * stride - start
        taps_before = [np.clip(-((first_cells - edge) // dilation), 0, kernel) for edge in edges]
        counts.append(taps_before[1] - taps_before[0])
    cells: Array = np.maximum(functools.reduce(np.multiply.outer, counts), 1)
    return cells[..., None]
