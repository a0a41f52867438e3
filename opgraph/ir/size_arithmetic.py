"""Evaluates arithmetic on shapes, as ONNX files have it, without giving up the sizes that are free."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from opgraph.dtypes import Array
from opgraph.ir.core import Tensor
from opgraph.ir.graph import ancestors
from opgraph.ir.interpreter import evaluate, knowable
from opgraph.ir.primitives import math as m
from opgraph.ir.primitives.assembly import Assemble
from opgraph.ir.primitives.calls import CustomVjp
from opgraph.ir.primitives.elementwise import Cast
from opgraph.ir.primitives.indexing import Take
from opgraph.ir.primitives.sources import Input, NotYetKnown, Sizes
from opgraph.ir.primitives.views import Broadcast, Reshape, Slice, Transpose
from opgraph.sizes import Size, maximum, minimum


def _quotient(a: Any, b: Any) -> Any:
    """Truncated, and 0 where b is 0. A free dimension by name is taken to be positive."""
    if any(not isinstance(each, str) and each < 0 for each in (a, b)):
        return _quotient(abs(a), abs(b)) * (-1 if (a < 0) != (b < 0) else 1)
    return a // b if b != 0 else 0


def _equal(a: Any, b: Any) -> bool:
    """A free dimension by name differs from a negative number, and may equal any other."""
    numbers = [each for each in (a, b) if not isinstance(each, str)]
    if len(numbers) < 2 and a != b and not any(number < 0 for number in numbers):
        raise NotYetKnown
    return bool(a == b)


_ON_NAMES: dict[object, Callable[..., Any]] = {
    m.add: operator.add,
    m.subtract: operator.sub,
    m.multiply: operator.mul,
    m.negative: operator.neg,
    m.divide: _quotient,
    m.equal: _equal,
    m.not_equal: lambda a, b: not _equal(a, b),
    m.where: lambda condition, a, b: a if condition else b,
    Cast: lambda x: x,
}
_ON_SIZES = _ON_NAMES | {
    m.fmod: lambda a, b: a - _quotient(a, b) * b if b else 0,
    m.less: operator.lt,
    m.less_equal: operator.le,
    m.maximum: maximum,
    m.minimum: minimum,
}


def sizes_in(tensor: Tensor) -> Array:
    """As `value_of`, but an array of objects if it holds free sizes."""
    tensor, values = knowable(tensor), dict[Tensor, Array]()
    for node in ancestors([tensor]):
        arrays = [values[x] for x in node.inputs]
        if isinstance(node.primitive, Sizes) and node.dtype.kind == "i":
            values[node] = np.array(node.primitive.arguments[0], object).reshape(node.shape)
        elif isinstance(node.primitive, Input):
            values[node] = node.primitive.evaluate()
        elif any(x.dtype == object for x in arrays) and (result := _on_objects(node, arrays)) is not None:
            is_free = any(isinstance(each, Size | str) for each in result.flat)
            values[node] = result if is_free else result.astype(node.dtype)
        else:
            values[node] = evaluate(node.primitive, list(map(_numbers, arrays, node.inputs)), node.dtype)
    return values[tensor]


def _has_names(x: Array) -> bool:
    return x.dtype == object and any(isinstance(each, str) for each in x.flat)


def _numbers(x: Array, tensor: Tensor) -> Array:
    if _has_names(x):
        raise NotYetKnown
    return x.astype(tensor.dtype, copy=False)


def _on_objects(node: Tensor, arrays: list[Array]) -> Array | None:
    """The node's value from arrays that hold free sizes, or None if its primitive needs plain numbers."""
    primitive, objects = node.primitive.concrete(), [x.astype(object) for x in arrays]
    if isinstance(primitive, Take):
        return primitive.evaluate(objects[0], _numbers(arrays[1], node.inputs[1]))
    if isinstance(primitive, Reshape | Transpose | Broadcast | Slice | Assemble | CustomVjp):
        return np.asarray(primitive.evaluate(*objects), object)
    function = (_ON_NAMES if any(map(_has_names, arrays)) else _ON_SIZES).get(primitive.kind)
    if function is None or node.dtype.kind != ("b" if getattr(primitive, "is_predicate", False) else "i"):
        return None
    result = np.array(np.frompyfunc(function, len(objects), 1)(*objects), object)
    limit = 2 ** (8 * node.dtype.itemsize - 1)  # past it, the kernel would wrap around
    return result if all(isinstance(each, str) or -limit <= each < limit for each in result.flat) else None
