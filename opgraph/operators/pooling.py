"""Pooling."""

import functools
import math

import numpy as np

from opgraph.kernels import lazy
from opgraph.kernels.lazy import Tensor
from opgraph.operators import shapes
from opgraph.operators.declare import builtin, require
from opgraph.operators.window_args import Geometry, WindowArgs
from opgraph.schema import FLOATS, TensorSpec

declare = functools.partial(builtin, "nn", inputs={"x": "Images."}, outputs={"y": "The pooled images."}, dtypes=FLOATS)


class PoolArgs(WindowArgs):
    global_pooling: bool = False
    """Pool each image as a whole, to size 1 along each axis."""

    def space_axes(self, ndim: int) -> range:
        return range(2, ndim) if self.order == "NCHW" else range(1, ndim - 1)


def pool_shape(args: PoolArgs, x: TensorSpec) -> TensorSpec:
    shapes.require_rank(x, 3)
    _, space, channels = args.split(x.shape)
    if args.global_pooling:
        return args.image(x, [1] * len(space), channels)
    window = args.window(len(space))
    for pads, size, dilation in zip(args.explicit_pads(len(space)), window.kernel, window.dilations, strict=True):
        require(max(pads) <= dilation * (size - 1), f"pads {list(pads)} would fill a whole window of {size}")
    return args.image(x, args.geometry(space).positions, channels)


max_pool = declare(
    "MaxPool", "The maximum of each window, or NaN. The first of tied elements gets the gradient.", args=PoolArgs
)
max_pool.shape(pool_shape)


@max_pool.lowering
def max_pool_lowering(args: PoolArgs, x: Tensor) -> Tensor:
    if args.global_pooling:
        return x.max(args.space_axes(x.ndim), keepdims=True)
    geometry = args.geometry(args.split(x.shape)[1])
    padded = geometry.padded(x.moveaxis(args.channel_axis, -1), -math.inf)
    return lazy.pool_pick(padded, padded, geometry.window).moveaxis(-1, args.channel_axis)


class AveragePoolArgs(PoolArgs):
    count_include_pad: bool = False
    """Divide by the window's whole size, not by the cells that lie in the image."""


average_pool = declare("AveragePool", "The mean of each window.", args=AveragePoolArgs)
average_pool.shape(pool_shape)


@average_pool.lowering
def average_pool_lowering(args: AveragePoolArgs, x: Tensor) -> Tensor:
    if args.global_pooling:
        return x.mean(args.space_axes(x.ndim), keepdims=True)
    _, space, _ = args.split(x.shape)
    geometry = args.geometry(space)
    totals = lazy.pool_sum(geometry.padded(x.moveaxis(args.channel_axis, -1)), geometry.window)
    whole = args.count_include_pad or not any(map(any, geometry.pads))
    cells = math.prod(geometry.window.kernel) if whole else _cells_inside(space, geometry, x)
    return (totals / cells).moveaxis(-1, args.channel_axis)


def _cells_inside(space: tuple[int, ...], geometry: Geometry, like: Tensor) -> Tensor:
    counts, axes = [], zip(space, geometry.pads, geometry.positions, *geometry.window, strict=True)
    for size, (start, _), count, kernel, stride, dilation in axes:
        cells = np.add.outer(np.arange(count) * stride, np.arange(kernel) * dilation) - start
        counts.append(((cells >= 0) & (cells < size)).sum(1))
    return lazy.constant(np.maximum(functools.reduce(np.multiply.outer, counts), 1)[..., None], like.dtype)
