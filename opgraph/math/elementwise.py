"""Functions of single elements. Their operands broadcast."""

import math
from collections.abc import Callable
from typing import Any

from opgraph.dtypes import BOOL
from opgraph.math.creation import asarray
from opgraph.tensor_code import expressions as ex
from opgraph.tensor_code.tracing import also_on_arrays


def _function(name: str, type: str, doc: str, least: type = float) -> Callable[..., Any]:
    def function(*operands: Any) -> Any:
        return ex.promoting(type, *operands, least=least)

    function.__name__, function.__qualname__, function.__doc__ = name, name, doc
    return also_on_arrays(function)


sin = _function("sin", "Sin", "The sine.")
cos = _function("cos", "Cos", "The cosine.")
tan = _function("tan", "Tan", "The tangent.")
asin = arcsin = _function("asin", "Asin", "The inverse sine.")
acos = arccos = _function("acos", "Acos", "The inverse cosine.")
atan = arctan = _function("atan", "Atan", "The inverse tangent.")
atan2 = arctan2 = _function("atan2", "Atan2", "`atan2(y, x)` is the angle of the point (x, y).")
sinh = _function("sinh", "Sinh", "The hyperbolic sine.")
cosh = _function("cosh", "Cosh", "The hyperbolic cosine.")
tanh = _function("tanh", "Tanh", "The hyperbolic tangent.")
asinh = arcsinh = _function("asinh", "Asinh", "The inverse hyperbolic sine.")
acosh = arccosh = _function("acosh", "Acosh", "The inverse hyperbolic cosine.")
atanh = arctanh = _function("atanh", "Atanh", "The inverse hyperbolic tangent.")
exp = _function("exp", "Exp", "e to the power x.")
expm1 = _function("expm1", "Expm1", "exp(x) - 1, accurate near 0.")
log = _function("log", "Log", "The natural logarithm.")
log1p = _function("log1p", "Log1p", "log(1 + x), accurate near 0.")
sqrt = _function("sqrt", "Sqrt", "The square root.")
cbrt = _function("cbrt", "Cbrt", "The real cube root.")
erf = _function("erf", "Erf", "The error function.")
erfc = _function("erfc", "Erfc", "1 - erf(x), accurate for large x.")
sigmoid = _function("sigmoid", "Sigmoid", "1 / (1 + exp(-x)), without overflow.")
softplus = _function("softplus", "Softplus", "log(1 + exp(x)), without overflow.")

abs = absolute = _function("abs", "Abs", "The magnitude. Its derivative at 0 is 0.", int)
sign = _function("sign", "Sign", "-1, 0 or 1, or NaN for NaN.", int)
signbit = _function("signbit", "Signbit", "Whether the sign bit is set, as it is for -0.0.", int)
isnan = _function("isnan", "IsNaN", "Whether x is NaN.", int)
square = _function("square", "Sqr", "x * x.", int)
floor = _function("floor", "Floor", "The nearest whole number below.", int)
ceil = _function("ceil", "Ceil", "The nearest whole number above.", int)
round = rint = _function("round", "Round", "The nearest whole number. Halves go to the even one.", int)
fmod = _function("fmod", "Remainder", "The remainder of a / b, with the sign of a.", int)


@also_on_arrays
def maximum(a: Any, b: Any) -> Any:
    """The greater one, or NaN if either is. On a tie the gradient goes to `a`."""
    return ex.logical_or_numerical("Or", "Max", a, b)


@also_on_arrays
def minimum(a: Any, b: Any) -> Any:
    """The lesser one, or NaN if either is. On a tie the gradient goes to `a`."""
    return ex.logical_or_numerical("And", "Min", a, b)


@also_on_arrays
def clip(x: Any, min: Any = None, max: Any = None) -> Any:
    """x held within [min, max]. On a bound the gradient goes to the bound, not to x."""
    return asarray(x).clip(min, max)


@also_on_arrays
def where(condition: Any, a: Any, b: Any) -> Any:
    """`a` where the condition holds, else `b`."""
    mask = asarray(condition)
    return ex.promoting("Where", a, b, first=[mask if mask.known_dtype() == BOOL else mask.astype(bool)])


@also_on_arrays
def power(a: Any, b: Any) -> Any:
    """a to the power b."""
    return ex.power(a, b)


pow = power


@also_on_arrays
def log2(x: Any) -> Any:
    """The logarithm to base 2."""
    return log(x) / math.log(2)


@also_on_arrays
def log10(x: Any) -> Any:
    """The logarithm to base 10."""
    return log(x) / math.log(10)


@also_on_arrays
def logaddexp(a: Any, b: Any) -> Any:
    """log(exp(a) + exp(b)), without overflow."""
    larger, smaller = ex.as_float(maximum(a, b)), ex.as_float(minimum(b, a))
    return larger + softplus(where(isinf(larger), -math.inf, smaller - larger))


@also_on_arrays
def isinf(x: Any) -> Any:
    """Whether x is either infinity."""
    return abs(x) == math.inf


@also_on_arrays
def isfinite(x: Any) -> Any:
    """Whether x is neither infinite nor NaN."""
    return abs(x) < math.inf


@also_on_arrays
def stop_gradient(x: Any) -> Any:
    """x, through which no gradient passes."""
    return ex.apply("StopGradient", asarray(x))
