"""A blob: a name that is also a tensor, with NumPy's operators and methods.

Two other things act as tensors, and become blobs only when they are used as such: `a == b`, and a free size.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias, cast

import numpy as np
from numpy.typing import DTypeLike

from opgraph import sizes
from opgraph.dims import FreeDim, product
from opgraph.dtypes import BOOL, DType, as_dtype
from opgraph.errors import DefinitionError, ShapeError, UnknownAttributeError
from opgraph.schema import TensorSpec, hints
from opgraph.tensor_code import expressions as ex
from opgraph.tensor_code.builder import Builder, Symbol, is_name
from opgraph.tensor_code.free_sizes import Axis, FreeSize, is_size
from opgraph.tensor_code.subscripts import subscripted

Axes: TypeAlias = int | Sequence[int] | None
Method: TypeAlias = Callable[[Any, Any], Any]


def _arithmetic(function: Method, on_strings: Method | None = None) -> tuple[Method, Method]:
    """An operator and its reflection, such as `__add__` and `__radd__`.

    If the other operand is a plain string, `on_strings` applies to the blob's name instead.
    """

    def apply(a: Any, b: Any) -> Any:
        if on_strings and (is_name(a) or is_name(b)):
            return on_strings(str(a), str(b))
        if isinstance(a, bool) or isinstance(b, bool):
            raise DefinitionError(
                "arithmetic on a blob got a Python flag, which is what `==` gives between a blob and a plain string. "
                "Compare with a blob or a number, or write `float(flag)`"
            )
        return function(a, b)

    return apply, lambda self, other: apply(other, self)


def _on_numbers(type: str, **args: Any) -> Method:
    """Adds this operator, for which a mask counts as 0s and 1s."""
    return functools.partial(ex.promoting, type, least=int, **args)


def _comparison(type: str) -> Method:
    return lambda self, other: ex.compare(type, self, other)


def _bitwise(type: str) -> Method:
    return lambda self, other: ex.bitwise(type, self, other)


def _equality(type: str, on_strings: Method) -> Method:
    """`==` or `!=`, which dicts and `in` also call, and then need the answer for the names."""

    def method(self: TensorLike, other: Any) -> Any:
        if isinstance(self, Blob) and is_name(other):
            return on_strings(self, other)
        if isinstance(self, Blob) and isinstance(other, Blob) and not self.net.is_trace:
            return Equality(type, self, other, on_strings(self, other))
        if is_size(other) or isinstance(other, TensorLike | float | np.generic | np.ndarray) or _is_array(other):
            return ex.compare(type, self, other)
        return NotImplemented

    return method


def _is_array(value: object) -> bool:
    return isinstance(value, list | tuple) and bool(value) and all(isinstance(x, Real) or _is_array(x) for x in value)


def _refusal(what: str, advice: str) -> Callable[..., Any]:
    def method(self: TensorLike, *_: Any) -> NoReturn:
        raise DefinitionError(f"{str(self)!r} is a blob, so it {what}: {advice}. Its name is `str(blob)`")

    return method


class TensorLike(Symbol):
    """The operators and methods of NumPy's arrays, for anything that stands for a blob."""

    __array_ufunc__ = None  # so that `np.float32(2) * blob` reaches `__rmul__`

    if not TYPE_CHECKING:  # or an editor would accept any name

        def __getattr__(self, name: str) -> Any:
            if name.startswith("_") or hasattr(type(self), name):  # a property, such as `shape`, has its own message
                return object.__getattribute__(self, name)
            advice = hints.for_tensor_code(name, vars(TensorLike))
            raise UnknownAttributeError(
                f"a blob has no {name!r}: it has NumPy's methods, and the functions are in og.math.{advice}"
            )

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
        """NumPy would work on the name. Only `np.atleast_1d` may, to list an operator's output or outputs."""
        if function is np.atleast_1d:
            return function(*map(str, args))
        raise DefinitionError(f"NumPy's {function.__name__} takes no blob: use the functions of og.math")

    __add__, __radd__ = _arithmetic(_on_numbers("Add"), str.__add__)
    __sub__, __rsub__ = _arithmetic(_on_numbers("Sub"))
    __mul__, __rmul__ = _arithmetic(functools.partial(ex.logical_or_numerical, "And", "Mul"))
    __truediv__, __rtruediv__ = _arithmetic(ex.divide)
    __floordiv__, __rfloordiv__ = _arithmetic(_on_numbers("FloorDiv"))
    __mod__, __rmod__ = _arithmetic(_on_numbers("Remainder", sign_follow_divisor=True), str.__mod__)
    __matmul__, __rmatmul__ = _arithmetic(ex.matmul)
    __pow__, __rpow__ = _arithmetic(ex.power)

    __eq__, __ne__ = _equality("EQ", str.__eq__), _equality("NE", str.__ne__)
    __lt__, __le__ = _comparison("LT"), _comparison("LE")
    __gt__, __ge__ = _comparison("GT"), _comparison("GE")
    __and__ = __rand__ = _bitwise("And")
    __or__ = __ror__ = _bitwise("Or")
    __xor__ = __rxor__ = _bitwise("Xor")

    # A string has these too, and would answer from the letters of the name.
    __iter__ = __reversed__ = _refusal("cannot be iterated or unpacked", "index it, or use `og.math.split`")
    __len__ = _refusal("has no `len`", "use its `shape`")
    __setitem__ = _refusal("cannot be assigned to", "make another, by `og.math.where` or `og.math.concatenate`")
    __int__ = __float__ = _refusal("has no value until the net runs", "use the functions of og.math, or run a step")

    def __getitem__(self, key: Any) -> Blob:
        return cast(Blob, subscripted(self.as_blob(), key))

    def __neg__(self) -> Any:
        return ex.promoting("Negative", self, least=int)

    def __pos__(self) -> Blob:
        return self._apply("Copy")

    def __abs__(self) -> Blob:
        return self._apply("Copy" if self.known_dtype() == BOOL else "Abs")

    def __invert__(self) -> Blob:
        return cast(Blob, ex.predicate("Not", self)) if self.known_dtype() == BOOL else self._apply("Invert")

    @property
    def shape(self) -> tuple[Any, ...]:
        """The shape of its present value. A string in it is a free size, which tensor code can use as a number."""
        name = str(self.as_blob())
        return tuple(
            Length.of(size, self.net, "{}", [Axis(name, position, size)]) if isinstance(size, FreeDim) else size
            for position, size in enumerate(self._spec().shape)
        )

    @property
    def ndim(self) -> int:
        return self._spec().ndim

    @property
    def size(self) -> Any:
        return product(self.shape)

    @property
    def dtype(self) -> DType:
        return self._spec().dtype

    @property
    def T(self) -> Blob:
        return self.transpose()

    @property
    def mT(self) -> Blob:
        return self.swapaxes(-1, -2)

    def astype(self, dtype: DTypeLike) -> Blob:
        y = self._apply("Cast", to=as_dtype(dtype))
        y.is_weak = False
        return y

    def reshape(self, *shape: Any) -> Blob:
        return self._apply("Reshape", shape=ex.as_sizes(shape), allowzero=True)

    def ravel(self) -> Blob:
        return self._apply("FlattenToVec")

    flatten = ravel

    def squeeze(self, axis: Axes = None) -> Blob:
        if axis is None and any(isinstance(size, FreeDim) for size in self.shape):
            raise ShapeError(f"say which axes of {str(self)!r} to squeeze, as a free size may be 1 too")
        return self._apply("Squeeze", dims=axis)

    def transpose(self, *axes: Any) -> Blob:
        order = ex.as_sizes(axes)
        return self._apply("Transpose", axes=() if order is None else tuple(order))

    def swapaxes(self, axis1: int, axis2: int) -> Blob:
        axes, (a, b) = list(range(self.ndim)), ex.axes_of(self, (axis1, axis2))
        axes[a], axes[b] = b, a
        return self.transpose(axes)

    def sum(self, axis: Axes = None, keepdims: bool = False) -> Blob:
        return cast(Blob, ex.reduce("ReduceSum", ex.widened(self.as_blob()), axis, keepdims))

    def prod(self, axis: Axes = None, keepdims: bool = False) -> Blob:
        axes = np.array(ex.axes_of(self, axis), np.int64)
        return cast(Blob, ex.apply("ReduceAlong", ex.widened(self.as_blob()), axes, kind="prod", keepdims=keepdims))

    def mean(self, axis: Axes = None, keepdims: bool = False) -> Blob:
        return cast(Blob, ex.reduce("ReduceMean", ex.as_float(self.as_blob()), axis, keepdims))

    def var(self, axis: Axes = None, keepdims: bool = False, *, ddof: int = 0) -> Blob:
        squares = (self - self.mean(axis, keepdims=True)) ** 2
        if not ddof:
            return cast(Blob, squares.mean(axis, keepdims))
        count = product(self.shape[each] for each in ex.axes_of(self, axis))
        degrees: Any = count - ddof  # of freedom, which as in NumPy are never below 0
        degrees = ex.promoting("Max", degrees, 0) if isinstance(degrees, Length) else sizes.maximum(degrees, 0)
        return cast(Blob, squares.sum(axis, keepdims) / degrees)

    def std(self, axis: Axes = None, keepdims: bool = False, *, ddof: int = 0) -> Blob:
        """Where it is 0, so is the gradient."""
        variance = self.var(axis, keepdims, ddof=ddof)
        is_zero = variance == 0
        root = ex.promoting("Sqrt", variance + is_zero)  # never of 0, where its slope is infinite
        return cast(Blob, ex.promoting("Where", 0, root, first=[is_zero]))

    def max(self, axis: Axes = None, keepdims: bool = False) -> Blob:
        if self.known_dtype() == BOOL:
            return self.any(axis, keepdims)
        return cast(Blob, ex.reduce("ReduceMax", self.as_blob(), axis, keepdims))

    def min(self, axis: Axes = None, keepdims: bool = False) -> Blob:
        if self.known_dtype() == BOOL:
            return self.all(axis, keepdims)
        return cast(Blob, ex.reduce("ReduceMin", self.as_blob(), axis, keepdims))

    def any(self, axis: Axes = None, keepdims: bool = False) -> Blob:
        return cast(Blob, self.astype(bool).astype(np.int64).sum(axis, keepdims) > 0)

    def all(self, axis: Axes = None, keepdims: bool = False) -> Blob:
        return ~(~self.astype(bool)).any(axis, keepdims)

    def argmax(self, axis: int | None = None, keepdims: bool = False) -> Blob:
        return self._position("ArgMax", axis, keepdims)

    def argmin(self, axis: int | None = None, keepdims: bool = False) -> Blob:
        return self._position("ArgMin", axis, keepdims)

    def cumsum(self, axis: int | None = None) -> Blob:
        return self._running("sum", axis)

    def cumprod(self, axis: int | None = None) -> Blob:
        return self._running("prod", axis)

    def clip(self, min: Any = None, max: Any = None) -> Blob:
        """On a bound, the gradient goes to the bound."""
        raised = +self if min is None else ex.promoting("Max", min, self)
        return cast(Blob, raised if max is None else ex.promoting("Min", max, raised))

    def _position(self, type: str, axis: int | None, keepdims: bool) -> Blob:
        if axis is None:
            return self.ravel()._position(type, 0, False).reshape((1,) * self.ndim if keepdims else ())
        position: Blob = ex.promoting(type, self, least=int, axis=axis, keepdims=keepdims)
        position.is_weak = False
        return position

    def _running(self, kind: str, axis: int | None) -> Blob:
        x = ex.widened(self.ravel() if axis is None else self.as_blob())
        return cast(Blob, ex.apply("Cumulative", x, axis or 0, kind=kind))

    def _apply(self, type: str, *others: Any, **args: Any) -> Blob:
        return cast(Blob, ex.apply(type, self.as_blob(), *others, **args))

    def _spec(self) -> TensorSpec:
        spec = self.net.spec(str(self.as_blob()))
        if spec is None:
            raise UnknownAttributeError(f"the shape of {str(self)!r} does not follow from what `net.input` declares")
        return spec


