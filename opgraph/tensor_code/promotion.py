"""Which dtype an expression has. Operators never promote, so tensor code adds the casts.

The rules are NumPy's, with one exception that keeps a float32 net in float32. A float64 that the user did not ask for
is *weak*: it takes the dtype of a float that it meets. Python's floats and float64 arrays are weak, and so is a float
that is computed from integers or masks alone, such as `i / 7`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opgraph.dims import FreeDim
from opgraph.dtypes import FLOAT64, INT64, DType, is_float, promoted_float
from opgraph.errors import DefinitionError
from opgraph.schema import arrays
from opgraph.sizes import Size
from opgraph.tensor_code.builder import Builder, Symbol, as_name, is_name, symbols_among
from opgraph.tensor_code.free_sizes import FreeSize, is_size, measured


def as_operand(net: Builder, value: Any) -> Any:
    """A blob or its name, a Python number, a size or an array. A list that holds blobs is stacked."""
    if isinstance(value, np.generic) and is_float(value.dtype):
        value = value.item()
    if isinstance(value, Symbol | int | float | Size) or is_name(value):
        return value
    if isinstance(value, FreeDim):
        raise DefinitionError(f"the free size {str(value)!r} has no net to measure it: take it from a blob's `.shape`")
    if isinstance(value, list | tuple):
        if value and all(map(is_size, value)) and any(isinstance(each, FreeSize | Size) for each in value):
            return measured(net, value)
        if list(symbols_among(value)):
            items = [as_operand(net, each) for each in value]
            stacked = net.add("Concat", promoted(net, items), axis=0, add_axis=True)
            stacked.is_weak = gives_weak(net, items, stacked.known_dtype())
            return stacked
    return arrays.exact("an operand", value)


def dtype_of(net: Builder, operand: Any) -> DType | None:
    """None for a blob whose dtype the declarations do not tell."""
    if isinstance(operand, Symbol):
        return operand.known_dtype()
    if is_name(operand):
        return spec.dtype if (spec := net.spec(operand)) else None
    return operand.dtype if isinstance(operand, np.ndarray) else np.dtype(_python_type(operand))


def is_number(operand: Any) -> bool:
    return isinstance(operand, int | float | Size | FreeSize)


def is_weak(operand: Any) -> bool:
    if isinstance(operand, np.ndarray):
        return bool(operand.dtype == FLOAT64)
    return operand.is_weak if isinstance(operand, Symbol) else is_number(operand)


def gives_weak(net: Builder, operands: Sequence[Any], result: DType | None) -> bool:
    """Whether the result is weak: a float64 or an int64 that only weak operands or lower kinds have led to."""
    if result is None or result not in (FLOAT64, INT64):
        return False
    lower_kinds = "biu" if result == FLOAT64 else "b"
    strong = [dtype_of(net, x) for x in operands if not is_weak(x)]
    return all(dtype is not None and dtype.kind in lower_kinds for dtype in strong)


def common_dtype(net: Builder, operands: Sequence[Any], least: type = bool) -> DType | None:
    """None if an operand's dtype is unknown. `least` is the lowest kind that it may have: bool, int or float."""
    dtypes = [dtype_of(net, x) for x in operands]
    typed = [(x, dtype) for x, dtype in zip(operands, dtypes, strict=True) if dtype is not None]
    if len(typed) < len(operands):
        return None
    if floats := [dtype for x, dtype in typed if is_float(dtype) and not is_weak(x)]:
        return promoted_float(*floats)
    common = np.result_type(least(), *(_python_type(x)() if is_number(x) else dtype for x, dtype in typed))
    return net.default_float if is_float(common) else common


def promoted(net: Builder, operands: Sequence[Any], least: type = bool) -> list[Any]:
    """The operands in their common dtype. If a blob's dtype is unknown, weak operands and masks are cast like it."""
    dtype = common_dtype(net, operands, least)
    if dtype is not None:
        return [converted(net, x, dtype) for x in operands]
    like = next(x for x in operands if dtype_of(net, x) is None)
    return [converted_like(net, x, like) if is_weak(x) or dtype_of(net, x) == np.bool_ else x for x in operands]


def converted(net: Builder, operand: Any, dtype: DType) -> Any:
    """As a blob of this dtype. A constant must fit it."""
    if not isinstance(operand, str | Symbol):
        return net.constant(operand, dtype)
    name = as_name(operand)  # unlike the blob, its name is never weak
    return name if dtype_of(net, operand) == dtype else net.add("Cast", [name], to=dtype)


def converted_like(net: Builder, operand: Any, like: Any) -> Any:
    """As a blob of the dtype of `like`, which need not be known yet."""
    if isinstance(operand, int | float):
        return net.add("FillLike", [like], value=operand, scalar=True)
    blob = operand if isinstance(operand, str | Symbol) else net.constant(operand)
    return net.add("CastLike", [as_name(blob), like])


def _python_type(number: Any) -> type:
    if isinstance(number, bool):
        return bool
    return float if isinstance(number, float) else int
