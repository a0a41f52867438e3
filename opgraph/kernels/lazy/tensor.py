"""The lazy tensor: a node in a graph of primitives, built by NumPy-like code."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from opgraph.errors import DataError, DefinitionError

Shape: TypeAlias = tuple[int, ...]
Axes: TypeAlias = int | Iterable[int] | None

BOOL, FLOAT32, INT64 = np.dtype(bool), np.dtype(np.float32), np.dtype(np.int64)

TRANSCENDENTAL = frozenset(
    {"exp", "expm1", "log", "log1p", "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh"}
    | {"erf", "erfc", "cbrt", "sigmoid", "softplus", "normal_cdf", "normal_pdf", "pow"}
)
PREDICATES = frozenset({"lt", "le", "eq", "ne", "signbit"})
ELEMENTWISE = frozenset(
    {"cast", "where", "add", "sub", "mul", "div", "rem", "neg", "abs", "maximum", "minimum"}
    | {"sqrt", "floor", "ceil", "round", "and", "or", "xor", "not", "shift_right"}
    | TRANSCENDENTAL
    | PREDICATES
)
REDUCTIONS = frozenset({"sum", "max", "min"})
VIEWS = frozenset({"reshape", "transpose", "slice", "broadcast", "windows"})
COLLECTIVES = frozenset({"allreduce", "from_root", "allgather"})
IMPURE = COLLECTIVES | {"input", "call"}
"""What may give another answer each time, and so is never folded or merged."""

_serials = itertools.count()


def _binary(op: str, *, swap: bool = False) -> Callable[[Tensor, Operand], Tensor]:
    return lambda self, other: apply(op, other, self) if swap else apply(op, self, other)


class Tensor:
    """A value that has not been computed: a primitive, its inputs and its attributes."""

    __slots__ = ("attrs", "dtype", "inputs", "is_constant", "op", "origin", "serial", "shape")
    __array_ufunc__ = None  # so that `np.float32(2) * x` reaches `__rmul__`

    def __init__(self, op: str, inputs: Iterable[Tensor], shape: Iterable[int], dtype: DTypeLike, *attrs: Any) -> None:
        self.op, self.inputs, self.attrs = op, tuple(inputs), attrs
        self.shape = tuple(shape)
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        self.serial = next(_serials)  # inputs come first, so this is a topological order
        self.origin: Any = None  # the planner's record of which operator this came from
        self.is_constant: bool = op not in IMPURE and all(x.is_constant for x in self.inputs)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def renumber(self) -> None:
        """Moves this node to the end of the order."""
        self.serial = next(_serials)

    __add__, __radd__ = _binary("add"), _binary("add", swap=True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", swap=True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", swap=True)
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", swap=True)
    __lt__, __gt__ = _binary("lt"), _binary("lt", swap=True)
    __le__, __ge__ = _binary("le"), _binary("le", swap=True)
    __eq__, __ne__ = _binary("eq"), _binary("ne")  # type: ignore[assignment]
    __and__ = __rand__ = _binary("and")
    __or__ = __ror__ = _binary("or")
    __xor__ = __rxor__ = _binary("xor")
    __rshift__ = _binary("shift_right")
    __rpow__ = _binary("pow", swap=True)
    __hash__ = object.__hash__

    def __pow__(self, exponent: Operand) -> Tensor:
        if isinstance(exponent, int) and 1 <= exponent <= 8:
            return math.prod([self] * (exponent - 1), start=self)
        return apply("pow", self, exponent)

    def __neg__(self) -> Tensor:
        return apply("neg", self)

    def __pos__(self) -> Tensor:
        return self

    def __abs__(self) -> Tensor:
        return apply("abs", self)

    def __invert__(self) -> Tensor:
        return apply("not", self)

    def __bool__(self) -> NoReturn:
        raise DefinitionError(
            "Python's `if`, `and`, `or`, `max` and `min` cannot look at a traced value, which stands for every "
            "element at once. Use og.math.where(condition, a, b), `&`, `|`, og.math.maximum or og.math.minimum"
        )

    def __float__(self) -> NoReturn:
        raise DefinitionError("a traced value is not a number yet: use the functions of og.math, not math or numpy")

    def astype(self, dtype: DTypeLike) -> Tensor:
        return self if self.dtype == dtype else Tensor("cast", [self], self.shape, dtype)

    def reshape(self, *shape: int) -> Tensor:
        if -1 in shape:
            rest = -math.prod(shape)
            shape = tuple(self.size // max(rest, 1) if size == -1 else size for size in shape)
        assert math.prod(shape) == self.size, f"cannot reshape {self.shape} to {shape}"
        return self if shape == self.shape else Tensor("reshape", [self], shape, self.dtype)

    def as_matrix(self, axis: int) -> Tensor:
        """Reshaped to (the axes before `axis`, the rest)."""
        return self.reshape(math.prod(self.shape[:axis]), math.prod(self.shape[axis:]))

    def transpose(self, *axes: int) -> Tensor:
        if axes == tuple(range(self.ndim)):
            return self
        return Tensor("transpose", [self], [self.shape[axis] for axis in axes], self.dtype, axes)

    def moveaxis(self, source: int, destination: int) -> Tensor:
        axes = list(range(self.ndim))
        axes.insert(destination % self.ndim, axes.pop(source))
        return self.transpose(*axes)

    def broadcast_to(self, shape: Sequence[int]) -> Tensor:
        assert np.broadcast_shapes(self.shape, shape) == tuple(shape), f"cannot broadcast {self.shape} to {shape}"
        return self if tuple(shape) == self.shape else Tensor("broadcast", [self], shape, self.dtype)

    def __getitem__(self, index: slice | tuple[slice, ...]) -> Tensor:
        cuts = index if isinstance(index, tuple) else (index,)
        cuts += (slice(None),) * (self.ndim - len(cuts))
        ranges = tuple(range(size)[cut] for size, cut in zip(self.shape, cuts, strict=True))
        if ranges == tuple(map(range, self.shape)):
            return self
        return Tensor("slice", [self], map(len, ranges), self.dtype, ranges)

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

    def _reduce(self, op: str, axes: Axes, keepdims: bool) -> Tensor:
        listed = range(self.ndim) if axes is None else [axes] if isinstance(axes, int) else axes
        reduced = tuple(sorted(normalize_axis_tuple(tuple(listed), self.ndim)))
        if not reduced:
            return self
        shape = [1 if axis in reduced else size for axis, size in enumerate(self.shape)]
        if self.size:
            kept = Tensor(op, [self], shape, self.dtype, reduced)
        else:
            kept = full(shape, identity_of(op, self.dtype), self.dtype)
        return kept if keepdims else kept.reshape(*(size for axis, size in enumerate(shape) if axis not in reduced))

    def __repr__(self) -> str:
        return f"<traced {self.dtype}{list(self.shape)}>"


Operand: TypeAlias = Tensor | float | np.generic


def inverse_of(axes: Sequence[int]) -> list[int]:
    """The transpose that undoes one by `axes`."""
    return [axes.index(axis) for axis in range(len(axes))]


def identity_of(reduction: str, dtype: np.dtype[Any]) -> float:
    """What a reduction gives over no elements."""
    if reduction == "sum":
        return 0
    low, high = (-math.inf, math.inf) if dtype.kind == "f" else _integer_range(dtype)
    return low if reduction == "max" else high


def _integer_range(dtype: np.dtype[Any]) -> tuple[int, int]:
    return (0, 1) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def constant(value: Any, dtype: DTypeLike | None = None) -> Tensor:
    """A number or an array that is known now. A number reaches its kernel as an argument, not as code."""
    try:
        with np.errstate(over="ignore"):
            array = np.asarray(value, dtype)
    except (OverflowError, ValueError):
        raise DataError(f"{value} does not fit {np.dtype(dtype)}") from None
    return Tensor("constant", [], array.shape, array.dtype, array)


def full(shape: Sequence[int], value: float, dtype: DTypeLike) -> Tensor:
    return constant(value, dtype).broadcast_to(shape)


def apply(op: str, *operands: Operand) -> Tensor:
    """An elementwise primitive, with NumPy's broadcasting. Numbers take the dtype of the tensors."""
    condition = [as_tensor(operands[0], BOOL)] if op == "where" else []
    values = operands[len(condition) :]
    dtype = _common_dtype(values, operands, needs_float=op in TRANSCENDENTAL or op == "sqrt")
    if dtype == BOOL and op in ("add", "sub", "neg", "div"):  # `(x > 0) - (x < 0)` counts, as in Python
        dtype = _float_behind(operands)
    inputs = condition + [as_tensor(value, dtype) for value in values]
    shapes = {x.shape for x in inputs}
    shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    return Tensor(op, inputs, shape, BOOL if op in PREDICATES else dtype)


