"""`x[...]`, as one operator."""

import numbers
from typing import Any

import numpy as np

from opgraph.dtypes import is_float
from opgraph.errors import DefinitionError
from opgraph.tensor_code import expressions, promotion
from opgraph.tensor_code.builder import Builder, builder_among, is_name


def subscripted(x: Any, key: Any) -> Any:
    entries = key if isinstance(key, tuple) else (key,)
    builder_among([x, *entries])  # which refuses blobs of different nets
    tensors: list[Any] = []

    def bound(value: Any) -> str:
        if value is None:
            return ""
        if isinstance(value, numbers.Integral):
            return str(int(value))
        tensors.append(_indices(x.net, value))
        return "?"

    def text(entry: Any) -> str:
        if isinstance(entry, slice):
            return ":".join(map(bound, [entry.start, entry.stop, entry.step])).removesuffix(":")
        if isinstance(entry, bool | np.bool_):
            raise DefinitionError(f"the flag {entry} is no index")
        if entry is None:
            return "None"
        return "..." if entry is ... else bound(entry)

    with x.net.undoing_on_error():
        index = ", ".join(map(text, entries))
        if index == "?":  # a table's rows, whose gradient can stay sparse
            return expressions.apply("Gather", x, *tensors)
        return expressions.apply("Index", x, *tensors, index=index)


def _indices(net: Builder, value: Any) -> Any:
    operand = promotion.as_operand(net, value)
    if isinstance(value, list) and isinstance(operand, np.ndarray) and not operand.size:
        return operand.astype(np.int64)
    dtype = promotion.dtype_of(net, operand)
    if dtype == np.bool_:
        raise DefinitionError("a mask is no index, as the result's size would depend on data: use `og.math.where`")
    if is_name(value) or (dtype is not None and is_float(dtype)):
        raise DefinitionError(f"an index is an integer, a slice, `...`, None or a blob of integers, but {value!r} came")
    return operand
