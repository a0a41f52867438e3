"""Elementwise operators that ONNX has and Caffe2 lacks."""

import math

from opgraph.kernels.lazy import Tensor
from opgraph.kernels.lazy import math as m
from opgraph.operators.formulas import builtin as declare
from opgraph.schema import INTEGERS, NUMBERS

# Past this, x * x + 1 is x * x even in float64, and the square may overflow in float32.
_LARGE = 2.0**28


def asinh(x: Tensor) -> Tensor:
    size = m.where(x < 0, -x, x)  # unlike abs, this has a slope at 0
    moderate = m.log1p(size + size * size / (1 + m.sqrt(size * size + 1)))
    y = m.where(size > _LARGE, m.log(size) + math.log(2), moderate)
    return m.where(x < 0, -y, y)


def acosh(x: Tensor) -> Tensor:
    moderate = m.log1p(x - 1 + m.sqrt(x - 1) * m.sqrt(x + 1))
    return m.where(x > _LARGE, m.log(x) + math.log(2), moderate)


def remainder(a: Tensor, b: Tensor, *, sign_follow_divisor: bool = False) -> Tensor:
    rest = m.fmod(a, b)
    if not sign_follow_divisor or a.dtype.kind == "u":
        return rest
    return m.where((rest != 0) & ((rest < 0) ^ (b < 0)), rest + b, rest)


declare("Asinh", "The inverse hyperbolic sine.", asinh)
declare("Acosh", "The inverse hyperbolic cosine.", acosh)
declare("Atanh", "The inverse hyperbolic tangent.", lambda x: (m.log1p(x) - m.log1p(-x)) / 2)
declare("Expm1", "`exp(x) - 1`, accurate near 0.", m.expm1)
declare("Round", "The nearest whole number. Halves go to the even one.", m.round, differentiable=False)
declare(
    "Remainder",
    "The remainder of `a / b`, with the sign of a, or with `sign_follow_divisor` that of b.",
    remainder,
    dtypes=NUMBERS,
)
declare("BitwiseAnd", "`a & b`.", lambda a, b: a & b, dtypes=INTEGERS, differentiable=False)
declare("BitwiseOr", "`a | b`.", lambda a, b: a | b, dtypes=INTEGERS, differentiable=False)
declare("BitwiseXor", "`a ^ b`.", lambda a, b: a ^ b, dtypes=INTEGERS, differentiable=False)
