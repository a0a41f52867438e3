"""Arrays as people have them, made into arrays as kernels need them."""

from typing import Any

import numpy as np

from opgraph.errors import DataError, ShapeError
from opgraph.schema import Array
from opgraph.schema.tensor_spec import as_dtype

_FLOAT32 = np.dtype(np.float32)


def clean(name: str, value: Any, dtype: np.dtype[Any] | None = None) -> Array:
    """`value` as a contiguous array in native byte order, of `dtype` if that is given and loses nothing but digits.

    Without a dtype, an array keeps its own, and Python's floats become float32.
    """
    if np.ma.is_masked(value):
        raise DataError(f"{name!r} has masked elements; choose values for them with `.filled(...)`")
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise ShapeError(f"{name!r} is not an array: {error}") from None
    if array.dtype.kind not in "biuf":
        raise ShapeError(f"{name!r} must hold real numbers, but holds {array.dtype} (it is a {type(value).__name__})")
    if dtype is None:
        untyped = array.dtype.kind == "f" and not has_dtype(value)
        try:
            dtype = _FLOAT32 if untyped or array.dtype == np.float16 else as_dtype(array.dtype)
        except ShapeError as error:
            raise ShapeError(f"{name!r}: {error}") from None
    return np.require(array if array.dtype == dtype else _converted(name, array, dtype), requirements=["C", "A"])


def has_dtype(value: Any) -> bool:
    while isinstance(value, list | tuple) and value:
        value = value[0]
    return isinstance(value, np.generic) or not isinstance(value, int | float | list | tuple)


def _converted(name: str, array: Array, dtype: np.dtype[Any]) -> Array:
    with np.errstate(all="ignore"):
        converted = array.astype(dtype, order="C")
    if not np.can_cast(array.dtype, dtype):
        changed = np.isinf(converted) & np.isfinite(array) if dtype.kind == "f" else converted != array
        if changed.any():
            raise DataError(f"{name!r} must be {dtype}, which cannot hold its value {array[changed].flat[0]}")
    return converted
