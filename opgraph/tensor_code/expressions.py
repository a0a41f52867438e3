"""The operators that NumPy's expressions add, for blobs' methods and for `og.math` alike."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opgraph.dtypes import BOOL, FLOAT64, INT64, UINT64, is_float
from opgraph.errors import DefinitionError, ShapeError
from opgraph.tensor_code import promotion
from opgraph.tensor_code.builder import Builder, as_list, builder_among
from opgraph.tensor_code.free_sizes import is_size


def operands_of(values: Sequence[Any]) -> tuple[Builder, list[Any]]:
    net = builder_among(values)
    assert net is not None, "og.math supplies a builder"
    return net, [promotion.as_operand(net, each) for each in values]


def apply(type: str, x: Any, *others: Any, **args: Any) -> Any:
    """Adds an operator on the blob x, and casts nothing. If x is weak, so is the result."""
    builder_among([x, *others])  # which refuses blobs of different nets
    return _marked(x.net, [x], x.net.add(type, [str(x), *others], **args))


def promoting(type: str, *values: Any, least: type = bool, first: Sequence[Any] = (), **args: Any) -> Any:
    """Adds an operator on values that are first cast to their common dtype, whose kind is `least` or higher.

    The inputs `first`, such as Where's condition, come before them and keep their dtypes.
    """
    net, operands = operands_of([*first, *values])
    operands = operands[len(first) :]
    with net.undoing_on_error():
        return _marked(net, operands, net.add(type, [*first, *promotion.promoted(net, operands, least)], **args))


def _marked(net: Builder, operands: Sequence[Any], result: Any) -> Any:
    """An operator's result, or results, marked as weak or as a mask where that holds."""
    for blob in as_list(result):
        dtype = blob.known_dtype()
        blob.is_weak, blob.is_mask = promotion.gives_weak(net, operands, dtype), dtype == BOOL
    return result


def predicate(type: str, *values: Any) -> Any:
    mask = promoting(type, *values)
    mask.is_mask = True  # even where no dtype is declared
    return mask


def compare(type: str, a: Any, b: Any) -> Any:
    """A number outside an integer's range can be compared with it all the same."""
    dtype = common_dtype(a, b)
    if dtype is not None and dtype.kind in "iu":
        limits = np.iinfo(dtype)
        a, b = (np.array(x) if isinstance(x, int) and not limits.min <= x <= limits.max else x for x in (a, b))
    return predicate(type, a, b)


def common_dtype(*values: Any) -> Any:
    return promotion.common_dtype(*operands_of(values))


def logical_or_numerical(logical: str, numerical: str, a: Any, b: Any) -> Any:
    """Adds the first operator if both operands are masks, and else the second."""
    return predicate(logical, a, b) if common_dtype(a, b) == BOOL else promoting(numerical, a, b)


def bitwise(logical: str, a: Any, b: Any) -> Any:
    dtype = common_dtype(a, b)
    return predicate(logical, a, b) if dtype is None or dtype == BOOL else promoting(f"Bitwise{logical}", a, b)


def divide(a: Any, b: Any) -> Any:
    args: dict[str, Any] = {"true_division": True} if common_dtype(a, b) is None else {}
    return promoting("Div", a, b, least=float, **args)


def power(a: Any, b: Any) -> Any:
    if isinstance(b, int):
        return promoting("Pow", a, least=int, exponent=int(b))
    return promoting("Pow", a, b, least=int)


def matmul(a: Any, b: Any) -> Any:
    net, operands = operands_of([a, b])
    if any(map(promotion.is_number, operands)):
        raise DefinitionError("`@` takes two tensors, but a number came")
    y = promoting("BatchMatMul", *operands, least=int)
    specs = [x if isinstance(x, np.ndarray) else net.spec(str(x)) for x in operands]
    return y.reshape(()) if all(spec is not None and spec.ndim == 1 for spec in specs) else y


def widened(x: Any) -> Any:
    """x in the dtype that NumPy sums it in: 64 bits for a mask or an integer."""
    dtype = x.known_dtype()
    if dtype is None or is_float(dtype) or dtype.itemsize == 8:
        return x
    return apply("Cast", x, to=UINT64 if dtype.kind == "u" else INT64)


def as_float(x: Any) -> Any:
    """A mask or an integer becomes a weak float64."""
    dtype = x.known_dtype()
    return x if dtype is None or is_float(dtype) else apply("Cast", x, to=FLOAT64)


def reduce(type: str, x: Any, axis: Any, keepdims: bool) -> Any:
    if isinstance(axis, tuple | list) and not axis:  # to the operators, no axes means all
        return apply("Copy", x)
    return apply(type, x, keepdims=keepdims, **({} if axis is None else {"axes": axis}))


def axis_of(x: Any, axis: int) -> int:
    """Counted from 0."""
    if not (isinstance(axis, int | np.integer) and -x.ndim <= axis < x.ndim):
        raise ShapeError(f"axis {axis!r} is out of range for {str(x)!r}, which has {x.ndim} axes")
    return int(axis % x.ndim)


def axes_of(x: Any, axis: Any) -> list[int]:
    """From one axis, several, or None for all."""
    return list(range(x.ndim)) if axis is None else [axis_of(x, each) for each in as_list(axis)]


def as_sizes(sizes: tuple[Any, ...]) -> Any:
    """From a method's arguments, which may be `2, 3` or `(2, 3)`."""
    return sizes[0] if len(sizes) == 1 and not is_size(sizes[0]) else sizes
