"""Operators that let part of a tensor through: PRelu, Glu and Dropout."""

import functools
from typing import Any

import pydantic

from opgraph import ir, math
from opgraph.dtypes import FLOATS
from opgraph.gradients import GradientContext
from opgraph.ir import Tensor, math as m, random
from opgraph.operators import functions, shapes
from opgraph.operators.arg_types import OrderArgs
from opgraph.operators.declare import builtin
from opgraph.schema import Args, Port, TensorSpec
from opgraph.tensor_code import Blob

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


@functions.builtin("nn", "Glu", "Half as long along the axis.", dtypes=FLOATS)
def glu(x: Blob, *, dim: int = -1) -> Any:
    """The first half along the axis `dim`, times the sigmoid of the second."""
    value, gate = math.split(x, 2, dim)
    return value * math.sigmoid(gate)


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
