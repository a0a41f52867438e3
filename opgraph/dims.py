"""Dimensions that are not known until run time, and arithmetic on them."""

from __future__ import annotations

import hashlib
import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NoReturn, TypeAlias, TypeVar

from opgraph.errors import ShapeError

Dim: TypeAlias = "int | FreeDim"
Shape: TypeAlias = tuple[Dim, ...]
D = TypeVar("D", bound=Dim)
"""For code that gives numbers where it is given numbers."""

_LONGEST_NAME = 60
_MOST_FACTORS = 64  # squaring a size again and again would double them each time


def _ordering(compare: Callable[..., bool]) -> Callable[[FreeDim, int | str], bool]:
    return lambda self, other: compare(str(self), str(other)) if isinstance(other, str) else compare(int(self), other)


class FreeDim(str):
    """A dimension of the form `scale * names + offset`, which reads and compares as its text.

    That form survives flattening, reshaping and padding. Any other result is a new name, such as `(h//2)`.
    """

    names: tuple[str, ...]
    scale: int
    offset: int
    bound: Dim | None = None
    """For a size that a kernel counts, the most that it can be."""
    definition: tuple[Dim, str, Dim] | None = None
    """For a name such as `(h//2)`: its operands, and the operator between them."""

    def __new__(cls, *names: str, scale: int = 1, offset: int = 0) -> FreeDim:
        text = "*".join(([] if scale == 1 else [str(scale)]) + sorted(names))
        self = super().__new__(cls, f"{text}{offset:+}" if offset else text)
        self.names, self.scale, self.offset = tuple(sorted(names)), scale, offset
        return self

    def bare(self) -> FreeDim:
        """As a plain FreeDim, if it is of a subclass."""
        return self if type(self) is FreeDim else FreeDim(*self.names, scale=self.scale, offset=self.offset)

    def __add__(self, other: Dim) -> Dim:  # type: ignore[override]
        names, scale, offset = _terms(other)
        if names and names != self.names:
            return _opaque(self, "+", other)
        return _dim(self.names, self.scale + scale, self.offset + offset)

    def __mul__(self, other: Dim) -> Dim:  # type: ignore[override]
        if not isinstance(other, FreeDim):
            return _dim(self.names, self.scale * other, self.offset * other)
        if self.offset or other.offset or len(self.names + other.names) > _MOST_FACTORS:
            return _opaque(self, "*", other)
        return _dim(self.names + other.names, self.scale * other.scale, 0)

    def __floordiv__(self, other: Dim) -> Dim:
        if not isinstance(other, FreeDim):
            if self.scale % other == 0:
                return _dim(self.names, self.scale // other, self.offset // other)
        elif not (self.offset or other.offset or self.scale % other.scale):
            mine, theirs = Counter(self.names), Counter(other.names)
            if theirs <= mine:
                return _dim(tuple((mine - theirs).elements()), self.scale // other.scale, 0)
        return _opaque(self, "//", other)

    def __rfloordiv__(self, other: int) -> Dim:
        return _opaque(other, "//", self)

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: int) -> Dim:
        return -self + other

    def __index__(self) -> NoReturn:
        raise ShapeError(f"a fixed size is needed where the free dimension {str(self)!r} stands")

    __radd__, __rmul__ = __add__, __mul__  # type: ignore[assignment]
    __lt__, __le__, __gt__, __ge__ = map(_ordering, (operator.lt, operator.le, operator.gt, operator.ge))


def at_most(bound: Dim, name: str = "") -> FreeDim:
    """For a shape rule: a size that the kernel counts. It gets room for `bound`, and returns how much it filled.

    In `net.infer`, a name tells it from other counts of the same bound.
    """
    dim = FreeDim(f"({name}<={bound})")
    dim.bound = bound
    return dim


def _terms(dim: Dim) -> tuple[tuple[str, ...], int, int]:
    return (dim.names, dim.scale, dim.offset) if isinstance(dim, FreeDim) else ((), 0, dim)


def _dim(names: tuple[str, ...], scale: int, offset: int) -> Dim:
    return FreeDim(*names, scale=scale, offset=offset) if names and scale else scale + offset


def _operand(dim: Dim) -> str:
    is_compound = isinstance(dim, FreeDim) and dim != dim.names[0]
    return f"({dim})" if is_compound else str(dim)


def abridged(name: str) -> str:
    """A long name as a hash, since a deep net would double the text at each layer."""
    return name if len(name) <= _LONGEST_NAME else "dim_" + hashlib.sha256(name.encode()).hexdigest()[:8]


def _opaque(left: Dim, symbol: str, right: Dim) -> FreeDim:
    dim = FreeDim(abridged(f"({_operand(left)}{symbol}{_operand(right)})"))
    dim.definition = left, symbol, right
    return FreeDim(dim)  # as a name, so that the definition survives arithmetic


def known(*dims: float | str) -> bool:
    """Whether all of these are numbers."""
    return not any(isinstance(dim, str) for dim in dims)


def free_among(dims: Iterable[Dim]) -> list[FreeDim]:
    return [dim for dim in dims if isinstance(dim, FreeDim)]


def number(dim: Dim) -> int:
    """The dimension, which must not be a name. That is a ShapeError."""
    return int(dim) if isinstance(dim, FreeDim) else dim


def fixed(shape: Iterable[Dim]) -> tuple[int, ...]:
    return tuple(map(number, shape))


def differ(a: Dim, b: Dim) -> bool:
    """Whether two dimensions are certain to be unequal."""
    return known(a, b) and bool(a != b)


def shapes_differ(a: Shape, b: Shape) -> bool:
    """Whether two shapes are certain to be unequal."""
    return len(a) != len(b) or any(map(differ, a, b))


def product(dims: Iterable[Dim]) -> Dim:
    return math.prod(dims)
