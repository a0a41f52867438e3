"""The elementwise functions that formulas are written in. Each takes traced values and numbers."""

from collections.abc import Callable

from opgraph.kernels.lazy.tensor import Operand, Tensor, apply


def _unary(op: str, doc: str) -> Callable[[Operand], Tensor]:
    def function(x: Operand) -> Tensor:
        return apply(op, x)

    function.__name__ = function.__qualname__ = op
    function.__doc__ = doc
    return function


exp = _unary("exp", "e to the power x.")
expm1 = _unary("expm1", "exp(x) - 1, accurate near 0.")
log = _unary("log", "The natural logarithm.")
log1p = _unary("log1p", "log(1 + x), accurate near 0.")
sqrt = _unary("sqrt", "The square root.")
cbrt = _unary("cbrt", "The real cube root.")
sin = _unary("sin", "The sine.")
cos = _unary("cos", "The cosine.")
tan = _unary("tan", "The tangent.")
asin = _unary("asin", "The inverse sine.")
acos = _unary("acos", "The inverse cosine.")
atan = _unary("atan", "The inverse tangent.")
sinh = _unary("sinh", "The hyperbolic sine.")
cosh = _unary("cosh", "The hyperbolic cosine.")
tanh = _unary("tanh", "The hyperbolic tangent.")
erf = _unary("erf", "The error function.")
erfc = _unary("erfc", "1 - erf(x), accurate for large x.")
sigmoid = _unary("sigmoid", "1 / (1 + exp(-x)), without overflow.")
softplus = _unary("softplus", "log(1 + exp(x)), without overflow.")
normal_cdf = _unary("normal_cdf", "The standard normal distribution function.")
normal_pdf = _unary("normal_pdf", "The standard normal density.")
abs = _unary("abs", "The magnitude. Its derivative at 0 is 0.")
floor = _unary("floor", "The nearest whole number below.")
ceil = _unary("ceil", "The nearest whole number above.")
round = _unary("round", "The nearest whole number. Halves go to the even one.")
signbit = _unary("signbit", "Whether the sign bit is set, as it is for -0.0.")


def where(condition: Operand, a: Operand, b: Operand) -> Tensor:
    """`a` where the condition holds, else `b`. A NaN on the side not taken reaches no result or gradient."""
    return apply("where", condition, a, b)


def maximum(a: Operand, b: Operand) -> Tensor:
    """The greater one, or NaN if either is. On a tie the gradient goes to `a`."""
    return apply("maximum", a, b)


def minimum(a: Operand, b: Operand) -> Tensor:
    """The lesser one, or NaN if either is. On a tie the gradient goes to `a`."""
    return apply("minimum", a, b)


def clip(x: Operand, low: Operand, high: Operand) -> Tensor:
    """x held within [low, high]. On a bound the gradient goes to the bound, not to x."""
    return minimum(high, maximum(low, x))


def pow(base: Operand, exponent: Operand) -> Tensor:
    """base to the power exponent."""
    return apply("pow", base, exponent)


def fmod(a: Operand, b: Operand) -> Tensor:
    """The remainder of a / b, with the sign of `a`."""
    return apply("rem", a, b)


def sign(x: Tensor) -> Tensor:
    """-1, 0 or 1, or NaN for NaN."""
    zero_or_nan = apply("floor", x) if x.dtype.kind == "f" else x  # floor passes no gradient
    positive = where(x > 0, 1, zero_or_nan)
    return positive if x.dtype.kind == "u" else where(x < 0, -1, positive)


def isnan(x: Tensor) -> Tensor:
    """Whether x is NaN."""
    return apply("ne", x, x)


def isinf(x: Tensor) -> Tensor:
    """Whether x is either infinity."""
    return apply("eq", abs(x), float("inf"))
