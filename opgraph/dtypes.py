"""The dtypes that a tensor may have."""

import functools
from collections.abc import Container
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

from opgraph.errors import ShapeError

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

BOOL, BYTE, INT64, UINT64, FLOAT32, FLOAT64 = map(np.dtype, ("bool", "uint8", "int64", "uint64", "float32", "float64"))
INT8, INT32, FLOAT16, BFLOAT16 = map(np.dtype, ("int8", "int32", "float16", ml_dtypes.bfloat16))

HALVES = FLOAT16, BFLOAT16
FLOATS = ("float32", "float64")
"""The floats that arithmetic is done in. An operator that takes float32 also takes the `HALVES`, and widens them."""
INDICES = ("int32", "int64")
INTEGERS = ("int8", "int16", *INDICES, "uint8", "uint16", "uint32", "uint64")
NUMBERS = (*FLOATS, *INTEGERS)
DTYPES = ("float16", "bfloat16", *NUMBERS, "bool")

_NATIVE = {each: dtype for dtype in map(np.dtype, DTYPES) for each in (dtype, dtype.newbyteorder())}
NATIVE_DTYPES = frozenset(_NATIVE.values())


def as_dtype(dtype: DTypeLike) -> DType:
    """The supported dtype, in native byte order, that `dtype` names. It may be one of PyTorch's."""
    try:
        return _NATIVE[np.dtype(str(dtype).removeprefix("torch.") if type(dtype).__module__ == "torch" else dtype)]
    except (TypeError, KeyError):
        raise ShapeError(f"dtype {dtype} is not one of {', '.join(DTYPES)}") from None


@functools.cache
def name_of(dtype: DType) -> str:
    """NumPy takes microseconds to work out `dtype.name`."""
    return dtype.name


def is_float(dtype: DType) -> bool:
    """NumPy's `kind` misses bfloat16."""
    return dtype.kind == "f" or dtype == BFLOAT16


def widened(dtype: DType) -> DType:
    """The dtype in which arithmetic on this one is done."""
    return FLOAT32 if dtype in HALVES else dtype


def is_among(dtype: DType, names: Container[str]) -> bool:
    """float16 and bfloat16 count as listed if float32 is."""
    return name_of(dtype) in names or (dtype in HALVES and "float32" in names)


def promoted_float(*dtypes: DType) -> DType:
    """NumPy has no answer for float16 with bfloat16."""
    return dtypes[0] if len(set(dtypes)) == 1 else np.result_type(*map(widened, dtypes))


def accumulator_of(dtype: DType) -> DType:
    """The dtype in which products of such operands are summed."""
    return INT32 if dtype.itemsize == 1 else widened(dtype)
