"""The numbers behind the approximations. Polynomials are near-minimax fits, lowest power first."""

import math
from typing import NamedTuple

import numpy as np

Coefficients = tuple[float, ...]


class Precision(NamedTuple):
    bits: str
    """The integer of the same size."""
    mantissa_bits: int
    exponent_bias: int
    moderate: float
    """Within this of 0, exp(x) is a normal number."""
    largest_angle: float
    ln2: Coefficients
    """As a sum, so that a multiple of it can be subtracted without loss."""
    pi: Coefficients
    exp: Coefficients
    """On [-ln(2)/2, ln(2)/2]."""
    expm1: Coefficients
    """(expm1(r) - r) / r^2, likewise."""
    sin: Coefficients
    """(sin(r) - r) / r^3, in r^2, up to pi/2."""
    log: Coefficients
    """(log1p(f) - f) / f^2, on [-1/3, 1/3]."""
    erf: Coefficients
    """erf(x) / x - 1, in x^2, up to 1."""

    @property
    def rounder(self) -> float:
        """Adding this leaves the nearest whole number in the low bits of the sum."""
        return 1.5 * 2.0**self.mantissa_bits

    @property
    def smallest_normal(self) -> float:
        return 2.0 ** (1 - self.exponent_bias)


# fmt: off
SINGLE = Precision(
    "int32", mantissa_bits=23, exponent_bias=127, moderate=87, largest_angle=2**15,
    ln2=(0.6931472, -1.9046542e-09),
    pi=(3.1415927, -8.742278e-08, -3.430249e-15),
    exp=(1.0, 0.9999997, 0.49999148, 0.16667649, 0.041898247, 0.008289685),
    expm1=(0.49999997, 0.16666546, 0.041667435, 0.008366273, 0.0013870707),
    sin=(-0.1666666, 0.008333068, -0.00019809659, 2.6057494e-06),
    log=(-0.49999937, 0.333332, -0.2500775, 0.20011073, -0.1641703, 0.13997135, -0.15383598, 0.14020583),
    erf=(0.12837912, -0.37612325, 0.11280175, -0.026711227, 0.004917484, -0.00056312163),
)

_DOUBLE_EXPM1 = (
    0.5, 0.16666666666666677, 0.04166666666666668, 0.008333333333321428, 0.0013888888888877432,
    0.00019841269886633755, 2.4801587340667657e-05, 2.755724369975914e-06, 2.755725914246846e-07,
    2.51092153493155e-08, 2.0919526380134854e-09,
)
DOUBLE = Precision(
    "int64", mantissa_bits=52, exponent_bias=1023, moderate=707, largest_angle=2**30,
    ln2=(0.6931471805599453, 2.3190468138462996e-17),
    pi=(3.141592653589793, 1.2246467991473532e-16, -2.9947698097183397e-33),
    exp=(1.0, 1.0, *_DOUBLE_EXPM1),
    expm1=_DOUBLE_EXPM1,
    sin=(
        -0.16666666666666666, 0.008333333333333212, -0.0001984126984121525, 2.7557319212125657e-06,
        -2.5052106959601762e-08, 1.605894390070321e-10, -7.64309666331873e-13, 2.7222438934854935e-15,
    ),
    log=(
        -0.49999999999999956, 0.3333333333333315, -0.25000000000029843, 0.20000000000079296, -0.16666666660847584,
        0.1428571427388575, -0.1250000051709467, 0.1111111198573071, -0.09999974854064486, 0.09090871971741976,
        -0.08334064958601436, 0.07693279173064513, -0.07129599686273061, 0.06650502729675811, -0.06400124270899285,
        0.060528845297584254, -0.045341303794076235, 0.04170850127071041, -0.08696228412858009, 0.08507656698793882,
    ),
    erf=(
        0.12837916709551256, -0.3761263890318347, 0.11283791670943219, -0.026866170643026575, 0.005223977605729017,
        -0.0008548325919650351, 0.00012055293465187195, -1.492471250893426e-05, 1.6447154860430853e-06,
        -1.6206608295934612e-07, 1.3712628546197462e-08, -7.783071541978582e-10,
    ),
)
PRECISIONS = {np.dtype(np.float32): SINGLE, np.dtype(np.float64): DOUBLE}

# For float32 alone
EXP2 = (1.0, 0.693147, 0.24022247, 0.055507112, 0.009671294, 0.0013269407)  # on [-1/2, 1/2]
# (log1p(f) - f) / f^2, on [0, 1]
LOG_UNIT = (-0.49999648, 0.3332133, -0.24857217, 0.19153848, -0.13754188, 0.07920883, -0.0300683, 0.0053654225)
# log2(erfc(1 + t)), up to 3
LOG2_ERFC = (-2.6684167, -3.8072157, -1.2164953, -0.05924955, 0.013083475, -0.0016801977)
DENSITY = tuple(coefficient / math.sqrt(2 * math.pi) for coefficient in EXP2)
# The normal distribution's tail over its density, as a numerator and a denominator
MILLS_RATIO = (1.2533141, 0.8472847, 0.26573938, 0.03486981), (1.0, 1.4739175, 0.8880713, 0.2652943, 0.03488389)
NORMAL_RANGE = 12.6  # where that fit ends. The tail is about 1e-36 there.

# For float64 alone
TWO_THIRDS = (0.6666666666666666, 3.700743415417188e-17)  # as a sum
# log(erfc(1 + t)), up to 5
LOG_ERFC = (
    -1.8496055099332485, -2.638967514234718, -0.8431072563625471, -0.04156109795984181, 0.010033824484467354,
    -0.0019778968472450057, 0.00023729877791918265, 2.6344731110615368e-05, -2.7292215047772428e-05,
    9.800502856481868e-06, -2.2621991359037804e-06, 3.0098714004218727e-07, 6.238346296668909e-09,
    -1.3357271634901643e-08, 3.1056464090227004e-09, -3.5192047234208475e-10, 1.685648487664346e-11,
)
# (2 atanh(s) - 2 s - 2/3 s^3) / s^5, in s^2, up to 1/5
ATANH_TAIL = (
    0.399999999999997, 0.2857142857158618, 0.22222222189858762, 0.18181821638840598, 0.15384401454804197,
    0.13341281402189764, 0.11590432458956745, 0.12582644842652366,
)
# fmt: on
