"""The layers of Caffe that no other operators add up to."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, Literal

import pydantic

from opgraph import ir
from opgraph.dims import known
from opgraph.dtypes import DTYPES, FLOATS, INDICES
from opgraph.ir import Tensor, math as m
from opgraph.operators import shapes
from opgraph.operators.arg_types import Integers, OrderArgs
from opgraph.operators.declare import builtin, require
from opgraph.operators.normalization import standardize
from opgraph.operators.pooling import PoolArgs, pool_shape
from opgraph.operators.sequences import boolean_mask_lowering, boolean_mask_shape
from opgraph.operators.tensors import along, valid_indices
from opgraph.schema import Args, Port, TensorSpec

declare = functools.partial(builtin, "shape", dtypes=DTYPES)


class CropArgs(Args):
    axis: int = 2
    """This axis and all later ones are cropped."""
    offsets: Integers = []
    """Where the box begins: one for all cropped axes, or one for each. Left out, 0."""

    def starts(self, ndim: int) -> list[int]:
        """Where the box begins along each cropped axis."""
        count = ndim - self.axis % ndim
        return self.offsets if len(self.offsets) > 1 else (self.offsets or [0]) * count


crop = declare(
    "Crop",
    "A box within x, with the sizes of another tensor from `axis` on.",
    inputs={"x": "A tensor.", "like": Port("Gives the sizes. Its values are not read.", differentiable=False)},
    outputs={"y": "The box."},
    args=CropArgs,
)


@crop.shape
def crop_shape(args: CropArgs, x: TensorSpec, like: TensorSpec) -> TensorSpec:
    shapes.require_rank(like, x.ndim, x.ndim)
    axis, starts = shapes.axis_of(x, args.axis), args.starts(x.ndim)
    require(len(starts) == x.ndim - axis, f"`offsets` must have 1 or {x.ndim - axis} values, but {starts} came")
    for start, size, whole in zip(starts, like.shape[axis:], x.shape[axis:], strict=True):
        fits = start >= 0 and (not known(size, whole) or start + size <= whole)
        require(fits, f"a box like {like} at offsets {starts} is not within {x}")
    return x.with_shape((*x.shape[:axis], *like.shape[axis:]))


@crop.lowering
def crop_lowering(args: CropArgs, x: Tensor, like: Tensor) -> Tensor:
    for axis, start in enumerate(args.starts(x.ndim), args.axis % x.ndim):
        x = x.cut(axis, start, start + like.shape[axis])
    return x


filter_rows = declare(
    "Filter",
    "The rows whose selector is true, in order.",
    inputs={"x": "Rows, along axis 0.", "selector": Port("A flag for each row.", dtypes=("bool",))},
    outputs={"y": "The selected rows."},
)
filter_rows.shape(lambda args, x, selector: boolean_mask_shape(args, x, selector)[0])
filter_rows.lowering(lambda args, x, selector: boolean_mask_lowering(args, x, selector)[0])


class CaffeBatchNormArgs(Args):
    is_test: bool = False
    """Use the running statistics, and leave them alone."""
    epsilon: pydantic.NonNegativeFloat = 1e-5
    momentum: pydantic.NonNegativeFloat = 0.999
    """What each step multiplies the weight of the earlier batches by."""


batch_norm = builtin(
    "nn",
    "CaffeBatchNorm",
    "SpatialBN without scale and bias. Its statistics are weighted means of the batches, whatever they began as.",
    inputs={
        "x": "A tensor with channels on axis 1.",
        "mean": "The running mean.",
        "var": "The running variance.",
        "factor": Port("One number: the weight of the batches so far, 0 at first.", differentiable=False),
    },
    outputs={
        "y": "In the shape of x.",
        **{f"new_{name}": Port("In training.", optional=True, updates=name) for name in ("mean", "var", "factor")},
    },
    args=CaffeBatchNormArgs,
    dtypes=FLOATS,
    inplace=[(0, 0), (1, 1), (2, 2), (3, 3)],
)


@batch_norm.shape
def batch_norm_shape(
    args: CaffeBatchNormArgs, x: TensorSpec, mean: TensorSpec, var: TensorSpec, factor: TensorSpec
) -> list[TensorSpec]:
    shapes.require_channels(OrderArgs(), x, mean, var)
    shapes.require_size(factor, 1, "the weight of the batches so far")
    return [x] if args.is_test else [x, mean, var, factor]


@batch_norm.lowering
def batch_norm_lowering(args: CaffeBatchNormArgs, x: Tensor, mean: Tensor, var: Tensor, factor: Tensor) -> list[Tensor]:
    if args.is_test:
        centre, rstd = (along(each, 1, x.ndim) for each in (mean, 1 / m.sqrt(var + args.epsilon)))
        return [(x - centre) * rstd]
    batch = standardize(x, [0, *range(2, x.ndim)], args.epsilon)
    count = math.prod((x.shape[0], *x.shape[2:]))
    if not count:
        return [batch.y, mean, var, factor]
    new_factor = args.momentum * ir.stop_gradient(factor) + 1
    share = 1 / new_factor.reshape()
    unbiased = count / max(count - 1, 1) * batch.variance
    new_mean = (1 - share) * mean + share * batch.mean.reshape(*mean.shape)
    new_var = (1 - share) * var + share * unbiased.reshape(*var.shape)
    return [batch.y, new_mean, new_var, new_factor]


max_pool_index = builtin(
    "nn",
    "MaxPoolIndex",
    "Where MaxPool finds each maximum: the first such cell, counted row by row within its channel.",
    inputs={"x": "Images."},
    outputs={"y": Port("In the shape of the pooled images. An empty window gives -1.", dtypes=("int64",))},
    args=PoolArgs,
    dtypes=FLOATS,
    differentiable=False,
)
max_pool_index.shape(lambda args, x: TensorSpec(pool_shape(args, x).shape, "int64"))


@max_pool_index.lowering
def max_pool_index_lowering(args: PoolArgs, x: Tensor) -> Tensor:
    _, space, _ = args.split(x.shape)
    images, cells = x.moveaxis(args.channel_axis, -1), ir.iota((1, *space, 1))
    if args.global_pooling:
        axes = range(1, x.ndim - 1)
        return ir.first_position(images, images.max(axes, keepdims=True), cells, axes).moveaxis(-1, args.channel_axis)
    geometry, taps = args.geometry(space), range(x.ndim - 1, 2 * x.ndim - 3)
    values = ir.windows(geometry.padded(images, -math.inf), geometry.window)
    places = ir.windows(geometry.padded(cells, cells.size), geometry.window)  # so the padding loses every tie
    first = ir.first_position(values, values.max(taps, keepdims=True), places, taps)
    return args.as_images(first.reshape(*first.shape[: taps.start], first.shape[-1]), space, -1)


class MaxUnpoolArgs(Args):
    sizes: tuple[pydantic.PositiveInt, pydantic.PositiveInt] | None = None
    """The new height and width. Left out, each is `size * scale - trim`."""
    scales: tuple[pydantic.PositiveInt, pydantic.PositiveInt] = (2, 2)
    trims: tuple[pydantic.NonNegativeInt, pydantic.NonNegativeInt] = (0, 0)

    def result_shape(self, shape: Sequence[Any]) -> tuple[Any, ...]:
        grown = (size * scale - trim for size, scale, trim in zip(shape[2:], self.scales, self.trims, strict=True))
        return (*shape[:2], *(self.sizes or grown))


max_unpool = builtin(
    "nn",
    "MaxUnpool",
    "Puts each element back where a pool found it, among zeros. The last of repeated indices wins.",
    inputs={"x": "Images, (N, C, H, W).", "indices": Port("As MaxPoolIndex gives them.", dtypes=INDICES)},
    outputs={"y": "The larger images."},
    args=MaxUnpoolArgs,
    dtypes=FLOATS,
)


@max_unpool.shape
def max_unpool_shape(args: MaxUnpoolArgs, x: TensorSpec, indices: TensorSpec) -> TensorSpec:
    shapes.require_rank(x, 4, 4)
    shapes.require_same_shape(x, indices)
    shape = args.result_shape(x.shape)
    require(all(size >= 0 for size in shape if known(size)), f"trims {args.trims} leave less than nothing of {x}")
    return x.with_shape(shape)


@max_unpool.lowering
def max_unpool_lowering(args: MaxUnpoolArgs, x: Tensor, indices: Tensor) -> Tensor:
    images, channels, height, width = shape = args.result_shape(x.shape)
    places = ir.iota((images, channels, 1, 1)) * (height * width) + valid_indices(indices, height * width)
    return ir.scatter(ir.full([math.prod(shape)], 0, x.dtype), places, x, add=False).reshape(*shape)


class PyramidPoolArgs(Args):
    levels: int = pydantic.Field(gt=0, le=16)
    """Level i has `2**i` bins along each axis."""
    mode: Literal["max", "average"] = "max"
    """An average counts the padding as zeros."""


pyramid_pool = builtin(
    "nn",
    "PyramidPool",
    "Caffe's spatial pyramid pooling. Each level pads the image evenly, up to a whole number of cells for each bin.",
    inputs={"x": "Images, (N, C, H, W)."},
    outputs={"y": "A row for each image, by level, channel and bin. Its length does not depend on the image's size."},
    args=PyramidPoolArgs,
    dtypes=FLOATS,
)


def _bin_size_and_pads(size: int, bins: int) -> tuple[int, tuple[int, int]]:
    kernel = math.ceil(size / bins)
    lacking = kernel * bins - size
    return kernel, (lacking - lacking // 2, lacking // 2)


@pyramid_pool.shape
def pyramid_pool_shape(args: PyramidPoolArgs, x: TensorSpec) -> TensorSpec:
    shapes.require_rank(x, 4, 4)
    for size, level in itertools.product(filter(known, x.shape[2:]), range(args.levels)):
        kernel, (start, _) = _bin_size_and_pads(int(size), 2**level)
        require(start < kernel, f"input {x} has a side of {size}, which leaves one of {2**level} bins empty")
    return x.with_shape((x.shape[0], x.shape[1] * sum(4**level for level in range(args.levels))))


@pyramid_pool.lowering
def pyramid_pool_lowering(args: PyramidPoolArgs, x: Tensor) -> Tensor:
    rows = []
    for bins in (2**level for level in range(args.levels)):
        (height, width), pads = zip(*(_bin_size_and_pads(size, bins) for size in x.shape[2:]), strict=True)
        padded = ir.pad(x, [(0, 0), (0, 0), *pads], -math.inf if args.mode == "max" else 0)
        cells = padded.reshape(*x.shape[:2], bins, height, bins, width)
        rows.append((cells.max((3, 5)) if args.mode == "max" else cells.mean((3, 5))).as_matrix(1))
    return ir.concatenate(rows, 1)
