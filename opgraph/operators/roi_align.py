"""Pooling regions of images between their cells, as Mask R-CNN does.

How many samples a region has may depend on its size, so these are kernels and not a lowering. Once it is known which
samples win, the pool is linear in the images, so its gradients of every order are the pool and its transpose in turn.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

import numpy as np
import pydantic

from opgraph.dims import differ
from opgraph.dtypes import FLOATS, Array
from opgraph.errors import DataError
from opgraph.gradients.context import GradientContext
from opgraph.operators import shapes
from opgraph.operators.arg_types import OrderArgs
from opgraph.operators.declare import Operator, builtin, check_gradient_fits, gradient_schema, require
from opgraph.schema import Port, TensorSpec

_MOST_SAMPLES = 2**22  # in one region


class RoIAlignArgs(OrderArgs):
    spatial_scale: pydantic.PositiveFloat = 1.0
    """Cells of x for each unit of the regions."""
    pooled_h: pydantic.PositiveInt = 1
    pooled_w: pydantic.PositiveInt = 1
    sampling_ratio: int = -1
    """Samples along each side of a bin. With 0 or less, as many as the side is long in cells, rounded up."""
    aligned: bool = False
    """Cell i has its centre at i + 0.5. Otherwise it is at i, and a region is at least one cell long and wide."""
    mode: Literal["avg", "max"] = "avg"
    """The mean of a bin's samples, or as in ONNX the greatest of the weighted cells that they are made of."""

    def channels_last(self, x: Array) -> Array:
        return np.moveaxis(x, self.channel_axis, -1)


INPUTS: dict[str, str | Port] = {
    "x": "Images.",
    "rois": Port(
        "A row for each region: its image's index, which may be left out, x1, y1, x2, y2.", differentiable=False
    ),
}

roi_align = builtin(
    "detection",
    "RoIAlign",
    "Cuts each region into bins, and pools bilinear samples of each. A sample over a cell outside the image is 0.",
    inputs=INPUTS,
    outputs={"y": "An image of `pooled_h` by `pooled_w` for each region."},
    args=RoIAlignArgs,
    dtypes=FLOATS,
)


@roi_align.shape
def roi_align_shape(args: RoIAlignArgs, x: TensorSpec, rois: TensorSpec) -> TensorSpec:
    shapes.require_rank(x, 4, 4)
    shapes.require_rank(rois, 2, 2)
    require(not (differ(rois.shape[1], 4) and differ(rois.shape[1], 5)), f"input {rois} must have 4 or 5 columns")
    require(0 not in (x.shape[2:] if args.order == "NCHW" else x.shape[1:3]), f"input {x} has no pixels")
    regions, channels, bins = rois.shape[0], x.shape[args.channel_axis], (args.pooled_h, args.pooled_w)
    return x.with_shape((regions, channels, *bins) if args.order == "NCHW" else (regions, *bins, channels))


class Taps(NamedTuple):
    """Each bin of a region is a weighted sum of cells of one image. Both arrays have a row for each bin."""

    image: int
    cells: Array
    weights: Array

    def winners(self, keys: Array) -> "Taps":
        """With a column for each channel: its one tap whose weighted key is greatest."""
        best = (keys[self.image, self.cells] * self.weights[..., None]).argmax(1)
        return Taps(self.image, *(np.take_along_axis(each, best, 1) for each in (self.cells, self.weights)))


def _axis_taps(start: Any, length: Any, bins: int, samples: int, size: int) -> tuple[Array, Array]:
    """Along one axis, the cells that each bin reads, and their weights."""
    dtype, step = start.dtype, length / bins
    places = (
        start + np.arange(bins, dtype=dtype)[:, None] * step + (np.arange(samples, dtype=dtype) + 0.5) * step / samples
    )
    is_inside, held = (places >= -1) & (places <= size), places.clip(0, size - 1)
    below, rest = held.astype(np.int64), held - np.floor(held)
    return np.hstack([below, np.minimum(below + 1, size - 1)]), np.hstack([(1 - rest) * is_inside, rest * is_inside])


