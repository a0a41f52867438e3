"""What is known of a tensor without running anything."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias, get_args

from numpy.typing import DTypeLike
from pydantic_core import core_schema

from opgraph.dims import Dim, FreeDim, Shape, known, product
from opgraph.dtypes import FLOAT32, HALVES, Array, DType, as_dtype, name_of
from opgraph.errors import ShapeError, suggest
from opgraph.sizes import Size

Layout: TypeAlias = Literal["nchw", "nhwc", "nChw8c", "nChw16c"]
PLAIN: Layout = "nchw"  # row-major, at any rank


def _as_dim(dim: object) -> Dim:
    if (type(dim) is int and 0 <= dim < 2**63) or (type(dim) is Size and dim >= 0):
        return dim
    if isinstance(dim, str):
        return dim.bare() if isinstance(dim, FreeDim) else FreeDim(dim)
    if isinstance(dim, numbers.Integral) and int(dim) >= 2**63:
        raise ShapeError(f"a size of {dim} is past the limit of 2**63 - 1")
    if isinstance(dim, numbers.Integral) and int(dim) >= 0:
        return int(dim)
    raise ShapeError(f"a dimension is a size or the name of a free one, such as 'batch', but {dim!r} came")


@dataclass(frozen=True, slots=True, init=False, repr=False)
class TensorSpec:
    """A tensor's shape, dtype and storage layout. A string in the shape is a free dimension."""

    shape: Shape
    dtype: DType
    layout: Layout
    blob: str | None = field(compare=False)
    peek: Callable[[], Array | None] | None = field(compare=False)
    """Gives the contents. Where they are arithmetic on free sizes, the array holds those as objects."""

    def __init__(
        self,
        shape: Iterable[int | str] | int | str,
        dtype: DTypeLike = "float32",
        layout: Layout = PLAIN,
        *,
        blob: str | None = None,
        peek: Callable[[], Array | None] | None = None,
    ) -> None:
        dims = shape if isinstance(shape, Iterable) and not isinstance(shape, str) else [shape]
        if layout != PLAIN and layout not in get_args(Layout):
            raise ShapeError(f"there is no layout {layout!r}.{suggest(layout, get_args(Layout))}")
        fields = tuple(map(_as_dim, dims)), as_dtype(dtype), layout, blob, peek
        for name, value in zip(self.__slots__, fields, strict=True):
            object.__setattr__(self, name, value)

    @classmethod
    def of(cls, array: Array) -> TensorSpec:
        """The spec of an array, with its `value`."""
        return cls(array.shape, array.dtype, peek=lambda: array)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return product(self.shape)

    @property
    def value(self) -> Array | None:
        """The contents, for a shape rule that depends on data. Only `net.infer` may find them unknown."""
        contents = self.peek() if self.peek else None
        if contents is None or contents.dtype != object:
            return contents
        return contents.astype(self.dtype) if known(*contents.flat) else None

    def of_blob(self, blob: str | None, peek: Callable[[], Array | None] | None) -> TensorSpec:
        """The same with another name and contents. Its shape is not checked again."""
        spec = object.__new__(TensorSpec)
        for name, value in zip(self.__slots__, (self.shape, self.dtype, self.layout, blob, peek), strict=True):
            object.__setattr__(spec, name, value)
        return spec

    def with_shape(self, shape: Iterable[int | str]) -> TensorSpec:
        """A plain tensor of this dtype."""
        return TensorSpec(shape, self.dtype)

    def bare(self) -> TensorSpec:
        """Only its shape and dtype: no name, contents or layout."""
        return self.with_shape(self.shape)

    def widened(self) -> TensorSpec:
        """As a lowering or a kernel gets it: float16 and bfloat16 become float32."""
        if self.dtype not in HALVES:
            return self

        def peek() -> Array | None:
            return None if (value := self.value) is None else value.astype(FLOAT32)

        return TensorSpec(self.shape, FLOAT32, self.layout, blob=self.blob, peek=peek if self.peek else None)

    def __reduce__(self) -> tuple[Any, ...]:
        """`peek` may be any closure, so a copy holds the value that it gives."""
        return _restored, (self.shape, self.dtype, self.layout, self.blob, self.value)

    def __str__(self) -> str:
        text = f"{name_of(self.dtype)}[{', '.join(map(str, self.shape))}]"
        text += "" if self.layout == PLAIN else f" {self.layout}"
        return text if self.blob is None else f"{self.blob!r} ({text})"

    def __repr__(self) -> str:
        return f"TensorSpec(shape={self.shape}, dtype={self.dtype.name!r}, layout={self.layout!r})"

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> core_schema.CoreSchema:
        return core_schema.no_info_plain_validator_function(
            lambda spec: spec if isinstance(spec, cls) else cls(**spec),
            serialization=core_schema.plain_serializer_function_ser_schema(
                lambda spec: {"shape": list(spec.shape), "dtype": spec.dtype.name, "layout": spec.layout}
            ),
        )


def _restored(shape: Shape, dtype: DTypeLike, layout: Layout, blob: str | None, value: Array | None) -> TensorSpec:
    return TensorSpec(shape, dtype, layout, blob=blob, peek=None if value is None else lambda: value)
