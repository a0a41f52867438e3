"""x to the power y as vector code: exp(y log(x)), with enough extra digits that an exact power comes out exact."""

import math

import numpy as np

from opgraph.kernels.cpu import approximations
from opgraph.kernels.cpu.approximations import polynomial, split_exponent, times_power_of_two
from opgraph.kernels.cpu.coefficients import ATANH_TAIL, DOUBLE, PRECISIONS, TWO_THIRDS
from opgraph.kernels.cpu.vector import Vector

Pair = tuple[Vector, Vector]
"""A double-double: a float64, and the error that rounding left in it."""


def pow(x: Vector, y: Vector) -> Vector:
    """The C library takes what is rare: a base or an exponent that is not finite, or a result near the limits."""
    magnitude, is_zero = abs(x), x == 0
    base = is_zero.select(1, magnitude)
    power, is_moderate = _power_in_float64(base, y) if x.dtype == np.float32 else _power_in_pairs(base, y)
    power = is_zero.select(0, power)
    half = y * 0.5
    is_even = half == half.intrinsic("rint")
    signed = is_even.select(power, power.intrinsic("copysign", x))
    result = (y == y.intrinsic("rint")).select(signed, (x < 0).select(math.nan, power))
    is_normal = (base >= PRECISIONS[x.dtype].smallest_normal) & (base < math.inf)
    return result.unless(~(is_normal & is_moderate) | (is_zero & (y <= 0)), lambda: x.libm("pow", y))


def _power_in_float64(x: Vector, y: Vector) -> tuple[Vector, Vector]:
    exponent = y.cast(np.float64) * approximations.log_of_normal(x.cast(np.float64))
    power = approximations.exp_of_moderate(exponent.at_least(-DOUBLE.moderate).at_most(DOUBLE.moderate))
    return power.cast(np.float32), abs(y) < math.inf


def _power_in_pairs(x: Vector, y: Vector) -> tuple[Vector, Vector]:
    high, low = _log(x)
    exponent, lost = _two_product(y, high)
    return _exp(exponent, y.fma(low, lost)), abs(exponent) < DOUBLE.moderate


def _two_sum(larger: Vector, smaller: Vector) -> Pair:
    total = larger + smaller
    return total, smaller - (total - larger)


def _two_product(a: Vector, b: Vector) -> Pair:
    product = a * b
    return product, a.fma(b, -product)


def _log(x: Vector) -> Pair:
    """n log(2) + 2 atanh(s), where x = 2^n (1 + f) and s = f / (2 + f)."""
    n, f = split_exponent(x)
    divisor, divisor_low = _two_sum(f.like(2), f)
    reciprocal = 1 / divisor
    s = f * reciprocal
    s_low = (-s).fma(divisor_low, (-s).fma(divisor, f)) * reciprocal
    square, square_low = _two_product(s, s)
    cube, cube_low = _two_product(square, s)
    third, third_low = _two_product(cube, cube.like(TWO_THIRDS[0]))
    low = cube.fma(TWO_THIRDS[1], square_low.fma(s, cube_low).fma(TWO_THIRDS[0], third_low))
    low = (cube * square).fma(polynomial(square, ATANH_TAIL), low)
    low = s_low.fma(square.fma(square, square).fma(2, 2), low)  # by the slope of 2 atanh(s)
    atanh, atanh_low = _two_sum(s + s, third)
    n_ln2, n_ln2_low = _two_product(n, n.like(DOUBLE.ln2[0]))
    total, total_low = _two_sum(n_ln2, atanh)
    return _two_sum(total, n.fma(DOUBLE.ln2[1], n_ln2_low) + total_low + (atanh_low + low))


def _exp(x: Vector, low: Vector) -> Vector:
    rounded = x.fma(1 / math.log(2), DOUBLE.rounder)
    n = rounded - DOUBLE.rounder
    r, r_low = _two_sum(n.fma(-DOUBLE.ln2[0], x), n.fma(-DOUBLE.ln2[1], low))
    first, first_low = _two_sum(r.like(1), r)
    rest = (r * r).fma(polynomial(r, DOUBLE.expm1), r_low.fma(first, first_low))
    return times_power_of_two(first + rest, rounded.view(np.int64))
