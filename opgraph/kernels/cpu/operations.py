"""Each elementwise primitive on SIMD values."""

import math
import operator
from collections.abc import Callable

import numpy as np

from opgraph.kernels.cpu import approximations
from opgraph.kernels.cpu.vector import Vector
from opgraph.kernels.lazy.tensor import TRANSCENDENTAL

POLYNOMIAL_CYCLES, LIBM_CYCLES = 8, 200


def apply(op: str, dtype: str, *operands: Vector) -> Vector:
    if op == "cast":
        return operands[0].cast(dtype)
    if dtype == "float32" and op in approximations.FLOAT32:
        return approximations.FLOAT32[op](*operands)
    return _EXACT[op](*operands) if op in _EXACT else operands[0].libm(op, *operands[1:])


def cycles(op: str, dtype: str) -> float:
    """About how long a vector takes, to judge what is worth sharing among threads."""
    if op not in TRANSCENDENTAL:
        return 4 if op in ("div", "sqrt") else 0.5
    return POLYNOMIAL_CYCLES if dtype == "float32" and op in (*approximations.FLOAT32, "sigmoid") else LIBM_CYCLES


def maximum(a: Vector, b: Vector) -> Vector:
    return _or_nan_of(b, a.at_least(b))


def minimum(a: Vector, b: Vector) -> Vector:
    return _or_nan_of(b, a.at_most(b))


def _or_nan_of(x: Vector, result: Vector) -> Vector:
    """A float with every bit set is a NaN. Setting them is quicker than a selection."""
    if not x.is_float:
        return result
    bits = f"i{x.dtype.itemsize}"
    return (result.view(bits) | -(x != x).cast(bits)).view(x.dtype)


def _divide(a: Vector, b: Vector) -> Vector:
    """Integers truncate. The two cases that would trap give what NumPy gives: x / 0 is 0, and -min wraps."""
    if a.is_float:
        return a / b
    negates = (b == -1) if b.dtype.kind == "i" else (b != b)
    divisor = ((b == 0) | negates).select(1, b)
    quotient = a.of((a.builder.sdiv if a.dtype.kind == "i" else a.builder.udiv)(a.value, divisor.value))
    return (b == 0).select(0, negates.select(-a, quotient))


def _remainder(a: Vector, b: Vector) -> Vector:
    return a.libm("fmod", b) if a.is_float else (b == 0).select(0, a - _divide(a, b) * b)


def _sigmoid(x: Vector) -> Vector:
    small = apply("exp", x.dtype.name, -abs(x))
    return (x < 0).select(small, 1) / (1 + small)


def _rounding(name: str) -> Callable[[Vector], Vector]:
    return lambda x: x.intrinsic(name) if x.is_float else x


_EXACT: dict[str, Callable[..., Vector]] = {
    "where": Vector.select,
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": _divide,
    "rem": _remainder,
    "neg": operator.neg,
    "abs": abs,
    "maximum": maximum,
    "minimum": minimum,
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "floor": _rounding("floor"),
    "ceil": _rounding("ceil"),
    "round": _rounding("rint"),
    "lt": operator.lt,
    "le": operator.le,
    "eq": operator.eq,
    "ne": operator.ne,
    "signbit": lambda x: (x.view(np.dtype(f"i{x.dtype.itemsize}")) if x.is_float else x) < 0,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
    "shift_right": operator.rshift,
    "normal_cdf": lambda x: (x * -math.sqrt(0.5)).libm("erfc") * 0.5,
    "normal_pdf": lambda x: (x * x * -0.5).libm("exp") / math.sqrt(2 * math.pi),
    "sigmoid": _sigmoid,
    "softplus": lambda x: x.at_least(0) + (-abs(x)).libm("exp").libm("log1p"),
}

COMBINERS: dict[str, Callable[[Vector, Vector], Vector]] = {"sum": operator.add, "max": maximum, "min": minimum}
