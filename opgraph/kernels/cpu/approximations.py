"""float32 functions as polynomials, since calls to the C library do not vectorise.

The coefficients are minimax fits, lowest power first. `benchmarks/accuracy.py` tries every input.
"""

import math
from collections.abc import Callable

import numpy as np

from opgraph.ir import PRIMITIVES, Primitive
from opgraph.kernels.cpu.vector import Vector, pin

# Adding this leaves the nearest whole number in the low bits of the sum.
_ROUNDER = 1.5 * 2**23
_MANTISSA_BITS, _EXPONENT_BIAS, _SIGN_BIT = 23, 127, -(2**31)
_SMALLEST_NORMAL = 2.0**-126

# Each constant as a sum of float32 values, so that a multiple of it can be subtracted without loss.
_LN2 = (0.6931472, -1.9046542e-09)
_PI = (3.1415927, -8.742278e-08, -3.430249e-15)

_EXP = (1.0, 0.9999997, 0.49999148, 0.16667649, 0.041898247, 0.008289685)  # on [-ln(2)/2, ln(2)/2]
_EXPM1 = (0.49999997, 0.16666546, 0.041667435, 0.008366273, 0.0013870707)  # (expm1(r) - r) / r^2, likewise
_EXP2 = (1.0, 0.693147, 0.24022247, 0.055507112, 0.009671294, 0.0013269407)  # on [-1/2, 1/2]
_SIN = (-0.1666666, 0.008333068, -0.00019809659, 2.6057494e-06)  # (sin(r) - r) / r^3, in r^2, up to pi/2
# (log1p(f) - f) / f^2, on [-1/3, 1/3] and on [0, 1]
_LOG = (-0.49999937, 0.333332, -0.2500775, 0.20011073, -0.1641703, 0.13997135, -0.15383598, 0.14020583)
_LOG_UNIT = (-0.49999648, 0.3332133, -0.24857217, 0.19153848, -0.13754188, 0.07920883, -0.0300683, 0.0053654225)
# erf(x) / x - 1, in x^2, up to 1; and log2(erfc(1 + t)), up to 3
_ERF = (0.12837912, -0.37612325, 0.11280175, -0.026711227, 0.004917484, -0.00056312163)
_ERF_TAIL = (-2.6684167, -3.8072157, -1.2164953, -0.05924955, 0.013083475, -0.0016801977)
_DENSITY = tuple(coefficient / math.sqrt(2 * math.pi) for coefficient in _EXP2)
# The normal distribution's tail over its density, as a quotient. Beyond its range, the tail is below 1e-36.
_MILLS_RATIO = (1.2533141, 0.8472847, 0.26573938, 0.03486981), (1.0, 1.4739175, 0.8880713, 0.2652943, 0.03488389)
_FARTHEST = 12.6


def _polynomial(x: Vector, coefficients: tuple[float, ...]) -> Vector:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.fma(x, coefficient)
        pin([total])  # so that the registers of a wide vector take turns, and hide one another's latency
    return total


def _minus_multiple(x: Vector, n: Vector, parts: tuple[float, ...]) -> Vector:
    for part in parts:
        x = n.fma(-part, x)
    return x


def _in_powers_of_two(x: Vector) -> tuple[Vector, Vector]:
    """(n, r) with x = n ln(2) + r. n is in the low bits of an int32, ready to be shifted to the exponent."""
    rounded = x.fma(1 / math.log(2), _ROUNDER)
    return rounded.view(np.int32), _minus_multiple(x, rounded - _ROUNDER, _LN2)


def _times_power_of_two(x: Vector, n: Vector) -> Vector:
    return (x.view(np.int32) + (n << _MANTISSA_BITS)).view(np.float32)


def _with_sign_of(x: Vector, magnitude: Vector) -> Vector:
    return (magnitude.view(np.int32) | (x.view(np.int32) & _SIGN_BIT)).view(np.float32)


def exp(x: Vector) -> Vector:
    def near_the_limits() -> Vector:  # 2^n alone may not fit, so it is applied in two halves
        n, r = _in_powers_of_two(x.at_least(-104).at_most(89))
        half, one = n >> 1, x.like(1)
        return _polynomial(r, _EXP) * _times_power_of_two(one, half) * _times_power_of_two(one, n - half)

    n, r = _in_powers_of_two(x)
    return _times_power_of_two(_polynomial(r, _EXP), n).unless(~(abs(x) < 87), near_the_limits)


