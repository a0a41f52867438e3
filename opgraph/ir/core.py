"""The two things that a graph is made of: primitives, and the tensors that they give."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
import operator
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, NoReturn, Self, TypeAlias, dataclass_transform

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from opgraph.dtypes import DType
from opgraph.errors import DefinitionError
from opgraph.ir.origin import CURRENT, Origin
from opgraph.ir.regions import Span, whole
from opgraph.sizes import are_same, broadcast_shapes, concrete, is_concrete, settled

Shape: TypeAlias = tuple[int, ...]
Axes: TypeAlias = int | Iterable[int] | None

PRIMITIVES: dict[str, Any] = {}
"""The `kind` of every primitive, by name. `Tensor` looks them up here, since importing them would make a cycle."""

_serials = itertools.count()


def register(name: str, kind: object) -> None:
    assert name not in PRIMITIVES, f"two primitives are called {name}"
    PRIMITIVES[name] = kind


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
class Primitive:
    """One operation. A subclass is a frozen dataclass of its attributes, and overrides the rules that it needs.

    Each rule takes the inputs one by one. `Transpose((1, 0))(x)` applies a primitive.
    """

    name: ClassVar[str]
    is_pure: ClassVar[bool] = True
    """Whether the inputs decide the result, so that it may be folded or merged."""
    may_refuse: ClassVar[bool] = False
    """Whether bad data can make it raise an error, and so it must run before any state is written."""

    def __init_subclass__(cls, abstract: bool = False, eq: bool = True) -> None:
        dataclasses.dataclass(frozen=True, eq=eq, repr=False)(cls)
        if not abstract:
            cls.name = re.sub(r"\B([A-Z])", r"_\1", cls.__name__).lower()
            register(cls.name, cls)

    @property
    def kind(self) -> object:
        """Its key in a back end's table."""
        return type(self)

    def __call__(self, *inputs: Any, **_: Any) -> Tensor:
        shape, dtype = tuple(map(settled, self.result_shape(*inputs))), self.result_dtype(*inputs)
        is_constant = self.is_pure and all(x.is_constant for x in inputs)
        return Tensor(self, inputs, shape, dtype, is_constant, CURRENT.get(), next(_serials))

    def result_shape(self, *inputs: Any, **_: Any) -> Iterable[int]:
        return tuple(inputs[0].shape)

    def result_dtype(self, *inputs: Any, **_: Any) -> DType:
        dtype: DType = inputs[0].dtype
        return dtype

    def evaluate(self, *arrays: Any, **_: Any) -> Any:
        """Its meaning, in NumPy. The result is then converted to its dtype."""
        raise NotImplementedError(f"{self.name} has no meaning in NumPy")

    def vjp(self, dy: Tensor, y: Tensor, /, *inputs: Any, **_: Any) -> Sequence[Any]:
        """Each input's gradient, or None. Later ones may be left out. Being primitives, they have derivatives too."""
        raise NotImplementedError(f"{self.name} has no derivative")

    def flops(self, y: Any, /, *inputs: Any, **_: Any) -> int:
        """Two for a multiply-add, and one for any other arithmetic. The operands are tensors or views."""
        return 0

    def decompose(self, *inputs: Any, **_: Any) -> Tensor | None:
        """The same in other primitives, for a back end that has no kernel for this one."""
        return None

    def concrete(self) -> Self:
        """With a number for each size among its attributes."""
        if is_concrete(*vars(self).values()):
            return self
        return type(self)(**{name: concrete(value) for name, value in vars(self).items()})

    def attributes(self) -> dict[str, Any]:
        fields = dataclasses.fields(self)  # type: ignore[arg-type]
        return {field.name: getattr(self, field.name) for field in fields if field.repr}

    def __repr__(self) -> str:
        listed = " ".join(f"{name}={value}" for name, value in self.attributes().items())
        return f"{self.name}[{listed}]" if listed else self.name


class Shaped(Primitive, abstract=True):
    """A primitive that is told its result's shape."""

    shape: Shape = dataclasses.field(repr=False)

    def result_shape(self, *inputs: Tensor) -> Shape:
        return self.shape


def _function(name: str, *operands: Operand) -> Tensor:
    function: Primitive = PRIMITIVES[name]
    return function(*operands)


def _binary(name: str, *, swap: bool = False) -> Callable[[Tensor, Operand], Tensor]:
    return lambda self, other: _function(name, other, self) if swap else _function(name, self, other)


