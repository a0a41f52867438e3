"""The elementwise functions. Each has its NumPy meaning, then its derivative from (dy, y, *inputs)."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from opgraph.dtypes import Array
from opgraph.ir.core import Operand, Tensor
from opgraph.ir.primitives.elementwise import Binary, Selection, Unary


class Masked(NamedTuple):
    """A gradient that counts only where `mask` holds.

    The mask is applied after the chain rule, not before, so that 0 * inf on the side of a `where` that
    was not taken gives no NaN.
    """

    value: Tensor
    mask: Tensor | None = None

    def applied(self) -> Tensor:
        return self.value if self.mask is None else where(self.mask, self.value, 0)


def _either(first: Tensor, dy: Tensor) -> list[Masked]:
    return [Masked(dy, first), Masked(dy, ~first)]


def _quotient(a: Array, b: Array) -> Any:
    """Integers are truncated toward 0, and give 0 where b is 0."""
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _rounding(name: str, function: Callable[[Array], Any], doc: str) -> Unary:
    return Unary(name, lambda x: function(x) if x.dtype.kind == "f" else x, doc=doc)


def _pow_derivative(dy: Tensor, y: Tensor, base: Tensor, exponent: Tensor) -> list[Masked]:
    """x**0 and 0**p are flat, though their formulas give 0 * inf."""
    by_base = Masked(dy * exponent * pow(base, exponent - 1), exponent != 0)
    return [by_base, Masked(dy * y * log(base), (base != 0) | (exponent < 0))]


def _sigmoid(x: Tensor) -> Tensor:
    small = exp(-abs(x))
    return where(x < 0, small, 1) / (1 + small)


_real = functools.partial(Unary, is_real=True)
_erf, _erfc = (np.vectorize(function, otypes=[float]) for function in (math.erf, math.erfc))
_ERF_SLOPE, _PEAK_DENSITY = 2 / math.sqrt(math.pi), 1 / math.sqrt(2 * math.pi)

add = Binary("add", np.add, lambda dy, y, a, b: [dy, dy], promotes_bools=True)
subtract = Binary("subtract", np.subtract, lambda dy, y, a, b: [dy, -dy], promotes_bools=True)
multiply = Binary("multiply", np.multiply, lambda dy, y, a, b: [dy * b, dy * a])
divide = Binary("divide", _quotient, lambda dy, y, a, b: [dy / b, -dy * y / b], promotes_bools=True)
negative = Unary("negative", np.negative, lambda dy, y, x: [-dy], promotes_bools=True)
fmod = Binary("fmod", np.fmod, lambda dy, y, a, b: [dy, -dy * round((a - y) / b)], "The remainder, with a's sign.")
pow = Binary("pow", np.pow, _pow_derivative, "a to the power b.", is_real=True)
abs = Unary("abs", np.abs, lambda dy, y, x: [dy * sign(x)], "The magnitude. Its derivative at 0 is 0.")

floor = _rounding("floor", np.floor, "The nearest whole number below.")
ceil = _rounding("ceil", np.ceil, "The nearest whole number above.")
round: Unary = _rounding("round", np.rint, "The nearest whole number. Halves go to the even one.")

less = Binary("less", np.less, is_predicate=True)
less_equal = Binary("less_equal", np.less_equal, is_predicate=True)
equal = Binary("equal", np.equal, is_predicate=True)
not_equal = Binary("not_equal", np.not_equal, is_predicate=True)
signbit = Unary("signbit", np.signbit, doc="Whether the sign bit is set, as it is for -0.0.", is_predicate=True)

bitwise_and = Binary("bitwise_and", np.bitwise_and)
bitwise_or = Binary("bitwise_or", np.bitwise_or)
bitwise_xor = Binary("bitwise_xor", np.bitwise_xor)
invert = Unary("invert", np.invert)
right_shift = Binary("right_shift", np.right_shift)

_ON_TIES = "or NaN if either is. On a tie the gradient goes to `a`."
maximum = Binary("maximum", np.maximum, lambda dy, y, a, b: _either(a >= b, dy), f"The greater one, {_ON_TIES}")
minimum = Binary("minimum", np.minimum, lambda dy, y, a, b: _either(a <= b, dy), f"The lesser one, {_ON_TIES}")
where = Selection(
    "where",
    np.where,
    lambda dy, y, condition, a, b: [None, *_either(condition, dy)],
    "`a` where the condition holds, else `b`. A NaN on the side not taken reaches no result or gradient.",
)

sqrt = _real("sqrt", np.sqrt, lambda dy, y, x: [dy / (y + y)], "The square root.")
cbrt = _real("cbrt", np.cbrt, lambda dy, y, x: [dy / (3 * y * y)], "The real cube root.")
exp = _real("exp", np.exp, lambda dy, y, x: [dy * y], "e to the power x.")
expm1 = _real("expm1", np.expm1, lambda dy, y, x: [dy * exp(x)], "exp(x) - 1, accurate near 0.")
log = _real("log", np.log, lambda dy, y, x: [dy / x], "The natural logarithm.")
log1p = _real("log1p", np.log1p, lambda dy, y, x: [dy / (1 + x)], "log(1 + x), accurate near 0.")
sin = _real("sin", np.sin, lambda dy, y, x: [dy * cos(x)], "The sine.")
cos: Unary = _real("cos", np.cos, lambda dy, y, x: [-dy * sin(x)], "The cosine.")
tan = _real("tan", np.tan, lambda dy, y, x: [dy * (1 + y * y)], "The tangent.")
asin = _real("asin", np.asin, lambda dy, y, x: [dy / sqrt((1 - x) * (1 + x))], "The inverse sine.")
acos = _real("acos", np.acos, lambda dy, y, x: [-dy / sqrt((1 - x) * (1 + x))], "The inverse cosine.")
atan = _real("atan", np.atan, lambda dy, y, x: [dy / (1 + x * x)], "The inverse tangent.")
sinh = _real("sinh", np.sinh, lambda dy, y, x: [dy * cosh(x)], "The hyperbolic sine.")
cosh: Unary = _real("cosh", np.cosh, lambda dy, y, x: [dy * sinh(x)], "The hyperbolic cosine.")
tanh = _real("tanh", np.tanh, lambda dy, y, x: [dy * (1 - y * y)], "The hyperbolic tangent.")
erf = _real("erf", _erf, lambda dy, y, x: [dy * _ERF_SLOPE * exp(-(x * x))], "The error function.")
erfc = _real("erfc", _erfc, lambda dy, y, x: [dy * -_ERF_SLOPE * exp(-(x * x))], "1 - erf(x), accurate for large x.")

sigmoid = _real(
    "sigmoid",
    lambda x: np.exp(-np.logaddexp(-x, 0)),
    lambda dy, y, x: [dy * y * (1 - y)],
    "1 / (1 + exp(-x)), without overflow.",
    decomposition=_sigmoid,
)
softplus = _real(
    "softplus",
    lambda x: np.logaddexp(x, 0),
    lambda dy, y, x: [dy * sigmoid(x)],
    "log(1 + exp(x)), without overflow.",
    decomposition=lambda x: maximum(x, 0) + log1p(exp(-abs(x))),
)
normal_cdf = _real(
    "normal_cdf",
    lambda x: _erfc(-x / math.sqrt(2)) / 2,
    lambda dy, y, x: [dy * normal_pdf(x)],
    decomposition=lambda x: 0.5 * erfc(x * -math.sqrt(0.5)),
)
normal_pdf: Unary = _real(
    "normal_pdf",
    lambda x: _PEAK_DENSITY * np.exp(-x * x / 2),
    lambda dy, y, x: [Masked(-dy * x * y, y != 0)],
    decomposition=lambda x: _PEAK_DENSITY * exp(-0.5 * x * x),
)


def clip(x: Operand, low: Operand, high: Operand) -> Tensor:
    """x held within [low, high]. On a bound the gradient goes to the bound, not to x."""
    return minimum(high, maximum(low, x))


def sign(x: Tensor) -> Tensor:
    """-1, 0 or 1, or NaN for NaN."""
    zero_or_nan = floor(x) if x.dtype.kind == "f" else x  # floor passes no gradient
    positive = where(x > 0, 1, zero_or_nan)
    return positive if x.dtype.kind == "u" else where(x < 0, -1, positive)


def isnan(x: Tensor) -> Tensor:
    """Whether x is NaN."""
    return not_equal(x, x)


def isinf(x: Tensor) -> Tensor:
    """Whether x is either infinity."""
    return equal(abs(x), math.inf)
