"""Mathematical functions of one tensor. One declaration gives the kernels and the gradients of every order."""

import math
from typing import Any

import numpy as np

from opgraph import ir
from opgraph.dtypes import DTYPES, INTEGERS, NUMBERS, widened
from opgraph.errors import DataError
from opgraph.ir import Tensor, math as m
from opgraph.operators.arg_types import DTypeName
from opgraph.operators.declare import builtin, require
from opgraph.operators.formulas import builtin as declare
from opgraph.schema import Args, Port, TensorSpec

declare("Sin", "The sine, of radians.", m.sin)
declare("Cos", "The cosine, of radians.", m.cos)
declare("Tan", "The tangent, of radians.", m.tan)
declare("Asin", "The inverse sine.", m.asin)
declare("Acos", "The inverse cosine.", m.acos)
declare("Atan", "The inverse tangent.", m.atan)
declare("Sinh", "The hyperbolic sine.", m.sinh)
declare("Cosh", "The hyperbolic cosine.", m.cosh)
declare("Erf", "The error function.", m.erf)
declare("Erfc", "`1 - erf(x)`, accurate for large x.", m.erfc)
declare("Log", "The natural logarithm.", m.log)
declare("Log1p", "`log(1 + x)`, accurate near 0.", m.log1p)
declare("Expm1", "`exp(x) - 1`, accurate near 0.", m.expm1)
declare("Abs", "The magnitude. The gradient at 0 is 0.", m.abs, dtypes=NUMBERS)
declare("Sqr", "The square.", lambda x: x * x, dtypes=NUMBERS)
declare("Cube", "The cube.", lambda x: x * x * x, dtypes=NUMBERS)

# The output tells the derivative, so these run in place and do not keep their input.
declare("Exp", "e to the power x.", m.exp, gradient=lambda y, dy: dy * y)
declare("Sqrt", "The square root.", m.sqrt, gradient=lambda y, dy: dy / (y + y))
declare("Rsqrt", "`1 / sqrt(x)`.", lambda x: 1 / m.sqrt(x), gradient=lambda y, dy: -0.5 * dy * y**3)
declare("Cbrt", "The real cube root: -8 gives -2.", m.cbrt, gradient=lambda y, dy: dy / (3 * y * y))
declare("Reciprocal", "`1 / x`.", lambda x: 1 / x, gradient=lambda y, dy: -dy * y * y)
declare("Negative", "`-x`.", lambda x: -x, gradient=lambda y, dy: -dy, dtypes=NUMBERS)
declare("Scale", "`scale * x`.", lambda x, *, scale=1.0: scale * x, gradient=lambda y, dy, scale: scale * dy)
declare(
    "Linear",
    "`alpha * x + beta`.",
    lambda x, *, alpha=1.0, beta=0.0: alpha * x + beta,
    gradient=lambda y, dy, alpha, beta: alpha * dy,
)

declare("Sign", "-1, 0 or 1. NaN stays NaN.", m.sign, dtypes=NUMBERS, differentiable=False)
declare("Signbit", "Whether the sign bit is set, as it is for -0.0.", m.signbit, dtypes=NUMBERS, differentiable=False)
declare("Floor", "Rounds down, keeping the dtype.", m.floor, dtypes=NUMBERS, differentiable=False)
declare("Ceil", "Rounds up, keeping the dtype.", m.ceil, dtypes=NUMBERS, differentiable=False)
declare("Round", "The nearest whole number. Halves go to the even one.", m.round, dtypes=NUMBERS, differentiable=False)
declare("IsNaN", "Whether x is NaN, as bool.", m.isnan, dtypes=NUMBERS, differentiable=False)
declare(
    "Not",
    "Logical negation, keeping the dtype: a number gives 1 if it is 0, and else 0.",
    lambda x: (x == ir.constant(0, x.dtype)).astype(x.dtype),
    dtypes=DTYPES,
    differentiable=False,
)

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


declare("Asinh", "The inverse hyperbolic sine.", asinh)
declare("Acosh", "The inverse hyperbolic cosine.", acosh)
declare("Atanh", "The inverse hyperbolic tangent.", lambda x: (m.log1p(x) - m.log1p(-x)) / 2)


def logit(x: Tensor, *, eps: float = 1e-6) -> Tensor:
    p = m.clip(x, eps, 1 - eps)
    return m.log(p / (1 - p))


declare("Logit", "`log(p / (1 - p))`, where p is x held within [eps, 1 - eps].", logit)


def mod(x: Tensor, *, divisor: int, sign_follow_divisor: bool = False) -> Tensor:
    if divisor == 0:
        raise DataError("the divisor must not be 0")
    remainder = m.fmod(x, divisor)
    wrong_sign = remainder < 0 if divisor > 0 else remainder > 0
    return m.where(wrong_sign, remainder + divisor, remainder) if sign_follow_divisor else remainder


declare(
    "Mod",
    "The remainder by `divisor`, with the sign of x, or with `sign_follow_divisor` that of the divisor.",
    mod,
    dtypes=INTEGERS,
    differentiable=False,
)


class CastArgs(Args):
    to: DTypeName = "float32"
    """A dtype's name, or Caffe2's code for it."""
    from_type: DTypeName | None = None
    """Ignored: the gradient has the dtype of x in any case."""


def cast(x: Tensor, *, to: Any, from_type: Any) -> Tensor:
    return x.astype(to)


declare(
    "Cast",
    "Converts to another dtype. Floats are truncated and held within an integer's range, and NaN gives 0.",
    cast,
    args=CastArgs,
    dtypes=DTYPES,
)

cast_like = builtin(
    "elementwise",
    "CastLike",
    "Converts to the dtype of another tensor, unless that would cut off fractions.",
    inputs={"x": "A tensor.", "like": Port("A tensor, whose values are not read.", differentiable=False)},
    outputs={"y": "The result."},
)
cast_like.lowering(lambda args, x, like: x.astype(like.dtype))


@cast_like.shape
def cast_like_shape(args: Args, x: TensorSpec, like: TensorSpec) -> TensorSpec:
    require(
        np.can_cast(widened(x.dtype), widened(like.dtype), "same_kind"), f"input {x} does not fit the dtype of {like}"
    )
    return TensorSpec(x.shape, like.dtype)
