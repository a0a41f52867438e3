"""The dtypes that a tensor may have."""

import functools
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from opgraph.errors import ShapeError

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

BOOL, BYTE, INT64, UINT64, FLOAT32, FLOAT64 = map(np.dtype, ("bool", "uint8", "int64", "uint64", "float32", "float64"))

FLOATS = ("float32", "float64")
INDICES = ("int32", "int64")
INTEGERS = ("int8", "int16", *INDICES, "uint8", "uint16", "uint32", "uint64")
NUMBERS = (*FLOATS, *INTEGERS)
DTYPES = (*NUMBERS, "bool")

_NATIVE = {each: dtype for dtype in map(np.dtype, DTYPES) for each in (dtype, dtype.newbyteorder())}
NATIVE_DTYPES = frozenset(_NATIVE.values())


def as_dtype(dtype: DTypeLike) -> DType:
    """The supported dtype, in native byte order, that `dtype` names."""
    try:
        return _NATIVE[np.dtype(dtype)]
    except (TypeError, KeyError):
        raise ShapeError(f"dtype {dtype} is not one of {', '.join(DTYPES)}") from None


@functools.cache
def name_of(dtype: DType) -> str:
    """NumPy takes microseconds to work out `dtype.name`."""
    return dtype.name