class Blob(TensorLike, str):
    """A blob's name, which is also a tensor.

    Beside a plain string it is a string: `+` concatenates, `==` compares names, and `"_w" in blob` searches the name.
    """

    is_mask = False
    """Whether tensor code made it as a bool tensor, which is known even if the net's inputs are not declared."""
    __hash__ = str.__hash__

    def __new__(cls, name: str, net: Builder) -> Blob:
        self = super().__new__(cls, name)
        self.net = net
        return self

    def as_blob(self) -> Blob:
        return self

    def known_dtype(self) -> DType | None:
        if spec := self.net.spec(str(self)):
            return spec.dtype
        return BOOL if self.is_mask else None

    def __bool__(self) -> bool:
        if self.net.is_trace or self.known_dtype() == BOOL:
            raise DefinitionError(
                f"{str(self)!r} is a tensor, so it has no truth until the net runs. For `if` use og.math.where or "
                "`net.cond`, for `while` use `net.while_loop`, for `and`, `or` and `not` use `& | ~`, and for `max` "
                "use og.math.maximum. To sort blobs, give `key=str`"
            )
        return True  # so that `state or default` works

    def __contains__(self, part: object) -> bool:
        if not is_name(part):
            raise DefinitionError(f"`in` cannot search the values of the blob {str(self)!r}: compare them by `==`")
        return str(part) in str(self)

    def __reduce__(self) -> tuple[Any, ...]:
        """Copied or pickled beside its net, it belongs to the net's copy."""
        return type(self), (str(self), None), vars(self)


