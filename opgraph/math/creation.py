"""Functions that make tensors. A shape may hold free sizes."""

from typing import Any

from numpy.typing import DTypeLike

from opgraph.dtypes import FLOAT64
from opgraph.errors import ShapeError
from opgraph.tensor_code import Blob, Symbol, expressions as ex, promotion
from opgraph.tensor_code.builder import as_list, is_name
from opgraph.tensor_code.free_sizes import measured
from opgraph.tensor_code.tracing import also_on_arrays


@also_on_arrays
def asarray(x: Any, dtype: DTypeLike | None = None) -> Any:
    """x as a blob."""
    net, (operand,) = ex.operands_of([x])
    if isinstance(operand, Symbol):
        blob = operand.as_blob()
    elif is_name(operand):
        blob = Blob(operand, net)
    else:
        blob = net.constant(operand, promotion.dtype_of(net, operand))
    if blob is not operand:
        blob.is_weak = promotion.is_weak(operand)
    return blob if dtype is None else blob.astype(dtype)


@also_on_arrays
def full(shape: Any, fill_value: Any, dtype: DTypeLike | None = None) -> Any:
    """One value throughout."""
    if any(isinstance(size, int) and size < 0 for size in as_list(shape)):
        raise ShapeError(f"{shape} is not a shape")
    value = asarray(fill_value, dtype)
    return ex.apply("Expand", value, measured(value.net, as_list(shape)))


def zeros(shape: Any, dtype: DTypeLike | None = None) -> Any:
    """Zeros. Without a dtype, they take that of the floats that they meet."""
    return full(shape, 0.0, dtype)


def ones(shape: Any, dtype: DTypeLike | None = None) -> Any:
    """Ones. Without a dtype, they take that of the floats that they meet."""
    return full(shape, 1.0, dtype)


@also_on_arrays
def full_like(x: Any, fill_value: float, dtype: DTypeLike | None = None) -> Any:
    """One number, in the shape and dtype of x."""
    return ex.apply("FillLike", asarray(x, dtype), value=fill_value)


def zeros_like(x: Any, dtype: DTypeLike | None = None) -> Any:
    """Zeros, in the shape and dtype of x."""
    return full_like(x, 0, dtype)


def ones_like(x: Any, dtype: DTypeLike | None = None) -> Any:
    """Ones, in the shape and dtype of x."""
    return full_like(x, 1, dtype)


@also_on_arrays
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: DTypeLike | None = None) -> Any:
    """Evenly spaced numbers from `start` up to `stop`, or from 0 up to its one argument."""
    bounds = [0, start, step] if stop is None else [start, stop, step]
    numbers = ex.promoting("Range", *bounds)
    numbers.is_weak = numbers.is_weak and numbers.known_dtype() == FLOAT64  # integers are int64 for good, as in NumPy
    return numbers if dtype is None else numbers.astype(dtype)


@also_on_arrays
def eye(n: Any, m: Any = None, k: int = 0, dtype: DTypeLike | None = None) -> Any:
    """A matrix with ones on diagonal k."""
    diagonal = arange(n)[:, None] + k == arange(n if m is None else m)
    return diagonal * 1.0 if dtype is None else diagonal.astype(dtype)
