"""Operators that resize, pad or shuffle images."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
import pydantic

from opgraph.kernels import lazy
from opgraph.kernels.lazy import Tensor
from opgraph.operators import shapes
from opgraph.operators.declare import builtin, require
from opgraph.operators.shapes import Integers, OrderArgs
from opgraph.operators.window_args import PadArgs
from opgraph.schema import DTYPES, FLOATS, INDICES, Args, Port, TensorSpec
from opgraph.schema.dims import Dim, FreeDim, known

declare = functools.partial(builtin, inputs={"x": "Images."}, outputs={"y": "The new images."}, dtypes=DTYPES)


class ShuffleArgs(OrderArgs):
    group: pydantic.PositiveInt = 1


channel_shuffle = declare(
    "nn", "ChannelShuffle", "Views the channels as (group, C/group), and transposes that.", args=ShuffleArgs
)


@channel_shuffle.shape
def channel_shuffle_shape(args: ShuffleArgs, x: TensorSpec) -> TensorSpec:
    shapes.require_groups(args, x, args.group)
    return x


@channel_shuffle.lowering
def channel_shuffle_lowering(args: ShuffleArgs, x: Tensor) -> Tensor:
    last = x.moveaxis(args.channel_axis, -1)
    grouped = last.reshape(*last.shape[:-1], args.group, last.shape[-1] // args.group)
    return grouped.moveaxis(-1, -2).reshape(*last.shape).moveaxis(-1, args.channel_axis)


class ResizeArgs(OrderArgs):
    height_scale: float = 1.0
    width_scale: float = 1.0

    @property
    def axes(self) -> tuple[int, int]:
        return (2, 3) if self.order == "NCHW" else (1, 2)


def _scaled(size: Dim, scale: Any) -> Dim:
    if not known(size, scale):
        return size * int(scale) if known(scale) and scale == int(scale) else FreeDim(f"({size}*{scale})")
    require(0 < scale < 2**31, f"a scale must be positive, but {scale} came")
    return int(np.float32(size) * np.float32(scale))  # in float32, as Caffe2 rounds it


def resize(name: str, doc: str, along_axis: Callable[[Tensor, int, int, float], Tensor]) -> None:
    scales = Port("(height, width), in place of the arguments.", dtypes=FLOATS, optional=True, differentiable=False)
    schema = declare("nn", name, doc, inputs={"x": "Images.", "scales": scales}, args=ResizeArgs, dtypes=FLOATS)

    @schema.shape
    def shape(args: ResizeArgs, x: TensorSpec, scales: TensorSpec | None = None) -> TensorSpec:
        shapes.require_rank(x, 4, 4)
        factors = [args.height_scale, args.width_scale] if scales is None else shapes.listed(scales)
        require(len(factors) == 2, f"input {scales} must hold 2 scales")
        by_axis = dict(zip(args.axes, factors, strict=True))
        return x.with_shape(
            _scaled(size, by_axis[axis]) if axis in by_axis else size for axis, size in enumerate(x.shape)
        )

    @schema.lowering
    def lowering(args: ResizeArgs, x: Tensor, scales: Tensor | None = None) -> Tensor:
        factors = [args.height_scale, args.width_scale] if scales is None else shapes.contents(scales)
        x = x.moveaxis(args.channel_axis, -1)
        for axis, scale in enumerate(factors, start=1):
            x = along_axis(x, axis, _scaled(x.shape[axis], scale), scale)
        return x.moveaxis(-1, args.channel_axis)


def _nearest(x: Tensor, axis: int, size: int, scale: float) -> Tensor:
    sources = (np.arange(size, dtype=np.float32) / np.float32(scale)).astype(np.int64)
    return lazy.take(x, lazy.constant(np.minimum(sources, x.shape[axis] - 1)), axis)


def _linear(x: Tensor, axis: int, size: int, scale: float) -> Tensor:
    positions = np.linspace(0, x.shape[axis] - 1, size)
    below, above = (lazy.take(x, lazy.constant(side(positions), np.int64), axis) for side in (np.floor, np.ceil))
    weights = lazy.constant(positions % 1, x.dtype).reshape(size, *[1] * (x.ndim - axis - 1))
    return below + weights * (above - below)


resize("ResizeNearest", "Resizes to `floor(size * scale)`. Cell i comes from cell `floor(i / scale)`.", _nearest)
resize(
    "UpsampleBilinear", "Resizes to `floor(size * scale)` by bilinear interpolation, with the corners aligned.", _linear
)


class BorderArgs(Args):
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant"
    """As in `numpy.pad`."""
    value: int | float = 0
    """For the constant mode."""

    def padded_spec(self, x: TensorSpec, widths: Sequence[tuple[Dim, Dim]]) -> TensorSpec:
        for size, (before, after) in zip(x.shape, widths, strict=True):
            if known(size, before, after):
                left = size + min(before, 0) + min(after, 0)
                require(left >= 0, f"pads of {before} and {after} crop more than the {size} cells of {x}")
                require(
                    left or self.mode == "constant" or max(before, after) <= 0,
                    f"an empty axis of {x} has no {self.mode} padding",
                )
        return x.with_shape(size + before + after for size, (before, after) in zip(x.shape, widths, strict=True))

    def padded(self, x: Tensor, widths: Sequence[tuple[int, int]]) -> Tensor:
        if self.mode == "constant":
            return lazy.pad(x, widths, self.value)
        x = lazy.pad(x, [(min(before, 0), min(after, 0)) for before, after in widths])
        for axis, (before, after) in enumerate(widths):
            if max(before, after) > 0:
                sources = np.pad(np.arange(x.shape[axis]), (max(before, 0), max(after, 0)), self.mode)
                x = lazy.take(x, lazy.constant(sources), axis)
        return x


class PadImageArgs(PadArgs, BorderArgs):
    def widths(self, ndim: int) -> list[tuple[int, int]]:
        space = self.explicit_pads(ndim - 2, may_crop=True)
        return [(0, 0), (0, 0), *space] if self.order == "NCHW" else [(0, 0), *space, (0, 0)]


pad_image = declare("nn", "PadImage", "Pads the sides of images. A negative pad crops.", args=PadImageArgs)
pad_image.lowering(lambda args, x: args.padded(x, args.widths(x.ndim)))


@pad_image.shape
def pad_image_shape(args: PadImageArgs, x: TensorSpec) -> TensorSpec:
    shapes.require_rank(x, 3)
    return args.padded_spec(x, args.widths(x.ndim))


class PadAnyArgs(BorderArgs):
    pads: Integers = []
    """The starts of all axes, then their ends. A negative one crops."""


pad = declare(
    "shape",
    "Pad",
    "Pads any axes of a tensor.",
    inputs={"x": "A tensor.", "pads": Port("In place of the argument.", dtypes=INDICES, optional=True)},
    outputs={"y": "The padded tensor."},
    args=PadAnyArgs,
)


def _paired(pads: list[Any], ndim: int) -> list[tuple[Any, Any]]:
    require(len(pads) == 2 * ndim, f"`pads` must have {2 * ndim} values, but {pads} came")
    return list(zip(pads[:ndim], pads[ndim:], strict=True))


pad.shape(
    lambda args, x, pads=None: args.padded_spec(x, _paired(args.pads if pads is None else shapes.listed(pads), x.ndim))
)
pad.lowering(
    lambda args, x, pads=None: args.padded(x, _paired(args.pads if pads is None else shapes.contents(pads), x.ndim))
)
