"""The elementwise primitives in NumPy."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opgraph.kernels.lazy.tensor import TRANSCENDENTAL


def _divide(a: NDArray[Any], b: NDArray[Any]) -> Any:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _whole(rounding: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x: rounding(x) if x.dtype.kind == "f" else x


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _divide,
    "rem": np.fmod,
    "neg": np.negative,
    "floor": _whole(np.floor),
    "ceil": _whole(np.ceil),
    "round": _whole(np.rint),
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "shift_right": np.right_shift,
    "erf": np.vectorize(math.erf, otypes=[float]),
    "erfc": np.vectorize(math.erfc, otypes=[float]),
    "normal_cdf": np.vectorize(lambda x: math.erfc(-x / math.sqrt(2)) / 2, otypes=[float]),
    "normal_pdf": lambda x: np.exp(-x * x / 2) / math.sqrt(2 * math.pi),
    "sigmoid": lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x))),
    "softplus": lambda x: np.logaddexp(x, 0),
}


def cast(x: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Floats go to integers by truncation. One out of range gives the nearest bound, and NaN gives 0."""
    if x.dtype.kind != "f" or dtype.kind not in "iu":
        return x.astype(dtype)
    limits = np.iinfo(dtype)
    inside = np.where(np.isnan(x), 0, x).astype(dtype)
    return np.where(x >= limits.max, dtype.type(limits.max), np.where(x <= limits.min, dtype.type(limits.min), inside))


def apply(op: str, dtype: np.dtype[Any], *inputs: NDArray[Any]) -> NDArray[Any]:
    if op == "cast":
        return cast(inputs[0], dtype)
    if op in TRANSCENDENTAL:  # in float64, so that a float32 result is rounded once
        inputs = tuple(x.astype(np.float64) for x in inputs)
    return np.asarray((FUNCTIONS.get(op) or getattr(np, op))(*inputs)).astype(dtype, copy=False)
