"""Normalisations."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pydantic

from opgraph import ir
from opgraph.dims import Dim
from opgraph.dtypes import FLOATS
from opgraph.ir import Tensor, add_up, math as m
from opgraph.operators import shapes
from opgraph.operators.arg_types import OrderArgs
from opgraph.operators.declare import builtin
from opgraph.operators.tensors import pad_axis
from opgraph.schema import Args, Port, TensorSpec

declare = functools.partial(builtin, "nn", dtypes=FLOATS)

AFFINE = {"x": "A tensor with channels.", "scale": "A factor for each channel.", "bias": "A term for each channel."}
STATISTICS = {
    "y": "In the shape of x.",
    "mean": Port("The mean of each group.", optional=True),
    "rstd": Port("`1 / sqrt(variance + epsilon)` of each group.", optional=True),
}


class Standardized(NamedTuple):
    y: Tensor
    mean: Tensor
    variance: Tensor
    rstd: Tensor


def standardize(x: Tensor, axes: Sequence[int], epsilon: float) -> Standardized:
    """The corrected two-pass algorithm: the second pass measures the variance, and what the first one's mean missed.

    So a large mean costs no accuracy, and a constant row gives 0.
    """
    share = 1 / ir.constant(max(math.prod(x.shape[axis] for axis in axes), 1), x.dtype)
    largest = float(np.finfo(x.dtype).max)  # a sum of shares passes it only by rounding
    estimate = ir.stop_gradient(m.clip((x * share).sum(axes, keepdims=True), -largest, largest))
    deviations = x - estimate
    missed, square = deviations.mean(axes, keepdims=True), (deviations**2).mean(axes, keepdims=True)
    variance = m.where(square <= missed**2, 0, square - missed**2)
    rstd = 1 / m.sqrt(variance + epsilon)
    factor = rstd if epsilon else m.where(variance == 0, 0, rstd)

    def gradient(dy: Tensor) -> list[Tensor]:
        return [factor * (dy - dy.mean(axes, keepdims=True) - y * (dy * y).mean(axes, keepdims=True))]

    y = ir.with_gradient((deviations - missed) * factor, [x], gradient)
    return Standardized(y, estimate + missed, variance, rstd)


def _affine(args: OrderArgs, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    return x * args.per_channel(scale, x.ndim) + args.per_channel(bias, x.ndim)


class NormArgs(OrderArgs):
    epsilon: pydantic.NonNegativeFloat = 1e-5


class SpatialBNArgs(NormArgs):
    is_test: bool = False
    """Use the running statistics, and leave them alone."""
    momentum: float = 0.9
    """The share of a running statistic that is kept: 1 less PyTorch's momentum."""
    unbiased: bool = True
    """Whether the running variance averages the unbiased one."""


spatial_bn = declare(
    "SpatialBN",
    "Batch normalisation. In training it uses the batch's biased variance, and averages the unbiased one.",
    inputs={**AFFINE, "mean": "The running mean.", "var": "The running variance."},
    outputs={
        "y": "In the shape of x.",
        "new_mean": Port("The running mean, in training.", optional=True, updates="mean"),
        "new_var": Port("The running variance, in training.", optional=True, updates="var"),
        "saved_mean": Port("The batch's mean.", optional=True),
        "saved_rstd": Port("The batch's `1 / sqrt(variance + epsilon)`.", optional=True),
    },
    args=SpatialBNArgs,
    inplace=[(0, 0), (3, 1), (4, 2)],
)


@spatial_bn.shape
def spatial_bn_shape(args: SpatialBNArgs, x: TensorSpec, *per_channel: TensorSpec) -> list[TensorSpec]:
    shapes.require_channels(args, x, *per_channel)
    return [x] if args.is_test else [x, *per_channel[2:], *per_channel[2:]]


def _unbiased_share(share: float, count: int) -> float:
    return share * count / max(count - 1, 1)


@spatial_bn.lowering
def spatial_bn_lowering(
    args: SpatialBNArgs, x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, var: Tensor
) -> list[Tensor]:
    if args.is_test:
        factor = scale.reshape(*var.shape) / m.sqrt(var + args.epsilon)
        return [_affine(args, x - args.per_channel(mean, x.ndim), factor, bias)]
    axes = [axis for axis in range(x.ndim) if axis != args.channel_axis % x.ndim]
    batch, count = standardize(x, axes, args.epsilon), math.prod(x.shape[axis] for axis in axes)
    kept = args.momentum if count else 1.0
    new_mean = kept * mean + (1 - kept) * batch.mean.reshape(*mean.shape)
    share = ir.table((), x.dtype, _unbiased_share, 1 - kept, count) if args.unbiased else 1 - kept
    new_var = kept * var + share * batch.variance.reshape(*var.shape)
    saved = batch.mean.reshape(*mean.shape), batch.rstd.reshape(*var.shape)
    return [_affine(args, batch.y, scale, bias), new_mean, new_var, *saved]


class LayerNormArgs(Args):
    axis: int = 1
    """This axis and all later ones are normalised together."""
    epsilon: pydantic.NonNegativeFloat = 1e-5
    elementwise_affine: bool = False
    """Ignored: gamma and beta are used if they are given."""


