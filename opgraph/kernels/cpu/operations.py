"""Each elementwise primitive on SIMD values."""

import operator
from collections.abc import Callable

import numpy as np

from opgraph.dtypes import DType, name_of
from opgraph.ir import PRIMITIVES, math as m
from opgraph.ir.primitives.elementwise import Cast, Elementwise
from opgraph.kernels.cpu import approximations, clamping, halves, powers, words
from opgraph.kernels.cpu.vector import Vector

POLYNOMIAL_CYCLES, _POWER_CYCLES, LIBM_CYCLES = 8, 50, 200

_IN_LIBM = {m.cbrt, m.erfc, m.tan, m.asin, m.acos, m.atan, m.sinh, m.cosh}
_IN_BOTH_DTYPES = (*approximations.OF_FLOATS, powers.pow)
_APPROXIMATED: dict[tuple[object, str], Callable[..., Vector]] = {
    (PRIMITIVES[function.__name__], dtype): function
    for dtype, functions in [("float32", _IN_BOTH_DTYPES + approximations.OF_FLOAT32), ("float64", _IN_BOTH_DTYPES)]
    for function in functions
}


def has_code(kind: object, dtype: DType) -> bool:
    return kind is Cast or kind in _EXACT or kind in _IN_LIBM or (kind, name_of(dtype)) in _APPROXIMATED


def apply(primitive: Elementwise, *operands: Vector) -> Vector:
    if isinstance(primitive, Cast):
        return halves.cast(operands[0], primitive.to)
    if primitive in _IN_LIBM:
        return operands[0].libm(primitive.name)
    if primitive in _EXACT:
        return _EXACT[primitive](*operands)
    return _APPROXIMATED[primitive, name_of(operands[0].dtype)](*operands)


def cycles(primitive: Elementwise, dtype: str) -> float:
    """About how long a vector takes, to judge what is worth sharing among threads."""
    if (primitive, dtype) in _APPROXIMATED:
        return _POWER_CYCLES if primitive is m.pow else POLYNOMIAL_CYCLES
    if primitive in _IN_LIBM:
        return LIBM_CYCLES
    return 4 if primitive in (m.divide, m.sqrt) else 0.5


def maximum(a: Vector, b: Vector) -> Vector:
    return _or_nan_of(b, a.at_least(b))


def minimum(a: Vector, b: Vector) -> Vector:
    return _or_nan_of(b, a.at_most(b))


def _or_nan_of(x: Vector, result: Vector) -> Vector:
    """The result, but NaN where x is. It sets every bit there, which makes a NaN and is quicker than a selection."""
    if not x.is_float:
        return result
    bits = f"i{x.dtype.itemsize}"
    return (result.view(bits) | -(x != x).cast(bits)).view(x.dtype)


def _divide(a: Vector, b: Vector) -> Vector:
    """Integers truncate. The two cases that would trap give what NumPy gives: x / 0 is 0, and -min wraps."""
    if a.is_float:
        return a / b
    negates = (b == -1) if b.dtype.kind == "i" else (b != b)  # never, if unsigned
    divisor = ((b == 0) | negates).select(1, b)
    quotient = a.of((a.builder.sdiv if a.dtype.kind == "i" else a.builder.udiv)(a.value, divisor.value))
    return (b == 0).select(0, negates.select(-a, quotient))


def _remainder(a: Vector, b: Vector) -> Vector:
    return a.libm("fmod", b) if a.is_float else (b == 0).select(0, a - _divide(a, b) * b)


def _rounding(name: str) -> Callable[[Vector], Vector]:
    return lambda x: x.intrinsic(name) if x.is_float else x


_EXACT: dict[Elementwise, Callable[..., Vector]] = {
    m.where: Vector.select,
    m.add: operator.add,
    m.subtract: operator.sub,
    m.multiply: operator.mul,
    m.divide: _divide,
    m.fmod: _remainder,
    m.negative: operator.neg,
    m.abs: abs,
    m.maximum: maximum,
    m.minimum: minimum,
    clamping.at_least: Vector.at_least,
    clamping.at_most: Vector.at_most,
    m.sqrt: lambda x: x.intrinsic("sqrt"),
    m.floor: _rounding("floor"),
    m.ceil: _rounding("ceil"),
    m.round: _rounding("rint"),
    m.less: operator.lt,
    m.less_equal: operator.le,
    m.equal: operator.eq,
    m.not_equal: operator.ne,
    m.signbit: lambda x: (x.view(np.dtype(f"i{x.dtype.itemsize}")) if x.is_float else x) < 0,
    m.bitwise_and: operator.and_,
    m.bitwise_or: operator.or_,
    m.bitwise_xor: operator.xor,
    m.invert: operator.invert,
    m.right_shift: operator.rshift,
    words.Join(): words.Join.code,
}