@dataclasses.dataclass(frozen=True, slots=True, eq=False, repr=False)
class Tensor:
    """A value that has not been computed: a node of a graph, built by NumPy-like code."""

    primitive: Primitive
    inputs: tuple[Tensor, ...]
    shape: Shape
    dtype: DType
    is_constant: bool
    origin: Origin
    serial: int
    """Orders tensors by age. It stays the same when a pass only gives the node other inputs."""

    __array_ufunc__ = None  # so that `np.float32(2) * x` reaches `__rmul__`

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def with_inputs(self, inputs: tuple[Tensor, ...]) -> Tensor:
        is_constant = self.primitive.is_pure and all(x.is_constant for x in inputs)
        return Tensor(self.primitive, inputs, self.shape, self.dtype, is_constant, self.origin, self.serial)

    __add__, __radd__ = _binary("add"), _binary("add", swap=True)
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", swap=True)
    __mul__, __rmul__ = _binary("multiply"), _binary("multiply", swap=True)
    __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", swap=True)
    __lt__, __gt__ = _binary("less"), _binary("less", swap=True)
    __le__, __ge__ = _binary("less_equal"), _binary("less_equal", swap=True)
    __eq__, __ne__ = _binary("equal"), _binary("not_equal")  # type: ignore[assignment]
    __and__ = __rand__ = _binary("bitwise_and")
    __or__ = __ror__ = _binary("bitwise_or")
    __xor__ = __rxor__ = _binary("bitwise_xor")
    __rshift__ = _binary("right_shift")
    __rpow__ = _binary("pow", swap=True)
    __hash__ = object.__hash__

    def __pow__(self, exponent: Operand) -> Tensor:
        if isinstance(exponent, int) and 1 <= exponent <= 8:
            return math.prod([self] * (exponent - 1), start=self)
        return _function("pow", self, exponent)

    def __neg__(self) -> Tensor:
        return _function("negative", self)

    def __pos__(self) -> Tensor:
        return self

    def __abs__(self) -> Tensor:
        return _function("abs", self)

    def __invert__(self) -> Tensor:
        return _function("invert", self)

    def __bool__(self) -> NoReturn:
        raise DefinitionError(
            "Python's `if`, `and`, `or`, `max` and `min` cannot look at a traced value, which stands for every "
            "element at once. Use og.math.where(condition, a, b), `&`, `|`, og.math.maximum or og.math.minimum"
        )

    def __float__(self) -> NoReturn:
        raise DefinitionError("a traced value is not a number yet: use the functions of og.math, not math or numpy")

    def astype(self, dtype: DTypeLike) -> Tensor:
        return self if self.dtype == dtype else self._apply("cast", np.dtype(dtype))

    def reshape(self, *shape: int) -> Tensor:
        if -1 in shape:
            rest = -math.prod(shape)
            shape = tuple(self.size // max(rest, 1) if size == -1 else size for size in shape)
        assert math.prod(shape) == self.size, f"cannot reshape {self.shape} to {shape}"
        return self if are_same(shape, self.shape) else self._apply("reshape", shape)

    def row_major(self) -> Tensor:
        """The same tensor. Flattening it makes the compiler copy it into that order, if it lies in another."""
        return self.reshape(self.size).reshape(*self.shape)

    def as_matrix(self, axis: int) -> Tensor:
        """Reshaped to (the axes before `axis`, the rest)."""
        return self.reshape(math.prod(self.shape[:axis]), math.prod(self.shape[axis:]))

    def transpose(self, *axes: int) -> Tensor:
        return self if axes == tuple(range(self.ndim)) else self._apply("transpose", axes)

    def moveaxis(self, source: int, destination: int) -> Tensor:
        axes = list(range(self.ndim))
        axes.insert(destination % self.ndim, axes.pop(source))
        return self.transpose(*axes)

    def broadcast_to(self, shape: Sequence[int]) -> Tensor:
        assert broadcast_shapes(self.shape, shape) == tuple(shape), f"cannot broadcast {self.shape} to {shape}"
        return self if are_same(tuple(shape), self.shape) else self._apply("broadcast", tuple(shape))

    def __getitem__(self, index: slice | tuple[slice, ...]) -> Tensor:
        cuts = index if isinstance(index, tuple) else (index,)
        assert len(cuts) <= self.ndim, f"{self} has fewer than {len(cuts)} axes"
        cuts += (slice(None),) * (self.ndim - len(cuts))
        region = tuple(map(Span.of, self.shape, cuts))
        return self if are_same(region, whole(self.shape)) else self._apply("slice", region)

    def cut(self, axis: int, start: int | None, stop: int | None, step: int = 1) -> Tensor:
        """A slice along one axis."""
        return self[(slice(None),) * (axis % self.ndim) + (slice(start, stop, step),)]

    def sum(self, axes: Axes = None, keepdims: bool = False) -> Tensor:
        return self._reduce("sum", axes, keepdims)

    def max(self, axes: Axes = None, keepdims: bool = False) -> Tensor:
        return self._reduce("max", axes, keepdims)

    def min(self, axes: Axes = None, keepdims: bool = False) -> Tensor:
        return self._reduce("min", axes, keepdims)

    def mean(self, axes: Axes = None, keepdims: bool = False) -> Tensor:
        """The mean, which is 0 over no elements."""
        total = self.sum(axes, keepdims)
        return total / max(self.size // max(total.size, 1), 1)

    def sum_to(self, shape: Sequence[int]) -> Tensor:
        """Undoes broadcasting from `shape`, by summing."""
        extra = self.ndim - len(shape)
        stretched = [extra + axis for axis, size in enumerate(shape) if size != self.shape[extra + axis]]
        return self.sum([*range(extra), *stretched], keepdims=True).reshape(*shape)

    def _reduce(self, name: str, axes: Axes, keepdims: bool) -> Tensor:
        listed = range(self.ndim) if axes is None else [axes] if isinstance(axes, int) else axes
        reduced = tuple(sorted(normalize_axis_tuple(tuple(listed), self.ndim)))
        if not reduced:
            return self
        kept = self._apply(name, reduced)
        sizes = (size for axis, size in enumerate(self.shape) if axis not in reduced)
        return kept if keepdims else kept.reshape(*sizes)

    def _apply(self, name: str, *attributes: object) -> Tensor:
        primitive: Primitive = PRIMITIVES[name](*attributes)
        return primitive(self)

    def __repr__(self) -> str:
        return f"<traced {self.dtype}{list(self.shape)}>"


Operand: TypeAlias = Tensor | float | np.generic


def add_up(terms: Iterable[Tensor]) -> Tensor:
    """Their sum, from the first to the last. Python's `sum` would begin with a 0, which costs an addition."""
    return functools.reduce(operator.add, terms)
