"""A blob's name, with arithmetic and comparisons that add operators to its net."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterable
from typing import Any, NoReturn, Protocol, TypeAlias

import numpy as np

from opgraph.dims import Shape
from opgraph.dtypes import DType
from opgraph.errors import DefinitionError, UnknownAttributeError
from opgraph.schema.tensor_spec import TensorSpec

BlobNames: TypeAlias = str | Iterable[str]
Method: TypeAlias = Callable[[Any, Any], Any]

_Number = numbers.Real | np.bool_


class Builder(Protocol):
    """What a blob belongs to: a net, or a backward pass that is being made."""

    @property
    def add(self) -> Callable[..., Any]: ...

    def spec(self, blob: str) -> TensorSpec | None: ...

    def version(self, blob: str) -> int:
        """A number that changes whenever the blob is overwritten."""


def _arithmetic(type: str, *, swap: bool = False) -> Method:
    def method(self: Tensorial, other: Any) -> Any:
        if isinstance(other, str) and not isinstance(other, Blob) and type == "Add":
            return str(other) + str(self) if swap else str(self) + str(other)
        if isinstance(other, bool):
            raise DefinitionError(
                f"{type} of {str(self)!r} got the Python flag {other}, which is what `==` gives between a blob and a "
                "plain string or a list. Compare with a blob or a number, or write `float(flag)`"
            )
        if type == "BatchMatMul" and isinstance(other, _Number):
            raise DefinitionError(f"`@` takes two blobs, but {other!r} came")
        a = self.as_blob()
        if _is_mask(a) and (isinstance(other, _Number) or _is_mask(other)):
            raise DefinitionError(f'{str(a)!r} is bool: combine masks by `& | ~`, or `net.Cast(mask, to="float32")`')
        b = _operand(type, a, other)
        if _is_mask(a):
            a = _ones_and_zeros(a, like=b)
        elif _is_mask(b):
            b = _ones_and_zeros(b, like=a)
        return a.net.add(type, [b, a] if swap else [a, b])

    return method


def _comparison(type: str) -> Method:
    def method(self: Tensorial, other: Any) -> Condition:
        a = self.as_blob()
        return Condition(a.net.add(type, [a, _operand(type, a, other)]), a.net)

    return method


def _equality(type: str, of_names: Method) -> Method:
    def method(self: Tensorial, other: Any) -> Any:
        if isinstance(self, Blob) and isinstance(other, str):
            names_agree = of_names(self, other)
            return Equality(type, self, other, names_agree) if isinstance(other, Blob) else names_agree
        if isinstance(other, Tensorial | _Number | np.ndarray):
            return _comparison(type)(self, other)
        return NotImplemented

    return method


def _logic(type: str) -> Method:
    def method(self: Tensorial, other: Any) -> Any:
        a = self.as_blob()
        if _integer_dtype(a) is None:
            return _comparison(type)(a, other)
        return a.net.add(f"Bitwise{type}", [a, _operand(type, a, other)])

    return method


def _refusal(what: str, advice: str) -> Callable[..., Any]:
    def method(self: Tensorial, *_: Any) -> NoReturn:
        raise DefinitionError(f"{str(self)!r} is a blob, so it {what}: {advice}. Its name is `str(blob)`")

    return method


class Tensorial:
    """Python's operators, for what stands for a tensor in a net."""

    __array_ufunc__ = None  # so that `np.float32(2) * blob` reaches `__rmul__`

    def as_blob(self) -> Blob:
        raise NotImplementedError

    __add__, __radd__ = _arithmetic("Add"), _arithmetic("Add", swap=True)
    __sub__, __rsub__ = _arithmetic("Sub"), _arithmetic("Sub", swap=True)
    __mul__, __rmul__ = _arithmetic("Mul"), _arithmetic("Mul", swap=True)
    __truediv__, __rtruediv__ = _arithmetic("Div"), _arithmetic("Div", swap=True)
    __matmul__, __rmatmul__ = _arithmetic("BatchMatMul"), _arithmetic("BatchMatMul", swap=True)
    __pow__, __rpow__ = _arithmetic("Pow"), _arithmetic("Pow", swap=True)

    __eq__, __ne__ = _equality("EQ", str.__eq__), _equality("NE", str.__ne__)
    __lt__, __le__, __gt__, __ge__ = _comparison("LT"), _comparison("LE"), _comparison("GT"), _comparison("GE")
    __and__ = __rand__ = _logic("And")
    __or__ = __ror__ = _logic("Or")
    __xor__ = __rxor__ = _logic("Xor")

    # A string has these too, and would answer from the letters of the name.
    __getitem__ = __setitem__ = _refusal("takes no index", "use Slice or Gather")
    __iter__ = __reversed__ = _refusal("cannot be iterated or unpacked", "use Split, Slice or Gather")
    __len__ = _refusal("has no `len`", "use its `shape`, and Slice or Gather for its rows")
    __int__ = __float__ = _refusal("has no value until the net runs", "read that from the workspace or the step")
    __mod__ = _refusal("has no `%`", "use Remainder")

    def __neg__(self) -> Any:
        x = self.as_blob()
        return x.net.add("Negative", [x])

    def __invert__(self) -> Any:
        x = self.as_blob()
        dtype = _integer_dtype(x)
        return Condition(x.net.add("Not", [x]), x.net) if dtype is None else x ^ int(~dtype.type(0))

    @property
    def shape(self) -> Shape:
        """That of its present value. A string in it is a free dimension."""
        return self._spec().shape

    @property
    def ndim(self) -> int:
        return self._spec().ndim

    @property
    def dtype(self) -> DType:
        return self._spec().dtype

    def _spec(self) -> TensorSpec:
        x = self.as_blob()
        spec = x.net.spec(str(x))
        if spec is None:
            raise UnknownAttributeError(f"the shape of {str(x)!r} does not follow from what `net.input` declares")
        return spec


