"""Tensors that read no others."""

import math
from collections.abc import Callable, Sequence
from dataclasses import field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from opgraph.dims import FreeDim
from opgraph.dtypes import INT64, Array, DType
from opgraph.errors import DataError
from opgraph.ir.core import Shape, Shaped, Tensor
from opgraph.sizes import Size, concrete, is_concrete


class NotYetKnown(Exception):
    """A shape depends on a tensor that must be computed first, so the plan ends before the operator that asked."""


class Typed(Shaped, abstract=True):
    """A primitive that is told its result's dtype too."""

    dtype: DType = field(repr=False)

    def result_dtype(self, *inputs: Tensor) -> DType:
        return self.dtype


class Input(Typed):
    is_pure = False
    peek: Callable[[], Array | None] = field(default=lambda: None, repr=False)
    """Its contents while a plan is made, if they are known."""

    def evaluate(self) -> Array:
        if (contents := self.peek()) is None:
            raise NotYetKnown
        return contents


class Constant(Typed):
    array: Array

    __hash__, __eq__ = object.__hash__, object.__eq__

    def evaluate(self) -> Array:
        return self.array

    def compact(self) -> Array:
        """The array without the repeats of a broadcast."""
        return self.array[(*(slice(None) if stride else slice(1) for stride in self.array.strides), ...)]

    def __repr__(self) -> str:
        return f"constant[{self.array.flat[0]!s}]" if self.compact().size == 1 else "constant"


class Table(Typed):
    """An array that depends on sizes alone. It is computed once for each set of them, as `function(*arguments)`."""

    function: Callable[..., Any] = field(repr=False)
    arguments: tuple[Any, ...] = field(repr=False)

    def evaluate(self) -> Array:
        return np.asarray(self.function(*concrete(self.arguments)), self.dtype, order="C").reshape(concrete(self.shape))


class Sizes(Table):
    """A tensor whose elements are sizes, such as another's shape."""

    def __repr__(self) -> str:
        return f"sizes{list(self.arguments[0])}"


class Unset(Typed):
    """Memory that is written before it is read. Two of them are never merged."""

    __hash__, __eq__ = object.__hash__, object.__eq__

    def evaluate(self) -> Array:
        return np.zeros(self.shape, self.dtype)


class Iota(Typed):
    """Each element is its index times `steps`."""

    steps: Shape

    def evaluate(self) -> Any:
        terms = (index * step for index, step in zip(np.indices(self.shape, sparse=True), self.steps, strict=True))
        return sum(terms, np.zeros(self.shape, int))


def constant(value: Any, dtype: DTypeLike | None = None) -> Tensor:
    """A number or an array that is known now. A number reaches its kernel as an argument, not as code."""
    if _holds_free_sizes(value):
        objects = np.array(value, object)
        return Sizes(objects.shape, np.dtype(dtype or INT64), tuple, (tuple(objects.flat),))()
    try:
        with np.errstate(over="ignore"):
            array = np.asarray(value, dtype)
    except (OverflowError, ValueError):
        raise DataError(f"{value} does not fit {np.dtype(dtype)}") from None
    return Constant(array.shape, array.dtype, array)()


def _holds_free_sizes(value: Any) -> bool:
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = list(value.flat)
    elements = value if isinstance(value, list | tuple) else [value]
    return not {Size, FreeDim}.isdisjoint(map(type, elements))


def table(shape: Sequence[int], dtype: DTypeLike, function: Callable[..., Any], *arguments: Any) -> Tensor:
    """A constant that NumPy code makes from sizes, which are among the `arguments` or in their tuples."""
    primitive = Table(tuple(shape), np.dtype(dtype), function, arguments)
    return constant(primitive.evaluate()) if is_concrete(arguments) else primitive()


def full(shape: Sequence[int], value: float, dtype: DTypeLike) -> Tensor:
    return constant(value, dtype).broadcast_to(shape)


def number_in(x: Tensor) -> float | None:
    """The one number that x is known to hold throughout."""
    while x.primitive.name in ("broadcast", "reshape", "transpose", "custom_vjp"):
        x = x.inputs[0]
    is_single = isinstance(x.primitive, Constant) and x.primitive.compact().size == 1
    return x.primitive.evaluate().flat[0].item() if is_single else None


def iota(shape: Sequence[int], axis: int | None = None) -> Tensor:
    """Each element's index along `axis`, or else in the flattened tensor, as int64."""
    if axis is None:
        steps = [math.prod(shape[each + 1 :]) for each in range(len(shape))]
    else:
        steps = [int(each == axis % len(shape)) for each in range(len(shape))]
    return Iota(tuple(shape), INT64, tuple(steps))()
