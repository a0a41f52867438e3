"""Arrays as people have them, made into arrays as kernels need them."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from opgraph.dtypes import BFLOAT16, FLOAT32, Array, DType, as_dtype, is_float
from opgraph.errors import DataError, ShapeError, in_memory

_EXACT_IN_FLOAT64 = 2**53


class Rounded(np.ndarray[Any, Any]):
    """A float32 array in a checkpoint, with the Python floats that it was rounded from."""

    unrounded: Array | None

    @classmethod
    def of(cls, array: Array, unrounded: Array | None) -> Array:
        if unrounded is None or np.array_equal(array, unrounded):
            return array
        rounded = array.view(cls)
        rounded.unrounded = unrounded
        return rounded

    def __array_finalize__(self, source: Any) -> None:
        self.unrounded = getattr(source, "unrounded", None)

    def __reduce__(self) -> tuple[Any, ...]:
        return Rounded.of, (np.asarray(self), self.unrounded)

    def restored(self) -> Array:
        """With all the digits of each element that has not changed since."""
        array = np.asarray(self)
        if self.unrounded is None or (array.shape, array.dtype) != (self.unrounded.shape, FLOAT32):
            return array
        return np.where(self.unrounded.astype(FLOAT32) == array, self.unrounded, array)


class _Sealed:
    """The owner of memory that can never be written again."""

    def __init__(self, array: Array) -> None:
        self._array = array
        self.__array_interface__ = array.__array_interface__ | {"data": (array.ctypes.data, True)}


def sealed(array: Array) -> Array:
    """A view that can never be made writable, so a workspace need not copy it. Nothing else may refer to `array`."""
    result = np.asarray(_Sealed(array))
    return result.view(BFLOAT16) if array.dtype == BFLOAT16 else result  # the interface has no code for it


def shared(array: Any) -> Array:
    """Another sealed view of a sealed array. Assigning to its `shape` leaves the first one alone."""
    return sealed(array.view())


def is_sealed(array: object) -> bool:
    if type(array) is not np.ndarray:
        return False
    base = array.base
    if array.dtype == BFLOAT16 and isinstance(base, np.ndarray):
        return (base.shape, base.strides) == (array.shape, array.strides) and isinstance(base.base, _Sealed)
    return isinstance(base, _Sealed)


def clean(name: str, value: Any, dtype: DType | None = None) -> Array:
    """`value` as a contiguous array in native byte order. Converting to `dtype` may round a float, and nothing more.

    Without a dtype, an array keeps its own, and Python's floats become float32.
    """
    with in_memory(f"the elements of {name!r}"):
        array = _as_numbers(name, value, dtype)
        if dtype is None:
            dtype = _own_dtype(name, array)
            if is_float(dtype) and not has_dtype(value):
                dtype = FLOAT32
        return np.require(array if array.dtype == dtype else _converted(name, array, dtype), requirements=["C", "A"])


def exact(name: str, value: Any) -> Array:
    """`clean` without a dtype, except that Python's floats stay float64."""
    with in_memory(f"the elements of {name!r}"):
        array = _as_numbers(name, value, None)
        return np.require(array, _own_dtype(name, array), ["C", "A"])


def has_dtype(value: Any) -> bool:
    """False for Python's numbers and lists of them, and for an array that was rounded from those."""
    if isinstance(value, Rounded):
        return bool(value.dtype != FLOAT32)
    while isinstance(value, list | tuple) and value:
        value = value[0]
    return isinstance(value, np.generic) or not isinstance(value, int | float | list | tuple)


def holds(dtype: DType, array: Array) -> bool:
    """Whether `dtype` has each element of `array` exactly."""
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
        return all(np.array_equal(each, array, equal_nan=True) for each in (converted, converted.astype(array.dtype)))


def _as_numbers(name: str, value: Any, dtype: DType | None) -> Array:
    if np.ma.is_masked(value):
        raise DataError(f"{name!r} has masked elements; choose values for them with `.filled(...)`")
    try:
        array = _as_array(value)
    except (ValueError, TypeError, RuntimeError) as error:
        cause = "its rows differ in length, so pad them to the longest" if "inhomogeneous" in str(error) else error
        raise ShapeError(f"{name!r} is not an array: {cause}") from None
    if isinstance(value, int | list | tuple) and _may_hide_integers(array, dtype):
        array = _from_objects(name, np.asarray(value, object), array, dtype)
    if array.dtype.kind not in "biu" and not is_float(array.dtype):
        raise ShapeError(f"{name!r} must hold real numbers, but holds {array.dtype} (it is a {type(value).__name__})")
    return array


def _as_array(value: Any) -> Array:
    if isinstance(value, Rounded):
        return value.restored()
    if not hasattr(value, "detach"):
        return np.asarray(value)
    tensor = value.detach()  # PyTorch gives NumPy neither a tensor that needs a gradient, nor a bfloat16
    return np.asarray(tensor.float()).astype(BFLOAT16) if str(tensor.dtype) == "torch.bfloat16" else np.asarray(tensor)


def _may_hide_integers(array: Array, wanted: DType | None) -> bool:
    """NumPy rounds the integers of a list that also has a float or one past int64, and gives up past uint64."""
    if array.dtype != np.float64 or (wanted is not None and is_float(wanted)):
        return array.dtype.kind == "O"
    return bool(((abs(array) >= _EXACT_IN_FLOAT64) & (abs(array) <= 2**64)).any())


def _from_objects(name: str, objects: Array, guess: Array, dtype: DType | None) -> Array:
    """The numbers as integers, if `dtype` is for those or they are whole and too long for floats.

    `guess` is NumPy's reading.
    """
    items = [item.item() if isinstance(item, np.generic | np.ndarray) else item for item in objects.flat]
    if not all(isinstance(item, numbers.Real) for item in items):
        return guess
    if dtype is None:
        dtype = np.dtype(np.float64)
        has_long_integer = any(isinstance(item, int) and abs(item) >= _EXACT_IN_FLOAT64 for item in items)
        if has_long_integer and all(isinstance(item, int) or (item % 1 == 0 and abs(item) < 2**63) for item in items):
            dtype = np.dtype(np.int64 if max(items) < 2**63 else np.uint64)
    if dtype.kind not in "iu":
        try:
            return objects.astype(np.float64)
        except OverflowError:
            raise DataError(f"{name!r} has an integer that no float can hold") from None
    limits = np.iinfo(dtype.name)
    for item in items:
        if not limits.min <= item <= limits.max or item % 1:
            raise DataError(f"{name!r} must be {dtype}, which cannot hold its value {item}")
    return np.array(list(map(int, items)), dtype).reshape(objects.shape)


def _own_dtype(name: str, array: Array) -> DType:
    try:
        return as_dtype(array.dtype)
    except ShapeError as error:
        raise ShapeError(f"{name!r}: {error}") from None


def _converted(name: str, array: Array, dtype: DType) -> Array:
    array = array.astype(FLOAT32) if array.dtype == BFLOAT16 else array  # NumPy misjudges which of its casts are safe
    with np.errstate(all="ignore"):
        converted = array.astype(dtype, order="C")
    if not np.can_cast(array.dtype, dtype):
        changed = np.isinf(converted) & np.isfinite(array) if is_float(dtype) else converted != array
        if changed.any():
            raise DataError(f"{name!r} must be {dtype}, which cannot hold its value {array[changed].flat[0]}")
    return converted
