"""Functions as polynomials, since calls to the C library do not vectorise. `benchmarks/accuracy.py` measures them."""

import math
from collections.abc import Callable

import numpy as np

from opgraph.kernels.cpu import coefficients
from opgraph.kernels.cpu.coefficients import NORMAL_RANGE, PRECISIONS, SINGLE, Coefficients
from opgraph.kernels.cpu.vector import Vector, pin


def polynomial(x: Vector, factors: Coefficients) -> Vector:
    total = x.like(factors[-1])
    for factor in reversed(factors[:-1]):
        total = total.fma(x, factor)
        pin([total])  # interleaves the registers of a wide vector, so that each hides the others' latency
    return total


def _bits(x: Vector) -> Vector:
    return x.view(PRECISIONS[x.dtype].bits)


def _minus_multiple(x: Vector, n: Vector, parts: Coefficients) -> Vector:
    """x - n * sum(parts), a part at a time so that no digits are lost (Cody and Waite's reduction)."""
    for part in parts:
        x = n.fma(-part, x)
    return x


def _reduced_by_ln2(x: Vector) -> tuple[Vector, Vector]:
    """(n, r) with x = n ln(2) + r. n is in the low bits of an integer, ready to be shifted to the exponent."""
    precision = PRECISIONS[x.dtype]
    rounded = x.fma(1 / math.log(2), precision.rounder)
    return _bits(rounded), _minus_multiple(x, rounded - precision.rounder, precision.ln2)


def times_power_of_two(x: Vector, n: Vector) -> Vector:
    return (_bits(x) + (n << PRECISIONS[x.dtype].mantissa_bits)).view(x.dtype)


def _negated_where_odd(x: Vector, n: Vector) -> Vector:
    return (_bits(x) ^ (n << 8 * x.dtype.itemsize - 1)).view(x.dtype)


def _times_sign_of(x: Vector, y: Vector) -> Vector:
    """y, negated where x is negative."""
    return (_bits(y) ^ (_bits(x) & _bits(x.like(-0.0)))).view(x.dtype)


def exp_of_moderate(x: Vector) -> Vector:
    """Only for an x whose result is a normal number."""
    n, r = _reduced_by_ln2(x)
    return times_power_of_two(polynomial(r, PRECISIONS[x.dtype].exp), n)


def exp(x: Vector) -> Vector:
    precision = PRECISIONS[x.dtype]

    def near_the_limits() -> Vector:  # 2^n alone may not fit, so it is applied in two halves
        n, r = _reduced_by_ln2(x.at_least(-1.2 * precision.moderate).at_most(1.2 * precision.moderate))
        half, one = n >> 1, x.like(1)
        return polynomial(r, precision.exp) * times_power_of_two(one, half) * times_power_of_two(one, n - half)

    return exp_of_moderate(x).unless(~(abs(x) < precision.moderate), near_the_limits)


def exp_of_nonpositive(x: Vector) -> Vector:
    """Without a branch, for attention's scores, which are often minus infinity. A subnormal result becomes 0."""
    precision = PRECISIONS[x.dtype]
    n, r = _reduced_by_ln2(x)
    return (x < -precision.moderate).select(0, polynomial(r, precision.exp) * times_power_of_two(x.like(1), n))


def _expm1_of_moderate(x: Vector) -> Vector:
    n, r = _reduced_by_ln2(x)
    scale = times_power_of_two(x.like(1), n)
    return (r * r).fma(polynomial(r, PRECISIONS[x.dtype].expm1), r).fma(scale, scale - 1)


def expm1(x: Vector) -> Vector:
    return _expm1_of_moderate(x.at_least(-40)).unless(x > PRECISIONS[x.dtype].moderate, lambda: exp(x))


def tanh(x: Vector) -> Vector:
    grown = _expm1_of_moderate(abs(x + x).at_most(40))
    return _times_sign_of(x, grown / (grown + 2))


def split_exponent(x: Vector) -> tuple[Vector, Vector]:
    """(n, f) with x = 2^n (1 + f), and f within 1/3 of 0."""
    n = (_bits(x) - _bits(x.like(2 / 3))) >> PRECISIONS[x.dtype].mantissa_bits
    return n.cast(np.int32).cast(x.dtype), times_power_of_two(x, -n) - 1