class Equality(TensorLike):
    """`a == b` or `a != b` of two blobs. It adds its operator only when it is used as a tensor.

    In an `if`, it tells whether the names are equal, which is what a dict or `in` asks for.
    """

    def __init__(self, type: str, a: Blob, b: Blob, truth: bool) -> None:
        self.net, self._type, self._a, self._b, self._truth = a.net, type, a, b, truth
        self._versions = self._present_versions()
        self._result: Blob | None = None

    def as_blob(self) -> Blob:
        if self._result is None or not self.net.version(self._result):  # an error may have undone it
            if self._versions != self._present_versions():
                raise DefinitionError(
                    f"a blob of {self} was overwritten before the comparison was used. "
                    f"To compare at once, write `net.{self._type}([a, b])`"
                )
            self._result = ex.compare(self._type, self._a, self._b)
        return self._result

    def known_dtype(self) -> DType:
        return BOOL

    def _present_versions(self) -> list[int]:
        return [blob.net.version(str(blob)) for blob in (self._a, self._b)]

    def __bool__(self) -> bool:
        return self._truth

    def __repr__(self) -> str:
        return f"{self._type}({self._a}, {self._b})"


def _on_sizes(symbol: str, on_tensors: Method, *, reflected: bool = False) -> Method:
    """Arithmetic that gives a size if the other operand is one, and else a blob."""

    def method(self: Length, other: Any) -> Any:
        if not is_size(other):
            return on_tensors(self, other)
        return self.combined(symbol, other, self) if reflected else self.combined(symbol, self, other)

    return method