class Blob(Tensorial, str):
    """A name that also has `+ - * / @ **`, comparisons and `& | ^ ~`.

    Beside a plain string it is a string: `+` concatenates, `==` compares names, and `"_w" in blob` searches the name.
    """

    net: Builder
    __hash__ = str.__hash__

    def __new__(cls, name: str, net: Builder) -> Blob:
        self = super().__new__(cls, name)
        self.net = net
        return self

    def as_blob(self) -> Blob:
        return self

    def __bool__(self) -> bool:
        return True  # so that `state or default` works

    def __contains__(self, part: object) -> bool:
        if not isinstance(part, str) or isinstance(part, Blob):
            raise DefinitionError(f"`in` cannot search the values of the blob {str(self)!r}: compare them by `==`")
        return part in str(self)

    def __reduce__(self) -> tuple[Any, ...]:
        """Copied or pickled beside its net, it belongs to the net's copy."""
        return type(self), (str(self), None), {"net": self.net}


class Condition(Blob):
    """The result of a comparison, which Python cannot branch on."""

    def __bool__(self) -> bool:
        raise DefinitionError(
            f"{str(self)!r} compares tensors, so it has no truth until the net runs. For `if` use Where, for `and`, "
            "`or` and `not` use `& | ~`, and for `max` use Max. To sort blobs by name, give `key=str`"
        )


class Equality(Tensorial):
    """`a == b` or `a != b` of two blobs. It adds its operator only when it is used as a tensor.

    Its truth is that of the names, which is what a dict or `in` asks for.
    """

    def __init__(self, type: str, a: Blob, b: Blob, truth: bool) -> None:
        self._type, self._a, self._b, self._truth = type, a, b, truth
        self._versions = self._present_versions()
        self._result: Blob | None = None

    def as_blob(self) -> Blob:
        if self._result is None:
            if self._versions != self._present_versions():
                raise DefinitionError(
                    f"a blob of {self} was overwritten before the comparison was used. "
                    f"To compare at once, write `net.{self._type}([a, b])`"
                )
            self._result = _comparison(self._type)(self._a, self._b)
        return self._result

    def _present_versions(self) -> list[int]:
        return [blob.net.version(str(blob)) for blob in (self._a, self._b)]

    def __bool__(self) -> bool:
        return self._truth

    def __repr__(self) -> str:
        return f"{self._type}({self._a}, {self._b})"


def _operand(type: str, a: Blob, other: Any) -> Blob:
    """`other` as a blob of the net of `a`. A number takes the dtype of `a`."""
    if isinstance(other, _Number):
        number: Blob = a.net.add("FillLike", [a], value=other, scalar=True)
        return number
    if isinstance(other, Tensorial):
        b = other.as_blob()
        if b.net is not a.net:
            raise DefinitionError(f"{str(a)!r} and {str(b)!r} belong to different nets; use `net.{type}([a, b])`")
        return b
    if not isinstance(other, str):
        raise DefinitionError(
            f"{type} of {str(a)!r} takes a blob or a number; put an array in the workspace or feed it"
        )
    return Blob(other, a.net)


def _is_mask(x: Any) -> bool:
    if isinstance(x, Condition | Equality):
        return True
    spec = x.net.spec(str(x)) if isinstance(x, Blob) else None
    return spec is not None and spec.dtype.kind == "b"


def _integer_dtype(x: Blob) -> DType | None:
    spec = x.net.spec(str(x))
    return spec.dtype if spec and spec.dtype.kind in "iu" else None


def _ones_and_zeros(mask: Blob, like: Blob) -> Any:
    """Unlike a Cast, this need not know the dtype of `like` yet."""
    return mask.net.add("Where", [mask, _operand("Where", like, 1), _operand("Where", like, 0)])


def as_names(blobs: BlobNames) -> tuple[str, ...]:
    is_one = isinstance(blobs, str | Tensorial | np.ndarray) or not isinstance(blobs, Iterable)
    return (_as_name(blobs),) if is_one else tuple(map(_as_name, blobs))


def _as_name(blob: object) -> str:
    name = str(blob.as_blob()) if isinstance(blob, Tensorial) else blob
    if not isinstance(name, str) or not name:
        came = "an empty name" if isinstance(name, str) else f"a {type(name).__name__}"
        raise DefinitionError(f"a blob's name is wanted, but {came} came. Arrays are fed, or put in the workspace")
    return str(name)