def _regions(args: RoIAlignArgs, rois: Array, shape: tuple[int, ...]) -> Iterator[tuple[int, Taps]]:
    """The row and the taps of each region that has samples, in images of this channels-last shape."""
    images, height, width, _ = shape
    for row, roi in enumerate(rois):
        image = roi[0] if len(roi) == 5 else 0
        left, top, right, bottom = roi[-4:] * args.spatial_scale - (0.5 if args.aligned else 0)
        if not (np.isfinite([right - left, bottom - top]).all() and 0 <= image < images):
            raise DataError(f"region {row} is {roi.tolist()}, but must be finite and in one of the {images} images")
        tall, wide = (side if args.aligned else np.maximum(side, 1) for side in (bottom - top, right - left))
        down, across = (
            args.sampling_ratio if args.sampling_ratio > 0 else math.ceil(side)
            for side in (tall / args.pooled_h, wide / args.pooled_w)
        )
        if min(down, across) <= 0:
            continue
        if down * across * args.pooled_h * args.pooled_w > _MOST_SAMPLES:
            raise DataError(f"region {row} is {roi.tolist()}, which takes more than {_MOST_SAMPLES} samples")
        ys, y_weights = (each[:, None, :, None] for each in _axis_taps(top, tall, args.pooled_h, down, height))
        xs, x_weights = (each[:, None, :] for each in _axis_taps(left, wide, args.pooled_w, across, width))
        weights = y_weights * x_weights / (down * across if args.mode == "avg" else 1)
        yield row, Taps(int(image), *(each.reshape(-1, 4 * down * across) for each in (ys * width + xs, weights)))


def _cells_of(images: Array) -> Array:
    """From channels-last images, a row-major array of shape (images, cells, channels)."""
    count, height, width, channels = images.shape
    return np.ascontiguousarray(images).reshape(count, height * width, channels)


@np.errstate(all="ignore")
def _pool(keys: Array, rois: Array, values: Array, pooled: Array, /, **arguments: Any) -> None:
    """Pools `values`. In the mode `max`, the `keys` choose the cells."""
    args = RoIAlignArgs.model_construct(**arguments)
    keys, values, pooled = map(args.channels_last, (keys, values, pooled))
    key_table, table = _cells_of(keys) if args.mode == "max" else keys, _cells_of(values)
    for row, taps in _regions(args, rois, keys.shape):
        if args.mode == "max":
            image, cells, weights = taps.winners(key_table)
            bins = np.take_along_axis(table[image], cells, 0) * weights
        else:
            bins = taps.weights[:, None] @ table[taps.image, taps.cells]
        pooled[row] = bins.reshape(pooled.shape[1:])


@np.errstate(all="ignore")
def _spread(keys: Array, rois: Array, pooled: Array, values: Array, /, **arguments: Any) -> None:
    """The transpose of `_pool`."""
    args = RoIAlignArgs.model_construct(**arguments)
    keys, values, pooled = map(args.channels_last, (keys, values, pooled))
    key_table = _cells_of(keys)
    table, channels = np.zeros_like(key_table), np.arange(keys.shape[-1])
    for row, taps in _regions(args, rois, keys.shape):
        bins = pooled[row].reshape(len(taps.cells), len(channels))
        if args.mode == "max":
            image, cells, weights = taps.winners(key_table)
            np.add.at(table[image], (cells, channels), bins * weights)
        else:
            for cells, weights, share in zip(taps.cells, taps.weights, bins, strict=True):
                touched, places = np.unique(cells, return_inverse=True)  # since `add.at` is slow on whole rows
                table[taps.image, touched] += np.bincount(places, weights).astype(bins.dtype)[:, None] * share
    values[...] = table.reshape(values.shape)


roi_align.numpy_kernel(lambda x, rois, y, **arguments: _pool(x, rois, x, y, **arguments))


def _transpose_of(forward: Operator, spreads: bool) -> Callable[[], Operator]:
    """The gradient operator of `forward`, which is made on demand."""

    def shape(args: RoIAlignArgs, x: TensorSpec, rois: TensorSpec, dy: TensorSpec) -> TensorSpec:
        pooled = roi_align_shape(args, x, rois)
        check_gradient_fits(dy, pooled if spreads else x)
        return x if spreads else pooled

    def maker(g: GradientContext) -> list[str | None]:
        name = "RoIAlignGradientGradient" if spreads else "RoIAlignGradient"
        return [None, None, g.op(name, [g.input(0), g.input(1), g.output_grad(0)], **g.definition.args)]

    @functools.cache
    def made() -> Operator:
        schema = gradient_schema(
            forward,
            f"The gradient of {forward.name}.",
            inputs={**INPUTS, "dy": "The output's gradient."},
            outputs={"dx": "The gradient of the input in which it is linear."},
            args=RoIAlignArgs,
            dtypes=FLOATS,
        )
        schema.shape(shape)
        schema.numpy_kernel(_spread if spreads else _pool)
        schema.gradient(maker, _transpose_of(schema, spreads=False) if spreads else None)
        return schema

    return made


def roi_align_gradient(g: GradientContext) -> list[str | None]:
    return [g.op("RoIAlignGradient", [*g.inputs(), g.output_grad(0)], **g.definition.args), None]


roi_align.gradient(roi_align_gradient, _transpose_of(roi_align, spreads=True))
