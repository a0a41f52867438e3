"""Operators that let part of a tensor through: PRelu, Glu and Dropout."""

import functools

import pydantic

from opgraph import ir
from opgraph.dims import known
from opgraph.dtypes import FLOATS
from opgraph.gradients import GradientContext
from opgraph.ir import Tensor, math as m, random
from opgraph.operators import shapes
from opgraph.operators.arg_types import OrderArgs
from opgraph.operators.declare import builtin, require
from opgraph.operators.tensors import equal_parts
from opgraph.schema import Args, Port, TensorSpec

declare = functools.partial(builtin, "nn", dtypes=FLOATS)

prelu = declare(
    "PRelu",
    "x above 0, and else `slope * x`.",
    inputs={"x": "A tensor with channels.", "slope": "One slope, or one for each channel."},
    outputs={"y": "In the shape of x."},
    args=OrderArgs,
    inplace=[(0, 0)],
)


@prelu.shape
def prelu_shape(args: OrderArgs, x: TensorSpec, slope: TensorSpec) -> TensorSpec:
    if slope.size != 1:
        shapes.require_channels(args, x, slope)
    return x


@prelu.lowering
def prelu_lowering(args: OrderArgs, x: Tensor, slope: Tensor) -> Tensor:
    slope = slope.reshape() if slope.size == 1 else args.per_channel(slope, x.ndim)
    return m.where(x > 0, x, x * slope)


class GluArgs(Args):
    dim: int = -1
    """The axis that is halved."""


glu = declare(
    "Glu",
    "The first half times the sigmoid of the second.",
    inputs={"x": "A tensor."},
    outputs={"y": "Half as long along the axis."},
    args=GluArgs,
)


@glu.shape
def glu_shape(args: GluArgs, x: TensorSpec) -> TensorSpec:
    axis = shapes.axis_of(x, args.dim)
    require(not known(x.shape[axis]) or x.shape[axis] % 2 == 0, f"axis {axis} of {x} must have an even size")
    return x.with_shape(shapes.with_size(x.shape, axis, x.shape[axis] // 2))


@glu.lowering
def glu_lowering(args: GluArgs, x: Tensor) -> Tensor:
    value, gate = equal_parts(x, 2, args.dim)
    return value * m.sigmoid(gate)


class DropoutArgs(Args):
    is_test: bool = False
    """Drop nothing."""
    ratio: float = pydantic.Field(0.5, ge=0, lt=1)


dropout = declare(
    "Dropout",
    "Zeroes a share of the elements at random, and scales the others by `1 / (1 - ratio)`.",
    inputs={"x": "A tensor."},
    outputs={"y": "In the shape of x.", "mask": Port("Which were kept.", dtypes=("bool",), optional=True)},
    args=DropoutArgs,
    inplace=[(0, 0)],
    is_random=True,
)
dropout.shape(lambda args, x: [x, TensorSpec(x.shape, bool)])


@dropout.gradient
def dropout_gradient(g: GradientContext) -> list[str]:
    dy = g.output_grad(0)
    if g.args.is_test:
        return [dy]
    scaled, zero = g.op("Scale", [dy], scale=1 / (1 - g.args.ratio)), g.op("FillLike", [dy], scalar=True)
    return [g.op("Where", [g.output(1), scaled, zero])]


@dropout.lowering
def dropout_lowering(args: DropoutArgs, x: Tensor, key: Tensor) -> list[Tensor]:
    if args.is_test:
        return [x, ir.full(x.shape, True, bool)]
    kept = random.uniform(key, x.shape, "float32") >= args.ratio
    return [m.where(kept, x * (1 / (1 - args.ratio)), 0), kept]
