"""A blob's free sizes, which tensor code can compute with."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from opgraph.dims import Dim, FreeDim
from opgraph.dtypes import INT64, DType
from opgraph.errors import DefinitionError
from opgraph.sizes import Size
from opgraph.tensor_code.builder import Builder, Symbol

ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
}


class Axis(NamedTuple):
    """Where a free size can be measured."""

    blob: str
    position: int
    size: FreeDim


class FreeSize(FreeDim, Symbol):
    """A free dimension that knows how its builder can measure it."""

    formula: str
    """Python's arithmetic, with `{}` for each of the axes."""
    axes: tuple[Axis, ...]
    is_weak = True

    @classmethod
    def of(cls, dim: Dim, net: Builder, formula: str, axes: Sequence[Axis]) -> Any:
        if not isinstance(dim, FreeDim):
            return dim
        self = cls(*dim.names, scale=dim.scale, offset=dim.offset)
        self.net, self.formula, self.axes = net, formula, tuple(axes)
        return self

    def combined(self, symbol: str, left: Any, right: Any) -> Any:
        """The size `left <symbol> right`. One of the two is `self`."""
        sides = [x.bare() if isinstance(x, FreeSize) else int(x) for x in (left, right)]
        if symbol == "//" and sides[1] == 0:
            raise DefinitionError(f"the size {left} cannot be divided by 0")
        formula = f"({_formula(left)} {symbol} {_formula(right)})"
        return self.of(ARITHMETIC[symbol](*sides), self.net, formula, _axes([left, right]))

    def as_blob(self) -> Any:
        return measured(self.net, [self], scalar=True)

    def known_dtype(self) -> DType:
        return INT64

    def __reduce__(self) -> tuple[Any, ...]:
        return FreeDim.bare, (self.bare(),)


def is_size(value: object) -> bool:
    return isinstance(value, FreeSize | Size | numbers.Integral)


def measured(net: Builder, sizes: Sequence[Any], scalar: bool = False) -> Any:
    """An int64 blob of these numbers and free sizes."""
    axes = _axes(sizes)
    if not axes:
        return net.constant(sizes[0] if scalar else list(sizes), INT64)
    for blob, position, size in axes:
        spec = net.spec(blob)
        if spec is None or spec.shape[position : position + 1] != (size,):
            raise DefinitionError(f"the size {str(size)!r} is that of {blob!r}, which has been overwritten since")
    blobs = list(dict.fromkeys(axis.blob for axis in axes))
    terms = [f"x{blobs.index(blob)}[{position}]" for blob, position, _ in axes]
    formulas = ", ".join(map(_formula, sizes)).format(*terms)
    return net.add("Sizes", blobs, sizes=formulas if scalar else f"{formulas},")


def _formula(size: Any) -> str:
    return size.formula if isinstance(size, FreeSize) else str(int(size))


def _axes(sizes: Sequence[Any]) -> list[Axis]:
    return [axis for size in sizes if isinstance(size, FreeSize) for axis in size.axes]
