"""Counter-based random numbers: each is a function of a key and its own index, on any thread or device."""

import math
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from opgraph.ir.core import Tensor
from opgraph.ir.primitives import math as m
from opgraph.ir.primitives.sources import iota

# The constants of SplitMix64 (Steele, Lea and Flood), with Stafford's finaliser.
_GAMMA, _FIRST, _SECOND = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB
FLOAT32_DIGITS = 24

Bits = TypeVar("Bits", bound=Any)
"""A tensor, or a kernel's vector."""


def derive(key: Bits, index: Bits | int) -> Bits:
    """The uint64 at `index` in the sequence of `key`, which is as good a key itself."""
    bits: Bits = key + _GAMMA + (index * _GAMMA % 2**64 if isinstance(index, int) else index * _GAMMA)
    bits = (bits ^ (bits >> 30)) * _FIRST
    bits = (bits ^ (bits >> 27)) * _SECOND
    bits ^= bits >> 31
    return bits


def uniform(key: Tensor, shape: Sequence[int], dtype: DTypeLike) -> Tensor:
    """Uniform on [0, 1), in steps that `dtype` holds exactly."""
    digits, integer = (FLOAT32_DIGITS, np.int32) if np.dtype(dtype) == np.float32 else (53, np.int64)
    bits = derive(key, iota(shape).astype(np.uint64)) >> (64 - digits)
    return bits.astype(integer).astype(dtype) * 2.0**-digits


def normal(key: Tensor, shape: Sequence[int], dtype: DTypeLike) -> Tensor:
    """Standard normal, by the Box-Muller transform."""
    radius = m.sqrt(-2 * m.log(1 - uniform(derive(key, 0), shape, dtype)))
    return radius * m.cos(2 * math.pi * uniform(derive(key, 1), shape, dtype))