def as_tensor(value: Operand, dtype: DTypeLike) -> Tensor:
    if isinstance(value, Tensor):
        return value.astype(dtype)
    if not isinstance(value, int | float | np.generic):
        raise DefinitionError(f"a formula works on traced values and numbers, but {value!r} came")
    return constant(value, dtype)


def _common_dtype(values: Sequence[Operand], context: Sequence[Operand], needs_float: bool) -> np.dtype[Any]:
    dtypes = {value.dtype for value in values if isinstance(value, Tensor)} or {BOOL}
    dtype = dtypes.pop() if len(dtypes) == 1 else np.result_type(*dtypes)
    if dtype.kind == "f":
        return dtype
    numbers = [value for value in values if not isinstance(value, Tensor | bool | np.bool_)]
    fractional = any(isinstance(number, float | np.floating) for number in numbers)
    return _float_behind(context) if needs_float or fractional or (numbers and dtype == BOOL) else dtype


def _float_behind(operands: Sequence[Operand]) -> np.dtype[Any]:
    """The precision of the floats that these conditions test: `where(x > 0, 0.1, 0.2)` has that of x."""
    pending = [operand for operand in operands if isinstance(operand, Tensor)]
    while pending:
        tensor = pending.pop()
        if tensor.dtype.kind == "f":
            return tensor.dtype
        pending += tensor.inputs[:1] if tensor.op in ELEMENTWISE else []
    return FLOAT32


def ancestors(roots: Iterable[Tensor], stop: Callable[[Tensor], bool] = lambda _: False) -> list[Tensor]:
    """The roots and all that they depend on, inputs first, without what `stop` accepts or hides."""
    seen: set[Tensor] = set()
    pending = list(roots)
    while pending:
        tensor = pending.pop()
        if tensor not in seen and not stop(tensor):
            seen.add(tensor)
            pending += tensor.inputs
    return sorted(seen, key=lambda tensor: tensor.serial)
