"""Convolution and its transpose."""

import functools

import pydantic

from opgraph import ir
from opgraph.dims import Dim, Shape, differ, fixed, known
from opgraph.dtypes import FLOATS
from opgraph.ir import Tensor
from opgraph.operators import shapes
from opgraph.operators.arg_types import Integers
from opgraph.operators.declare import builtin, require
from opgraph.operators.window_args import WindowArgs
from opgraph.schema import Port, TensorSpec

declare = functools.partial(builtin, "nn", dtypes=FLOATS)

BIAS = Port("A bias for each output channel.", optional=True)


class ConvArgs(WindowArgs):
    group: pydantic.PositiveInt = 1
    """The channels form this many groups, which do not mix."""


conv = declare(
    "Conv",
    "Cross-correlation over one or more axes. The kernel's size may be left to the weights.",
    inputs={"x": "Images.", "w": "Of shape (M, C/group, *kernel), or in NHWC (M, *kernel, C/group).", "b": BIAS},
    outputs={"y": "Images of M channels."},
    args=ConvArgs,
)


@conv.shape
def conv_shape(args: ConvArgs, x: TensorSpec, w: TensorSpec, b: TensorSpec | None = None) -> TensorSpec:
    _check_ranks(args, x, w)
    (_, space, channels), (filters, kernel, depth) = args.split(x.shape), args.split(w.shape)
    needed = depth * args.group
    require(not differ(channels, needed), f"input {x} has {channels} channels, but weight {w} needs {needed}")
    require(_form_groups(filters, args), f"the {filters} filters of weight {w} do not form {args.group} groups")
    if b is not None:
        shapes.require_size(b, filters, f"one for each filter of {w}")
    return args.image(x, args.geometry(space, fixed(kernel)).positions, filters)


@conv.lowering
def conv_lowering(args: ConvArgs, x: Tensor, w: Tensor, b: Tensor | None = None) -> Tensor:
    x, w = x.moveaxis(args.channel_axis, -1), w.moveaxis(args.channel_axis, -1)
    geometry = args.geometry(x.shape[1:-1], w.shape[1:-1])
    return _with_bias(args, ir.convolve(x, w, ir.Convolution(geometry.window, tuple(geometry.pads), args.group)), b)


def _check_ranks(args: ConvArgs, x: TensorSpec, w: TensorSpec) -> None:
    shapes.require_rank(x, 3)
    require(w.ndim == x.ndim, f"weight {w} must have {x.ndim} axes, as input {x} has")
    require(known(*args.split(w.shape)[1]), f"weight {w} must have a window of fixed size")


def _form_groups(channels: Dim, args: ConvArgs) -> bool:
    return not differ(channels // args.group * args.group, channels)


def _with_bias(args: ConvArgs, y: Tensor, b: Tensor | None) -> Tensor:
    y = y.moveaxis(-1, args.channel_axis)
    return y if b is None else y + args.per_channel(b, y.ndim)


class ConvTransposeArgs(ConvArgs):
    adj: int | Integers | None = None
    """Cells added at the end of each axis, fewer than the stride."""
    adjs: Integers | None = None
    adj_h: int | None = None
    adj_w: int | None = None

    def spread(self, space: Shape, kernel: Shape) -> tuple[ir.Convolution, list[Dim]]:
        """The convolution that this one transposes, and the size of the images that it gives."""
        rank = len(space)
        window, extra = self.window(rank, fixed(kernel)), self.spelt("adj", rank, [0] * rank)
        require(self.legacy_pad == 0, "`legacy_pad` has no meaning here; give `pads`")
        limits = map(max, window.strides, window.dilations)
        fits = all(0 <= cells < limit for cells, limit in zip(extra, limits, strict=True))
        require(fits, f"`adj` is {list(extra)}, but must be below the stride")
        pads = tuple((start, end - cells) for (start, end), cells in zip(self.explicit_pads(rank), extra, strict=True))
        sizes = [
            (size - 1) * stride + reach - sum(pad)
            for size, pad, reach, stride in zip(space, pads, window.reaches, window.strides, strict=True)
        ]
        return ir.Convolution(window, pads, self.group), sizes


conv_transpose = declare(
    "ConvTranspose",
    "The transpose of Conv, which spreads each pixel over a window.",
    inputs={"x": "Images.", "w": "Of shape (C, M/group, *kernel), or in NHWC (C, *kernel, M/group).", "b": BIAS},
    outputs={"y": "Images of M channels."},
    args=ConvTransposeArgs,
)


@conv_transpose.shape
def conv_transpose_shape(
    args: ConvTransposeArgs, x: TensorSpec, w: TensorSpec, b: TensorSpec | None = None
) -> TensorSpec:
    _check_ranks(args, x, w)
    (_, space, channels), (needed, kernel, depth) = args.split(x.shape), args.split(w.shape)
    require(not differ(channels, needed), f"input {x} has {channels} channels, but weight {w} needs {needed}")
    require(_form_groups(needed, args), f"the {needed} channels of weight {w} do not form {args.group} groups")
    if b is not None:
        shapes.require_size(b, depth * args.group, "one for each output channel")
    _, sizes = args.spread(space, kernel)
    require(all(size > 0 for size in filter(known, [*space, *sizes])), f"input {x} would give images of size {sizes}")
    return args.image(x, sizes, depth * args.group)


@conv_transpose.lowering
def conv_transpose_lowering(args: ConvTransposeArgs, x: Tensor, w: Tensor, b: Tensor | None = None) -> Tensor:
    x, w = x.moveaxis(args.channel_axis, -1), w.moveaxis(args.channel_axis, -1)
    how, sizes = args.spread(x.shape[1:-1], w.shape[1:-1])
    return _with_bias(args, ir.ConvolveBack((x.shape[0], *fixed(sizes), args.group * w.shape[-1]), how)(x, w), b)
