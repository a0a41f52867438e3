"""float16 and bfloat16 to and from float32, by their bits, so that any processor serves."""

import numpy as np

from opgraph.dtypes import BFLOAT16, FLOAT32, FLOAT64, HALVES, DType
from opgraph.kernels.cpu.vector import Vector


def cast(x: Vector, to: DType) -> Vector:
    """Between any two dtypes."""
    if x.dtype == to or (x.dtype not in HALVES and to not in HALVES):
        return x.cast(to)
    if x.dtype in HALVES:
        return cast(_widened(x), to)
    bits = (_rounded_to_odd(x) if x.dtype == FLOAT64 else x.cast(FLOAT32)).view(np.uint32)
    half = _to_bfloat16(bits) if to == BFLOAT16 else _to_float16(bits)
    return half.cast(np.uint16).view(to)


def _widened(x: Vector) -> Vector:
    bits = x.view(np.uint16).cast(np.uint32)
    if x.dtype == BFLOAT16:
        return (bits << 16).view(FLOAT32)
    shifted = (bits & 0x7FFF) << 13
    finite = (shifted.view(FLOAT32) * 2.0**112).view(np.uint32)  # rebiases the exponent, and normalises subnormals
    return (((bits & 0x7C00) == 0x7C00).select(shifted | 0x7F800000, finite) | (bits & 0x8000) << 16).view(FLOAT32)


def _rounded_to_odd(x: Vector) -> Vector:
    """x as a float32 whose last bit is set if it is inexact. Rounding that to 16 bits is the same as rounding x."""
    near = x.cast(FLOAT32)
    toward_zero: Vector = near.view(np.uint32) - (abs(near.cast(FLOAT64)) > abs(x)).cast(np.uint32)
    return (toward_zero | (near.cast(FLOAT64) != x).cast(np.uint32)).view(FLOAT32)


def _rounded(bits: Vector, dropped: int) -> Vector:
    """Drops that many low bits, rounding to the nearest, with ties to even."""
    kept: Vector = (bits + (2 ** (dropped - 1) - 1) + ((bits >> dropped) & 1)) >> dropped
    return kept


def _to_bfloat16(bits: Vector) -> Vector:
    x = bits.view(FLOAT32)
    return (x != x).select(0x7FC0, _rounded(bits, 16))


def _to_float16(bits: Vector) -> Vector:
    magnitude = abs(bits.view(FLOAT32))
    # Adding 0.5 rounds to a multiple of 2^-24, which is float16's smallest subnormal.
    subnormal = (magnitude + 0.5).view(np.uint32) - 0x3F000000
    normal = _rounded(magnitude.view(np.uint32) - (112 << 23), 13).at_most(0x7C00)
    return (magnitude != magnitude).select(0x7E00, (magnitude < 2.0**-14).select(subnormal, normal)) | (
        bits >> 16
    ) & 0x8000