def log_of_normal(x: Vector, scaled_by: int = 0) -> Vector:
    """The logarithm of x / 2^scaled_by, where x is a positive normal number."""
    n, f = split_exponent(x)
    exponent = n - scaled_by if scaled_by else n
    return exponent.fma(math.log(2), (f * f).fma(polynomial(f, PRECISIONS[x.dtype].log), f))


def log(x: Vector) -> Vector:
    def special() -> Vector:
        subnormal = log_of_normal(x * 2.0**53, 53)
        return (x == math.inf).select(x, (x > 0).select(subnormal, (x == 0).select(x.like(-math.inf), math.nan)))

    return log_of_normal(x).unless(~((x >= PRECISIONS[x.dtype].smallest_normal) & (x < math.inf)), special)


def log1p(x: Vector) -> Vector:
    total = 1 + x
    lost = (x - (total - 1)) / total  # what rounding the sum took from its logarithm
    return log(total) + (lost == lost).select(lost, 0)


def _sine(x: Vector, name: str, half_turns: Vector, rounded: Vector) -> Vector:
    """sin(x - half_turns * pi), negated where `rounded` is odd. Huge arguments go to the C library."""
    precision = PRECISIONS[x.dtype]
    r = _minus_multiple(x, half_turns, precision.pi)
    square = r * r
    sine = (square * r).fma(polynomial(square, precision.sin), r)
    return _negated_where_odd(sine, _bits(rounded)).unless(x > precision.largest_angle, lambda: x.libm(name))


def sin(x: Vector) -> Vector:
    magnitude, rounder = abs(x), PRECISIONS[x.dtype].rounder
    rounded = magnitude.fma(1 / math.pi, rounder)
    return _times_sign_of(x, _sine(magnitude, "sin", rounded - rounder, rounded))


def cos(x: Vector) -> Vector:
    magnitude, rounder = abs(x), PRECISIONS[x.dtype].rounder
    rounded = magnitude.fma(1 / math.pi, 0.5) + rounder
    return _sine(magnitude, "cos", rounded - rounder - 0.5, rounded)


def erf(x: Vector) -> Vector:
    magnitude = abs(x)
    near_zero = magnitude.fma(polynomial(x * x, PRECISIONS[x.dtype].erf), magnitude)
    if x.dtype == np.float32:
        log2_tail = polynomial(magnitude.at_most(4) - 1, coefficients.LOG2_ERFC)
        rounded = log2_tail + SINGLE.rounder
        tail = times_power_of_two(polynomial(log2_tail - (rounded - SINGLE.rounder), coefficients.EXP2), _bits(rounded))
    else:
        tail = exp_of_moderate(polynomial(magnitude.at_most(6) - 1, coefficients.LOG_ERFC))
    return _times_sign_of(x, (magnitude > 1).select(1 - tail, near_zero))


def normal_pdf(x: Vector) -> Vector:
    square, log2_factor, biased = x * x, -0.5 / math.log(2), SINGLE.rounder + SINGLE.exponent_bias
    rounded = square.fma(log2_factor, biased)
    fraction = square.fma(log2_factor, biased - rounded)
    density = polynomial(fraction, coefficients.DENSITY) * (_bits(rounded) << SINGLE.mantissa_bits).view(x.dtype)
    return (square > NORMAL_RANGE**2).select(0, density)


def normal_cdf(x: Vector) -> Vector:
    """From the density and Mills's ratio. Gelu's gradient needs the density too, and then shares it."""
    magnitude = abs(x).at_most(NORMAL_RANGE)
    numerator, denominator = (polynomial(magnitude, factors) for factors in coefficients.MILLS_RATIO)
    tail = normal_pdf(x) * (numerator / denominator)
    return (x < 0).select(tail, 1 - tail)


def softplus(x: Vector) -> Vector:
    small = exp(-abs(x))
    return x.at_least(0) + (small * small).fma(polynomial(small, coefficients.LOG_UNIT), small)


OF_FLOATS: tuple[Callable[..., Vector], ...] = exp, expm1, tanh, log, log1p, sin, cos, erf
OF_FLOAT32: tuple[Callable[..., Vector], ...] = normal_pdf, normal_cdf, softplus
