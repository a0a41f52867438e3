"""Which function stands for each of PyTorch's operators.

A converter is tensor code on ATen's arguments. Its results are cast to the dtypes that PyTorch gives. If it has a
keyword-only parameter `y`, that describes its first result.
"""

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import torch

from opgraph.dtypes import DType, widened
from opgraph.errors import DefinitionError
from opgraph.pytorch.symbols import Symbols
from opgraph.pytorch.tensors import dtype_of
from opgraph.tensor_code import Blob

Converter: TypeAlias = Callable[..., Any]

CONVERTERS: dict[Any, Converter] = {}

_USUAL_OVERLOADS = ("default", "Tensor", "Scalar", "Tensor_Tensor", "Tensor_Scalar", "Scalar_Tensor")


class Result(NamedTuple):
    """What PyTorch has inferred of a node's first result."""

    node: Any
    symbols: Symbols

    @property
    def example(self) -> Any:
        example = self.node.meta["val"]
        return example[0] if isinstance(example, tuple | list) else example

    @property
    def dtype(self) -> DType:
        """To compute in. A half is rounded once the converter is done."""
        return widened(dtype_of(self.example))

    @property
    def shape(self) -> list[Any]:
        return list(map(self.symbols.value, self.example.shape))


def overloads(names: str) -> Iterator[Any]:
    """Of names such as "sum.dim_IntList add". One without an overload stands for the usual ones."""
    for name in names.split():
        base, _, chosen = name.partition(".")
        packet = getattr(torch.ops.aten, base)
        usual = [each for each in _USUAL_OVERLOADS if each in packet.overloads()]
        yield from (getattr(packet, each) for each in ([chosen] if chosen else usual))


def converts(names: str) -> Callable[[Converter], Converter]:
    def register(converter: Converter) -> Converter:
        CONVERTERS.update(dict.fromkeys(overloads(names), converter))
        return converter

    return register


@functools.cache
def wants_result(converter: Converter) -> bool:
    return inspect.isfunction(converter) and "y" in inspect.getfullargspec(converter).kwonlyargs


def adapting(adapt: Callable[[Any, Result], Any]) -> Callable[[str], Callable[[Converter], Converter]]:
    """`converts`, for converters whose positional arguments first go through `adapt`."""

    def register(names: str, converter: Converter) -> Converter:
        @converts(names)
        def adapted(*args: Any, y: Result, **keywords: Any) -> Any:
            result = {"y": y} if wants_result(converter) else {}
            return converter(*(adapt(each, y) for each in args), **keywords, **result)

        return converter

    return lambda names: functools.partial(register, names)


def cast(x: Any, dtype: DType) -> Any:
    """Python's numbers stay as they are, since they take the dtype of the blob that they meet."""
    if not isinstance(x, Blob):
        return int(x) if isinstance(x, bool) and dtype.kind != "b" else x
    return x if x.dtype == dtype and not x.is_weak else x.astype(dtype)


def require(condition: Any, what: str) -> None:
    if not condition:
        raise DefinitionError(f"{what} is not supported")


# PyTorch lets a scalar be reduced, sorted and indexed along axis 0.
along_axes = adapting(lambda x, _: x[None] if isinstance(x, Blob) and not x.ndim else x)
