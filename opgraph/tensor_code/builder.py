"""What blobs belong to, and what stands for a blob."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from opgraph.dims import FreeDim
from opgraph.dtypes import FLOAT32, FLOAT64, DType, as_dtype
from opgraph.errors import DefinitionError
from opgraph.schema import TensorSpec, arrays

BlobNames: TypeAlias = str | Iterable[str]

_ambient: ContextVar[Builder | None] = ContextVar("builder", default=None)


class Builder:
    """Takes operators: a net, a backward pass that is being made, or the trace of a function."""

    default_float = FLOAT64
    """The dtype of a weak float, such as `i / 7`. See `promotion`."""
    usual_float = FLOAT32
    """What a weak float is cast to in an operator that has no other float."""
    is_trace = False
    """Whether it runs a function's body, where names mean nothing."""

    def add(self, type: str, inputs: Any = (), outputs: Any = None, **args: Any) -> Any:
        raise NotImplementedError

    def spec(self, blob: str) -> TensorSpec | None:
        raise NotImplementedError

    def version(self, blob: str) -> int:
        """A number that changes whenever the blob is overwritten."""
        return 0

    def undoing_on_error(self) -> AbstractContextManager[None]:
        """If an expression fails inside, the casts and constants that were added for it go too."""
        return nullcontext()

    def constant(self, value: Any, dtype: DTypeLike | None = None) -> Any:
        """A blob that holds this number or array. Without a dtype, Python's floats give float32."""
        array = arrays.clean("a constant", value, None if dtype is None else as_dtype(dtype))
        return self.add("GivenTensorFill", values=array.ravel(), shape=array.shape, dtype=array.dtype)


class Symbol:
    """Stands for a tensor in a builder."""

    net: Builder
    is_weak = False
    """Whether its dtype is only a default, which gives way to that of a float that it meets. See `promotion`."""

    def as_blob(self) -> Any:
        raise NotImplementedError

    def known_dtype(self) -> DType | None:
        raise NotImplementedError


def symbols_among(operands: Iterable[Any]) -> Iterator[Symbol]:
    for each in operands:
        if isinstance(each, Symbol):
            yield each
        elif isinstance(each, list | tuple) and not set(map(type, each)) <= {bool, int, float}:  # may be long
            yield from symbols_among(each)


def builder_among(operands: Iterable[Any]) -> Builder | None:
    """The builder of the blobs among these, or if there are none, the one that `building` has set."""
    symbols = list(symbols_among(operands))
    for other in symbols:
        if other.net is not symbols[0].net:
            raise DefinitionError(
                f"{str(symbols[0])!r} and {str(other)!r} belong to different nets. To mean a name, write `str(blob)`. "
                "A function takes each blob that it reads as an input"
            )
    return symbols[0].net if symbols else _ambient.get()


@contextmanager
def building(net: Builder) -> Iterator[None]:
    """Inside, tensor code that reads no blob, such as `arange(3)`, adds to this builder."""
    token = _ambient.set(net)
    try:
        yield
    finally:
        _ambient.reset(token)


def is_name(operand: object) -> bool:
    """Whether it is a plain string, and not a blob or a free size."""
    return isinstance(operand, str) and not isinstance(operand, Symbol | FreeDim)


def as_list(blobs: Any) -> list[Any]:
    """From one blob, number or array, or from several."""
    is_one = isinstance(blobs, str | Symbol | np.ndarray) or not isinstance(blobs, Iterable)
    return [blobs] if is_one else list(blobs)


def as_names(blobs: BlobNames) -> tuple[str, ...]:
    return tuple(map(as_name, as_list(blobs)))


def as_name(blob: object) -> str:
    name = str(blob.as_blob()) if isinstance(blob, Symbol) else blob
    if not isinstance(name, str) or not name:
        came = "an empty name" if isinstance(name, str) else f"a {type(name).__name__}"
        raise DefinitionError(f"a blob's name is wanted, but {came} came")
    return str(name)
