"""Operators that resize images or shuffle their channels."""

import functools

import pydantic

from opgraph.dims import known, number
from opgraph.dtypes import DTYPES, FLOATS
from opgraph.ir import Tensor
from opgraph.operators import shapes
from opgraph.operators.arg_types import OrderArgs
from opgraph.operators.declare import builtin, require
from opgraph.operators.resampling import ResampleArgs
from opgraph.schema import Port, TensorSpec

declare = functools.partial(builtin, "nn", inputs={"x": "Images."}, outputs={"y": "The new images."}, dtypes=DTYPES)


class ShuffleArgs(OrderArgs):
    group: pydantic.PositiveInt = 1


channel_shuffle = declare(
    "ChannelShuffle", "Views the channels as (group, C/group), and transposes that.", args=ShuffleArgs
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


def resize(name: str, doc: str, method: ResampleArgs) -> None:
    scales = Port("(height, width), in place of the arguments.", dtypes=FLOATS, optional=True, differentiable=False)
    schema = declare(name, doc, inputs={"x": "Images.", "scales": scales}, args=ResizeArgs, dtypes=FLOATS)

    @schema.shape
    def shape(args: ResizeArgs, x: TensorSpec, scales: TensorSpec | None = None) -> TensorSpec:
        shapes.require_rank(x, 4, 4)
        factors = [args.height_scale, args.width_scale] if scales is None else shapes.listed(scales)
        require(len(factors) == 2, f"input {scales} must hold 2 scales")
        sizes = list(x.shape)
        for axis, scale in zip(args.axes, factors, strict=True):
            require(not known(scale) or 0 < scale < 2**31, f"a scale must be positive, but {scale} came")
            sizes[axis] = shapes.scaled(sizes[axis], scale)
        return x.with_shape(sizes)

    @schema.lowering
    def lowering(args: ResizeArgs, x: Tensor, scales: Tensor | None = None) -> Tensor:
        factors = [args.height_scale, args.width_scale] if scales is None else shapes.contents(scales)
        x = x.moveaxis(args.channel_axis, -1)
        for axis, scale in enumerate(factors, start=1):
            x = method.resized(x, axis, number(shapes.scaled(x.shape[axis], scale)), scale)
        return x.moveaxis(-1, args.channel_axis)


NEAREST = ResampleArgs(mode="nearest", coordinates="asymmetric", rounding="floor")
BILINEAR = ResampleArgs(mode="linear", coordinates="align_corners")

resize("ResizeNearest", "Resizes to `floor(size * scale)`. Cell i comes from cell `floor(i / scale)`.", NEAREST)
resize(
    "UpsampleBilinear",
    "Resizes to `floor(size * scale)` by bilinear interpolation, with the corners aligned.",
    BILINEAR,
)