def _expm1_of_moderate(x: Vector) -> Vector:
    n, r = _in_powers_of_two(x)
    scale = _times_power_of_two(x.like(1), n)
    return (r * r).fma(_polynomial(r, _EXPM1), r).fma(scale, scale - 1)


def expm1(x: Vector) -> Vector:
    return _expm1_of_moderate(x.at_least(-30)).unless(x > 87, lambda: exp(x))


def tanh(x: Vector) -> Vector:
    grown = _expm1_of_moderate(abs(x + x).at_most(20))
    return _with_sign_of(x, grown / (grown + 2))


def _log_of_normal(x: Vector, octaves_up: Vector | None = None) -> Vector:
    bits = x.view(np.int32)
    n = (bits - int(np.float32(2 / 3).view(np.int32))) >> _MANTISSA_BITS
    f = _times_power_of_two(x, -n) - 1
    octaves = n.cast(np.float32) if octaves_up is None else n.cast(np.float32) - octaves_up
    return octaves.fma(math.log(2), (f * f).fma(_polynomial(f, _LOG), f))


def log(x: Vector) -> Vector:
    def special() -> Vector:
        subnormal = _log_of_normal(x * 2.0**24, x.like(24))
        return (x == math.inf).select(x, (x > 0).select(subnormal, (x == 0).select(x.like(-math.inf), math.nan)))

    return _log_of_normal(x).unless(~((x >= _SMALLEST_NORMAL) & (x < math.inf)), special)


def log1p(x: Vector) -> Vector:
    total = 1 + x
    lost = (x - (total - 1)) / total  # what rounding the sum took from its logarithm
    return log(total) + (lost == lost).select(lost, 0)


def _sine(x: Vector, name: str, half_turns: Vector, flips: Vector) -> Vector:
    """sin(x - half_turns * pi), negated where `flips` is odd. Huge arguments need the C library's long pi."""
    r = _minus_multiple(x, half_turns, _PI)
    square = r * r
    sine = (square * r).fma(_polynomial(square, _SIN), r)
    return (sine.view(np.int32) ^ flips).view(np.float32).unless(abs(x) > 2**15, lambda: x.libm(name))


def sin(x: Vector) -> Vector:
    magnitude = abs(x)
    rounded = magnitude.fma(1 / math.pi, _ROUNDER)
    sine = _sine(magnitude, "sin", rounded - _ROUNDER, rounded.view(np.int32) << 31)
    return (sine.view(np.int32) ^ (x.view(np.int32) & _SIGN_BIT)).view(np.float32)


def cos(x: Vector) -> Vector:
    magnitude = abs(x)
    rounded = magnitude.fma(1 / math.pi, 0.5) + _ROUNDER
    return _sine(magnitude, "cos", rounded - _ROUNDER - 0.5, rounded.view(np.int32) << 31)


def erf(x: Vector) -> Vector:
    magnitude = abs(x)
    near_zero = magnitude.fma(_polynomial(x * x, _ERF), magnitude)
    octaves = _polynomial(magnitude.at_most(4) - 1, _ERF_TAIL)
    rounded = octaves + _ROUNDER
    tail = _times_power_of_two(_polynomial(octaves - (rounded - _ROUNDER), _EXP2), rounded.view(np.int32))
    return _with_sign_of(x, (magnitude > 1).select(1 - tail, near_zero))


def normal_pdf(x: Vector) -> Vector:
    square, octaves_each = x * x, -0.5 / math.log(2)
    rounded = square.fma(octaves_each, _ROUNDER + _EXPONENT_BIAS)
    fraction = square.fma(octaves_each, _ROUNDER + _EXPONENT_BIAS - rounded)
    density = _polynomial(fraction, _DENSITY) * (rounded.view(np.int32) << _MANTISSA_BITS).view(np.float32)
    return (square > _FARTHEST**2).select(0, density)


def normal_cdf(x: Vector) -> Vector:
    """By way of the density, which a gradient needs too, and which is then computed once."""
    magnitude = abs(x).at_most(_FARTHEST)
    above, below = (_polynomial(magnitude, coefficients) for coefficients in _MILLS_RATIO)
    tail = normal_pdf(x) * (above / below)
    return (x < 0).select(tail, 1 - tail)


def softplus(x: Vector) -> Vector:
    small = exp(-abs(x))
    return x.at_least(0) + (small * small).fma(_polynomial(small, _LOG_UNIT), small)


FLOAT32: dict[Primitive, Callable[..., Vector]] = {
    PRIMITIVES[function.__name__]: function
    for function in (exp, expm1, tanh, log, log1p, sin, cos, erf, normal_pdf, normal_cdf, softplus)
}