layer_norm = declare(
    "LayerNorm",
    "Layer normalisation.",
    inputs={
        "x": "Rows of features.",
        "gamma": Port("A factor for each feature.", optional=True),
        "beta": Port("A term for each feature.", optional=True),
    },
    outputs={
        "y": "In the shape of x.",
        "mean": Port("Of each row.", optional=True),
        "std": Port("`sqrt(variance + epsilon)` of each row.", optional=True),
    },
    args=LayerNormArgs,
    inplace=[(0, 0)],
)


@layer_norm.shape
def layer_norm_shape(args: LayerNormArgs, x: TensorSpec, *affine: TensorSpec) -> list[TensorSpec]:
    _, features = shapes.as_matrix(x, shapes.axis_of(x, args.axis))
    for each in affine:
        shapes.require_size(each, features, f"one for each feature of {x}")
    return [x, *[x.with_shape((*x.shape[: args.axis], 1))] * 2]


@layer_norm.lowering
def layer_norm_lowering(
    args: LayerNormArgs, x: Tensor, gamma: Tensor | None = None, beta: Tensor | None = None
) -> list[Tensor]:
    rows, features = standardize(x, range(args.axis % x.ndim, x.ndim), args.epsilon), x.shape[args.axis :]
    y = rows.y if gamma is None else rows.y * gamma.reshape(*features)
    y = y if beta is None else y + beta.reshape(*features)
    return [y, *(each.reshape(*x.shape[: args.axis], 1) for each in (rows.mean, m.sqrt(rows.variance + args.epsilon)))]


def _groups_shape(args: NormArgs, groups: Dim, x: TensorSpec, *affine: TensorSpec) -> list[TensorSpec]:
    shapes.require_channels(args, x, *affine)
    return [x, *[x.with_shape((x.shape[0], groups))] * 2]


def _normalize_groups(args: NormArgs, groups: int, x: Tensor, scale: Tensor, bias: Tensor) -> list[Tensor]:
    axis = args.channel_axis % x.ndim
    grouped = x.reshape(*shapes.with_size(x.shape, axis, groups, x.shape[axis] // max(groups, 1)))
    result = standardize(grouped, [each for each in range(1, grouped.ndim) if each != axis], args.epsilon)
    statistics = (each.reshape(x.shape[0], groups) for each in (result.mean, result.rstd))
    per_channel = *grouped.shape[axis : axis + 2], *[1] * (x.ndim - axis - 1)
    return [(result.y * scale.reshape(*per_channel) + bias.reshape(*per_channel)).reshape(*x.shape), *statistics]


class GroupNormArgs(NormArgs):
    group: pydantic.PositiveInt = 32


group_norm = declare(
    "GroupNorm",
    "Normalises each group of channels of each image.",
    inputs=AFFINE,
    outputs=STATISTICS,
    args=GroupNormArgs,
)
group_norm.lowering(lambda args, *inputs: _normalize_groups(args, args.group, *inputs))


@group_norm.shape
def group_norm_shape(args: GroupNormArgs, x: TensorSpec, *affine: TensorSpec) -> list[TensorSpec]:
    shapes.require_groups(args, x, args.group)
    return _groups_shape(args, args.group, x, *affine)


instance_norm = declare(
    "InstanceNorm",
    "Normalises each channel of each image.",
    inputs=AFFINE,
    outputs=STATISTICS,
    args=NormArgs,
    inplace=[(0, 0)],
)
instance_norm.shape(lambda args, x, scale, bias: _groups_shape(args, scale.size, x, scale, bias))
instance_norm.lowering(lambda args, x, scale, bias: _normalize_groups(args, scale.size, x, scale, bias))


class AffineChannelArgs(OrderArgs):
    is_learnable: bool = False
    """Ignored: the scale and the bias always have gradients."""


affine_channel = declare(
    "AffineChannel",
    "`x * scale + bias`, channel by channel.",
    inputs=AFFINE,
    outputs={"y": "In the shape of x."},
    args=AffineChannelArgs,
    inplace=[(0, 0)],
)
affine_channel.lowering(_affine)


@affine_channel.shape
def per_channel_shape(args: OrderArgs, x: TensorSpec, *per_channel: TensorSpec) -> TensorSpec:
    shapes.require_channels(args, x, *per_channel)
    return x


class LRNArgs(OrderArgs):
    size: int = pydantic.Field(gt=0, le=4096)
    """How many neighbouring channels count."""
    alpha: float
    beta: float
    bias: float = 1.0


lrn = declare(
    "LRN",
    "Local response normalisation: `x * (bias + alpha / size * s) ** -beta`, where s sums the neighbours' squares.",
    inputs={"x": "Images."},
    outputs={"y": "In the shape of x.", "scale": Port("The base of that power.", optional=True)},
    args=LRNArgs,
)
lrn.shape(lambda args, x: [per_channel_shape(args, x)] * 2)


@lrn.lowering
def lrn_lowering(args: LRNArgs, x: Tensor) -> list[Tensor]:
    axis = args.channel_axis % x.ndim
    squares = pad_axis(x * x, axis, (args.size - 1) // 2, args.size // 2)
    total = add_up(squares.cut(axis, first, first + x.shape[axis]) for first in range(args.size))
    scale = args.bias + args.alpha / args.size * total
    return [x * m.exp(-args.beta * m.log(scale)), scale]
