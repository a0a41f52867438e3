"""Primitives that hold a function: a kernel over arrays, or a derivative."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from opgraph.dtypes import Array
from opgraph.ir.core import Primitive, Tensor
from opgraph.ir.primitives.sources import Typed


@dataclass(frozen=True)
class ArraySlot:
    """Among a call's arguments, the array at this position of the inputs followed by the outputs."""

    position: int


class Call(Primitive):
    """A kernel that fills several arrays. Its last inputs are what those start as, and `Output` picks each result."""

    is_pure, may_refuse = False, True
    function: Callable[..., Any] = field(repr=False)
    outputs: int
    arguments: tuple[Any, ...] = field(repr=False)
    keywords: tuple[tuple[str, Any], ...] = field(default=(), repr=False)
    counts: bool = field(default=False, repr=False)
    """Whether the function returns a count, which goes into the last output."""

    def results(self, inputs: Sequence[Tensor], initial: Sequence[Tensor]) -> list[Tensor]:
        call = self(*inputs, *initial)
        return [Output(y.shape, y.dtype, index)(call) for index, y in enumerate(initial)]

    def arguments_for(self, arrays: Sequence[Any]) -> list[Any]:
        return [arrays[each.position] if isinstance(each, ArraySlot) else each for each in self.arguments]


class Output(Typed):
    index: int


class CustomVjp(Primitive):
    """Its first input. The gradients of the others are `rule(dy)`."""

    rule: Callable[[Tensor], Sequence[Tensor | None]] = field(repr=False)

    def evaluate(self, y: Array, *inputs: Array) -> Array:
        return y

    def vjp(self, dy: Tensor, y: Tensor, *inputs: Tensor) -> list[Tensor | None]:
        return [None, *self.rule(dy)]

    def decompose(self, y: Tensor, *inputs: Tensor) -> Tensor:
        return y


def with_gradient(y: Tensor, inputs: Sequence[Tensor], rule: Callable[[Tensor], Sequence[Tensor | None]]) -> Tensor:
    """y, but the gradients of `inputs` are `rule(dy)`, for when that is faster or stabler than the derived ones."""
    return CustomVjp(rule)(y, *inputs)


def stop_gradient(x: Tensor) -> Tensor:
    return with_gradient(x, [], lambda dy: [])
