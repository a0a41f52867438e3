"""Sizes that stay free while a step is planned, so that one plan serves them all.

A `Size` stands wherever the compiler has an int. Arithmetic on it gives another. A test on it is answered for the
size at hand, and becomes a guard: the plan serves only sizes that answer alike. Code that takes it for a plain
number, as `range` does, gets one, and a guard that it is that number. Only hashing and `isinstance` leave no guard.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar, cast

from opgraph.sizes.expressions import COMPARES_FORMS, NO_VALUES, Scope, Size, Values

T = TypeVar("T")
Function = TypeVar("Function", bound=Callable[..., Any])


def is_concrete(*things: Any) -> bool:
    """Whether there is no `Size` among these, or in their tuples."""
    kinds = set(map(type, things))
    return kinds == {int} or (Size not in kinds and all(is_concrete(*x) for x in things if isinstance(x, tuple)))


def concrete(thing: T) -> T:
    """With a number for each `Size` in it. While a plan is made, that ties the plan to those numbers."""
    if type(thing) is Size:
        return cast(T, int(cast(Size, thing)))
    return cast(T, tuple.__new__(type(thing), map(concrete, thing))) if isinstance(thing, tuple) else thing


def estimate(size: int) -> int:
    """The size at hand, without a guard. It is for choices that are right either way, and differ only in speed."""
    return size.hint if type(size) is Size else size


def lifted(function: Function) -> Function:
    """Has a function of numbers called anew for each size, so that its own tests need no guards.

    It returns an int, a flag or a tuple of them.
    """

    def apply(*arguments: Any) -> Any:
        for each in arguments:
            if type(each) is Size:
                return each.scope.call(function, *arguments)
        return function(*arguments)

    return cast(Function, apply)


@lifted
def minimum(*sizes: int) -> int:
    return min(sizes)


@lifted
def maximum(*sizes: int) -> int:
    return max(sizes)


@lifted
def select(flag: int, if_true: int, if_false: int) -> int:
    return if_true if flag else if_false


def ceil_divide(a: int, b: int) -> int:
    return (a + b - 1) // b


def settled(size: int) -> int:
    """The size, but fixed if it is 0 or 1, since an empty axis runs nothing and an axis of 1 broadcasts."""
    return int(size) if type(size) is Size and size.scope.settles and size < 2 else size


def broadcast_shapes(*shapes: Sequence[int]) -> tuple[int, ...]:
    result = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if result[axis] == 1:
                result[axis] = size
            elif size != 1 and size != result[axis]:
                raise ValueError(f"shapes {shapes} do not broadcast together")
    return tuple(result)


@contextlib.contextmanager
def compared_by_form() -> Iterator[None]:
    """Inside, sizes are equal only if they always are, for passes that at worst miss a saving by that.

    Otherwise a length that happened to equal a number of heads would need a plan of its own.
    """
    token = COMPARES_FORMS.set(True)
    try:
        yield
    finally:
        COMPARES_FORMS.reset(token)


def are_same(a: object, b: object) -> bool:
    """`a == b`, as inside `compared_by_form`. So it leaves no guard."""
    token = COMPARES_FORMS.set(True)
    try:
        return a == b
    finally:
        COMPARES_FORMS.reset(token)
