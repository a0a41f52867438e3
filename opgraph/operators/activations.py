"""Activation functions. A stated gradient reads only the output, so the operator can run in place."""

import math

import numpy as np

from opgraph.dtypes import NUMBERS, DType, is_float
from opgraph.ir import Tensor, math as m, with_gradient
from opgraph.operators.declare import require
from opgraph.operators.formulas import builtin as declare


def gated(x: Tensor, gate: Tensor) -> Tensor:
    """x times a gate that goes from 0 to 1, without the NaN of infinity times 0, in the gradient too."""
    return m.where(x == math.inf, x, m.maximum(float(np.finfo(x.dtype).min), x) * gate)


declare("Tanh", "The hyperbolic tangent.", m.tanh, gradient=lambda y, dy: dy * (1 - y * y))
declare("Sigmoid", "The logistic function, `1 / (1 + exp(-x))`.", m.sigmoid, gradient=lambda y, dy: dy * y * (1 - y))
declare("Softplus", "`log(1 + exp(x))`, the soft relu.", m.softplus, gradient=lambda y, dy: -dy * m.expm1(-y))
declare("Swish", "`x * sigmoid(x)`.", lambda x: gated(x, m.sigmoid(x)))
declare("Mish", "`x * tanh(softplus(x))`.", lambda x: gated(x, m.tanh(m.softplus(x))))
declare(
    "Relu",
    "`max(x, 0)`. The gradient at 0 is 0.",
    lambda x: m.maximum(0, x),
    gradient=lambda y, dy: m.where(y > 0, dy, 0),
    dtypes=NUMBERS,
)
declare(
    "LeakyRelu",
    "Relu with a slope: `alpha * x` up to 0. The gradient at 0 is alpha.",
    lambda x, *, alpha=0.01: m.where(x > 0, x, alpha * x),
    gradient=lambda y, dy, alpha: m.where(y > 0, dy, alpha * dy),
    output_tells=lambda alpha: alpha >= 0,
)
declare(
    "ThresholdedRelu",
    "x where it exceeds alpha, and else 0.",
    lambda x, *, alpha=1.0: m.where(x <= alpha, 0, x),
    gradient=lambda y, dy, alpha: m.where(y > alpha, dy, 0),
    output_tells=lambda alpha: alpha >= 0,
)
declare(
    "HardSigmoid",
    "`alpha * x + beta`, held within [0, 1].",
    lambda x, *, alpha=0.2, beta=0.5: m.clip(alpha * x + beta, 0, 1),
    gradient=lambda y, dy, alpha, beta: m.where((y > 0) & (y < 1), alpha * dy, 0),
)


def softsign(x: Tensor) -> Tensor:
    shrink = 1 / (1 + abs(x))
    # The quotient rule would lose the gradient of a large x to cancellation.
    return with_gradient(m.where(m.isinf(x), m.sign(x), x * shrink), [x], lambda dy: [dy * shrink * shrink])


declare("Softsign", "`x / (1 + abs(x))`.", softsign)


def _within_range(bound: float, dtype: DType) -> float:
    require(not math.isnan(bound), f"{dtype} cannot be held within a bound that is NaN")
    limits = np.iinfo(dtype)
    return min(max(bound, limits.min), limits.max)


def clip(x: Tensor, *, min: int | float | None = None, max: int | float | None = None) -> Tensor:
    if not is_float(x.dtype):  # the bounds become the nearest integers inside them that the dtype has
        min = None if min is None else math.ceil(_within_range(min, x.dtype))
        max = None if max is None else math.floor(_within_range(max, x.dtype))
    x = x if min is None else m.maximum(min, x)
    return x if max is None else m.minimum(max, x)


def clip_gradient(y: Tensor, dy: Tensor, min: float | None, max: float | None) -> Tensor:
    dy = dy if min is None else m.where(y > min, dy, 0)
    return dy if max is None else m.where(y < max, dy, 0)


declare(
    "Clip", "Holds x within [min, max]. The gradient on a bound is 0.", clip, gradient=clip_gradient, dtypes=NUMBERS
)


def bounded_relu(x: Tensor, *, n: int | float = 6.0) -> Tensor:
    return clip(x, min=0, max=n)


declare(
    "ReluN",
    "The bounded relu: holds x within [0, n]. The gradient on a bound is 0.",
    bounded_relu,
    gradient=lambda y, dy, n: clip_gradient(y, dy, 0, n),
    dtypes=NUMBERS,
)


def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return m.where(x > 0, x, alpha * m.expm1(x))


declare(
    "Elu",
    "x above 0, and else `alpha * (exp(x) - 1)`.",
    elu,
    gradient=lambda y, dy, alpha: m.where(y > 0, dy, dy * (y + alpha)),
    output_tells=lambda alpha: alpha >= 0,
)
declare(
    "Selu",
    "`scale` times Elu.",
    lambda x, *, alpha=1.6732632423543772, scale=1.0507009873554805: scale * elu(x, alpha=alpha),
    gradient=lambda y, dy, alpha, scale: dy * m.where(y > 0, scale, y + scale * alpha),
    output_tells=lambda alpha, scale: alpha >= 0 and scale > 0,
)


def gelu(x: Tensor, *, fast_gelu: bool = False) -> Tensor:
    if fast_gelu:
        bounded = m.clip(x, -30, 30)  # the gate is 0 or 1 long before, and the cube must not overflow
        return gated(x, m.sigmoid(math.sqrt(8 / math.pi) * (bounded + 0.044715 * bounded**3)))
    gate = m.normal_cdf(x)
    floored = m.maximum(x, -50)  # the gate is 0 long before, and must not meet an infinity

    def gradient(dy: Tensor) -> list[Tensor]:  # dy comes in last, so the forward pass can keep the slope alone
        return [dy * (gate + m.minimum(floored, 50) * m.normal_pdf(x))]

    return with_gradient(floored * gate, [x], gradient)


declare("Gelu", "x times the normal distribution function at x. `fast_gelu` picks the tanh approximation.", gelu)
