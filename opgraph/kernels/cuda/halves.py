"""float16 and bfloat16, which kernels hold as uint16, to and from float32. The method is that of `cpu/halves.py`."""

from typing import Any

import numpy as np

from opgraph.kernels.cuda.machine import device_function


@device_function
def _bits(x: Any) -> Any:
    return np.int64(np.float32(x).view(np.uint32))


@device_function
def _float(bits: Any) -> Any:
    return np.uint32(bits).view(np.float32)


@device_function
def _rounded(bits: Any, dropped: int) -> Any:
    """Without that many bits, to the nearest, and halves to even."""
    return (bits + (1 << (dropped - 1)) - 1 + ((bits >> dropped) & 1)) >> dropped


@device_function
def _rounded_to_odd(x: Any) -> Any:
    near = np.float32(x)
    return _float((_bits(near) - np.int64(abs(near) > abs(x))) | np.int64(near != x))


@device_function
def _from_bfloat16(half: Any) -> Any:
    return _float(np.int64(half) << 16)


@device_function
def _to_bfloat16(x: Any) -> Any:
    return np.uint16(0x7FC0 if x != x else _rounded(_bits(x), 16))


@device_function
def _from_float16(half: Any) -> Any:
    bits = np.int64(half)
    shifted = (bits & 0x7FFF) << 13
    size = shifted | 0x7F800000 if bits & 0x7C00 == 0x7C00 else _bits(_float(shifted) * np.float32(2.0**112))
    return _float(size | (bits & 0x8000) << 16)


@device_function
def _to_float16(x: Any) -> Any:
    size = abs(x)
    if size < np.float32(2.0**-14):
        bits = _bits(size + np.float32(0.5)) - 0x3F000000
    else:
        bits = 0x7E00 if x != x else min(_rounded(_bits(size) - (112 << 23), 13), 0x7C00)
    return np.uint16(bits | (_bits(x) >> 16) & 0x8000)


FUNCTIONS = {
    "from_bfloat16": _from_bfloat16,
    "from_float16": _from_float16,
    "to_bfloat16": _to_bfloat16,
    "to_float16": _to_float16,
    "rounded_to_odd": _rounded_to_odd,
}
"""By the names that a loop's source calls them."""
