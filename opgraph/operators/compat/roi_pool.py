"""Fast R-CNN's pooling of regions. Its windows depend on data, so the forward pass is a kernel."""

import itertools

import numpy as np
import pydantic

from opgraph import ir
from opgraph.dims import differ
from opgraph.dtypes import FLOATS, Array
from opgraph.errors import DataError
from opgraph.gradients import GradientContext
from opgraph.ir import Tensor, math as m
from opgraph.operators import shapes
from opgraph.operators.declare import builtin, check_gradient_fits, require
from opgraph.operators.tensors import along
from opgraph.schema import Args, Port, TensorSpec


class RoIPoolArgs(Args):
    pooled_h: pydantic.PositiveInt = 1
    pooled_w: pydantic.PositiveInt = 1
    spatial_scale: pydantic.PositiveFloat = 1.0
    """Takes a region's corners to cells of x. They are then rounded, and both belong to the region."""


roi_pool = builtin(
    "detection",
    "RoIPool",
    "Cuts each region into a grid of bins, and takes the maximum of each. A bin outside the image gives 0.",
    inputs={
        "x": "Images, (N, C, H, W).",
        "rois": Port("A row for each region: image, left, top, right, bottom.", differentiable=False),
    },
    outputs={
        "y": "Of shape (regions, C, pooled_h, pooled_w).",
        "argmaxes": Port("The first cell with each maximum, row by row, or -1.", dtypes=("int32",), optional=True),
    },
    args=RoIPoolArgs,
    dtypes=FLOATS,
)


@roi_pool.shape
def roi_pool_shape(args: RoIPoolArgs, x: TensorSpec, rois: TensorSpec) -> list[TensorSpec]:
    shapes.require_rank(x, 4, 4)
    require(rois.ndim == 2 and not differ(rois.shape[1], 5), f"input {rois} must have shape (regions, 5)")
    y = x.with_shape((rois.shape[0], x.shape[1], args.pooled_h, args.pooled_w))
    return [y, TensorSpec(y.shape, "int32")]


@roi_pool.numpy_kernel
def pool(x: Array, rois: Array, y: Array, argmaxes: Array, pooled_h: int, pooled_w: int, spatial_scale: float) -> None:
    images, channels = np.ascontiguousarray(np.moveaxis(x, 1, -1)), np.arange(x.shape[1])
    cells = np.arange(x.shape[2] * x.shape[3]).reshape(x.shape[2:])
    argmaxes[...] = -1
    for region, roi in enumerate(rois):
        if not (0 <= roi[0] < len(x) and np.isfinite(roi).all()):
            raise DataError(f"region {region} is {roi.tolist()}, but must be finite and in one of {len(x)} images")
        scaled = (roi[1:].astype(np.float32) * np.float32(spatial_scale)).astype(np.float64)
        left, top, right, bottom = np.trunc(scaled + np.copysign(0.5, scaled))
        bins = _bins(top, bottom, pooled_h, x.shape[2]), _bins(left, right, pooled_w, x.shape[3])
        for (i, rows), (j, columns) in itertools.product(*bins):
            places = cells[rows, columns].ravel()
            window = images[int(roi[0]), rows, columns].reshape(len(places), len(channels))
            best = window.argmax(0)
            y[region, :, i, j], argmaxes[region, :, i, j] = window[best, channels], places[best]


def _bins(first: float, last: float, count: int, size: int) -> list[tuple[int, slice]]:
    """The number and the cells of each bin that is not empty. Its edges round in float32, as Caffe's do."""
    edges = np.arange(count + 1, dtype=np.float32) * (np.float32(max(last - first + 1, 1)) / np.float32(count))
    starts, ends = np.clip(first + np.stack([np.floor(edges[:-1]), np.ceil(edges[1:])]), 0, size).astype(int)
    return [(i, slice(starts[i], ends[i])) for i in range(count) if starts[i] < ends[i]]


roi_pool_gradient = builtin(
    "detection",
    "RoIPoolGradient",
    "The gradient of RoIPool, by its images.",
    inputs={**roi_pool.inputs, "argmaxes": Port("RoIPool's.", dtypes=("int32",)), "dy": "The output's gradient."},
    outputs={"dx": "In the shape of x."},
    args=RoIPoolArgs,
    dtypes=FLOATS,
    gradient_of=roi_pool,
)


@roi_pool.gradient
def to_the_maxima(g: GradientContext) -> list[str | None]:
    return [g.op("RoIPoolGradient", [*g.inputs(), g.output(1), g.output_grad(0)], **g.definition.args), None]


@roi_pool_gradient.shape
def roi_pool_gradient_shape(
    args: RoIPoolArgs, x: TensorSpec, rois: TensorSpec, argmaxes: TensorSpec, dy: TensorSpec
) -> TensorSpec:
    check_gradient_fits(dy, roi_pool_shape(args, x, rois)[0])
    shapes.require_same_shape(dy, argmaxes)
    return x


@roi_pool_gradient.lowering
def roi_pool_gradient_lowering(args: RoIPoolArgs, x: Tensor, rois: Tensor, argmaxes: Tensor, dy: Tensor) -> Tensor:
    images, channels, height, width = x.shape
    image = ir.checked(rois.cut(1, 0, 1).astype("int64"), 0, images - 1, "an image in {rois}")
    cell = ir.checked(argmaxes, -1, height * width - 1, "a cell in {argmaxes}").astype("int64")
    places = (along(image, 0, 4) * channels + ir.iota(dy.shape, 1)) * (height * width) + m.maximum(cell, 0)
    return ir.scatter(ir.full([x.size], 0, x.dtype), places, m.where(cell < 0, 0, dy), add=True).reshape(*x.shape)