def _ordering(on_sizes: Method, on_tensors: Method) -> Method:
    """A comparison with a tensor gives a mask. One with an integer is an error, as it asks for the answer now."""
    return lambda self, other: on_sizes(self, other) if is_size(other) or is_name(other) else on_tensors(self, other)


class Length(FreeSize, TensorLike):  # type: ignore[misc]
    """A free size in a blob's shape. With integers it gives sizes, and with floats or blobs it gives blobs."""

    __add__, __radd__ = _on_sizes("+", TensorLike.__add__), _on_sizes("+", TensorLike.__radd__, reflected=True)
    __sub__, __rsub__ = _on_sizes("-", TensorLike.__sub__), _on_sizes("-", TensorLike.__rsub__, reflected=True)
    __mul__, __rmul__ = _on_sizes("*", TensorLike.__mul__), _on_sizes("*", TensorLike.__rmul__, reflected=True)
    __floordiv__ = _on_sizes("//", TensorLike.__floordiv__)
    __rfloordiv__ = _on_sizes("//", TensorLike.__rfloordiv__, reflected=True)
    __lt__, __le__ = _ordering(FreeDim.__lt__, TensorLike.__lt__), _ordering(FreeDim.__le__, TensorLike.__le__)
    __gt__, __ge__ = _ordering(FreeDim.__gt__, TensorLike.__gt__), _ordering(FreeDim.__ge__, TensorLike.__ge__)
    __int__ = __float__ = FreeDim.__index__
    __hash__ = str.__hash__

    def __eq__(self, other: object) -> Any:
        """Sizes compare as their text, so that shapes can be compared."""
        if isinstance(other, TensorLike | np.ndarray) and not is_size(other):
            return ex.compare("EQ", self, other)
        is_same = str.__eq__(self, other) is True
        if is_size(other) and not is_same and self.net.is_trace:
            self.__index__()  # raises: the two may yet be equal, so a function's body must not branch on this
        return is_same

    def __ne__(self, other: object) -> Any:
        equal = self == other
        return not equal if isinstance(equal, bool) else ~equal

    def __mod__(self, other: Any) -> Any:
        return self - self // other * other

    def __rmod__(self, other: Any) -> Any:
        return NotImplemented if is_name(other) else other - other // self * self

    def __pow__(self, other: Any) -> Any:
        return product([self] * other) if isinstance(other, int) and other >= 0 else ex.power(self, other * 1.0)
