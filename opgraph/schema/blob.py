"""A blob's name, with arithmetic that adds operators to its net."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterable
from typing import Any, Protocol, TypeAlias

import numpy as np

from opgraph.errors import DefinitionError, UnknownAttributeError
from opgraph.schema.dims import Shape
from opgraph.schema.tensor_spec import TensorSpec

BlobNames: TypeAlias = str | Iterable[str]


class Builder(Protocol):
    """What a blob belongs to: a net, or a backward pass that is being made."""

    @property
    def add(self) -> Callable[..., Any]: ...

    def spec(self, blob: str) -> TensorSpec | None: ...


def _arithmetic(type: str, *, swap: bool = False) -> Callable[[Blob, Any], Any]:
    def method(self: Blob, other: Any) -> Any:
        if isinstance(other, str) and not isinstance(other, Blob) and type == "Add":
            return str(other) + str(self) if swap else str(self) + str(other)
        if isinstance(other, numbers.Real) and type != "BatchMatMul":
            other = self.net.add("FillLike", [self], value=other, scalar=True)
        elif not isinstance(other, str):
            raise DefinitionError(
                f"{type} of {str(self)!r} takes a blob or a number; put an array in the workspace or feed it"
            )
        elif isinstance(other, Blob) and other.net is not self.net:
            raise DefinitionError(
                f"{str(self)!r} and {str(other)!r} belong to different nets; use `net.{type}([a, b])`"
            )
        return self.net.add(type, [other, self] if swap else [self, other])

    return method


class Blob(str):
    """A name that also has `+ - * / @`. With a plain string, `+` concatenates as usual."""

    net: Builder
    __array_ufunc__ = None  # so that `np.float32(2) * blob` reaches `__rmul__`

    def __new__(cls, name: str, net: Builder) -> Blob:
        self = super().__new__(cls, name)
        self.net = net
        return self

    __add__, __radd__ = _arithmetic("Add"), _arithmetic("Add", swap=True)
    __sub__, __rsub__ = _arithmetic("Sub"), _arithmetic("Sub", swap=True)
    __mul__, __rmul__ = _arithmetic("Mul"), _arithmetic("Mul", swap=True)
    __truediv__, __rtruediv__ = _arithmetic("Div"), _arithmetic("Div", swap=True)
    __matmul__, __rmatmul__ = _arithmetic("BatchMatMul"), _arithmetic("BatchMatMul", swap=True)
    __pow__, __rpow__ = _arithmetic("Pow"), _arithmetic("Pow", swap=True)

    def __neg__(self) -> Any:
        return self.net.add("Negative", [self])

    @property
    def shape(self) -> Shape:
        """That of its present value. A string in it is a free dimension."""
        spec = self.net.spec(str(self))
        if spec is None:
            raise UnknownAttributeError(f"the shape of {str(self)!r} does not follow from what `net.input` declares")
        return spec.shape

    def __getitem__(self, index: Any) -> str:
        if isinstance(index, tuple | Blob) or index is ...:
            raise DefinitionError(f"{str(self)!r} is a blob's name, so it takes no such index: use Slice or Gather")
        return super().__getitem__(index)

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)  # a copy is just the name


def as_names(blobs: BlobNames) -> tuple[str, ...]:
    listed = list(blobs) if isinstance(blobs, Iterable) and not isinstance(blobs, str | np.ndarray) else [blobs]
    for blob in listed:
        if not isinstance(blob, str) or not blob:
            came = "an empty name" if isinstance(blob, str) else f"a {type(blob).__name__}"
            raise DefinitionError(f"a blob's name is wanted, but {came} came. Arrays are fed, or put in the workspace")
    return tuple(map(str, listed))
