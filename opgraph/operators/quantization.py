"""Floats as integers with a scale and a zero point, as in ONNX."""

import functools
from typing import Any

from opgraph.dims import differ
from opgraph.dtypes import FLOATS, INTEGERS
from opgraph.ir import Tensor, math as m
from opgraph.ir.primitives.quantization import Dequantize
from opgraph.ir.primitives.sources import number_in
from opgraph.operators import shapes
from opgraph.operators.declare import builtin, require
from opgraph.schema import Args, Port, TensorSpec

declare = functools.partial(builtin, "quantization")

_SCALE = "One number, or a vector with one for each index along `axis`."


class QuantizationArgs(Args):
    axis: int = 1


def _check(args: QuantizationArgs, x: TensorSpec, *factors: TensorSpec) -> None:
    for each in factors:
        shapes.require_rank(each, 0, 1)
        fits = each.size == 1 or not differ(each.size, x.shape[shapes.axis_of(x, args.axis)])
        require(fits, f"input {each} must have one element, or one for each index along axis {args.axis} of {x}")


def _along(args: QuantizationArgs, x: Tensor, *factors: Tensor) -> list[Tensor]:
    return [
        each.reshape(*(each.size if axis == args.axis % x.ndim else 1 for axis in range(x.ndim))) for each in factors
    ]


quantize = declare(
    "QuantizeLinear",
    "`round(x / scale) + zero_point`, held within the range of the zero point's dtype. Halves go to even.",
    inputs={"x": "Floats.", "scale": _SCALE, "zero_point": Port("Like the scale.", dtypes=INTEGERS)},
    outputs={"y": Port("Of the zero point's dtype.", dtypes=INTEGERS)},
    args=QuantizationArgs,
    dtypes=FLOATS,
    differentiable=False,
)


@quantize.shape
def quantize_shape(args: QuantizationArgs, x: TensorSpec, scale: TensorSpec, zero_point: TensorSpec) -> TensorSpec:
    _check(args, x, scale, zero_point)
    return TensorSpec(x.shape, zero_point.dtype)


@quantize.lowering
def quantize_lowering(args: QuantizationArgs, x: Tensor, *factors: Tensor) -> Tensor:
    scale, zero_point = _along(args, x, *factors)
    steps = m.round(x / scale)
    return (steps if number_in(zero_point) == 0 else steps + zero_point.astype(x.dtype)).astype(zero_point.dtype)


dequantize = declare(
    "DequantizeLinear",
    "`(x - zero_point) * scale`. On a CPU, a product or convolution of two such tensors of bytes runs in integers.",
    inputs={
        "x": "Integers.",
        "scale": Port(_SCALE, dtypes=FLOATS),
        "zero_point": Port("Like the scale. Left out, it is 0.", optional=True),
    },
    outputs={"y": "Of the scale's dtype."},
    args=QuantizationArgs,
    dtypes=INTEGERS,
)
dequantize.lowering(lambda args, x, *factors: Dequantize()(x, *_along(args, x, *factors)))


@dequantize.shape
def dequantize_shape(args: QuantizationArgs, x: TensorSpec, scale: TensorSpec, *zero_point: Any) -> TensorSpec:
    _check(args, x, scale, *zero_point)
    return TensorSpec(x.shape, scale.dtype)
