"""Users' shape rules and `declines` get plain integers, so they are called again for each new size."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from opgraph.dims import FreeDim, at_most, fixed
from opgraph.schema import TensorSpec
from opgraph.sizes import Size, concrete, estimate, is_concrete, lifted

T = TypeVar("T")
Rule = Callable[[Sequence[TensorSpec]], T]


def shapes_by(rule: Rule[list[TensorSpec]], specs: Sequence[TensorSpec]) -> list[TensorSpec]:
    results, numbers = _on_numbers(rule, specs, as_numbers)
    # A size that equals an input's is taken to be that one, so that the rest of the plan knows it.
    known = {estimate(size): size for spec in specs for size in fixed(spec.shape)}

    def unified(dim: Any) -> Any:
        twin = known.get(estimate(dim)) if type(dim) is Size else None
        return twin if twin is not None and twin == dim else dim

    return [replace(spec, shape=tuple(map(unified, spec.shape))) for spec in with_numbers(results, numbers)]


def reason_by(declines: Rule[str | None], specs: Sequence[TensorSpec]) -> str | None:
    reason, (is_declined,) = _on_numbers(declines, specs, lambda reason: (bool(reason),))
    return reason if is_declined else None


def _on_numbers(
    rule: Rule[T], specs: Sequence[TensorSpec], encode: Callable[[T], tuple[Any, ...]]
) -> tuple[T, tuple[Any, ...]]:
    """The rule's result for the sizes at hand, and `encode` of its result, as free sizes that follow the inputs'."""
    sizes = [size for spec in specs for size in fixed(spec.shape)]
    at_hand = tuple(map(estimate, sizes))

    def apply(sizes: Sequence[int]) -> T:
        remaining = iter(sizes)
        return rule([replace(spec, shape=tuple(itertools.islice(remaining, spec.ndim))) for spec in specs])

    result = apply(at_hand)
    first = encode(result)
    if is_concrete(*sizes) or any(isinstance(each, str) for each in first):
        return result, first

    def numbers(*sizes: int) -> tuple[Any, ...]:
        """Whether this plan can serve these sizes, and then the rule's numbers for them."""
        if sizes == at_hand:
            return (True, *first)
        try:
            found = encode(apply(sizes))
        except Exception:  # the plan that is then made for these sizes reports it
            found = ()
        is_alike = len(found) == len(first) and not any(isinstance(each, str) for each in found)
        return (True, *found) if is_alike else (False, *first)

    is_alike, *free = lifted(numbers)(*sizes)
    concrete(is_alike)  # leaves the guard that it stays true
    return result, tuple(free)


def as_numbers(specs: Sequence[TensorSpec]) -> tuple[Any, ...]:
    """For each spec: its dtype, its rank, a bit for each axis that is counted, and then its sizes or their bounds."""
    numbers: list[Any] = []
    for spec in specs:
        bounds = [dim.bound if isinstance(dim, FreeDim) else None for dim in spec.shape]
        counted = sum(2**axis for axis, bound in enumerate(bounds) if bound is not None)
        numbers += [spec.dtype.num, spec.ndim, counted]
        numbers += [dim if bound is None else bound for dim, bound in zip(spec.shape, bounds, strict=True)]
    return tuple(numbers)


def with_numbers(specs: Sequence[TensorSpec], numbers: tuple[Any, ...]) -> list[TensorSpec]:
    """Undoes `as_numbers`. Only sizes may be free, so the rest get guards."""
    remaining, results = iter(numbers), []
    for spec in specs:
        _, ndim, counted = concrete(tuple(itertools.islice(remaining, 3)))
        sizes = enumerate(itertools.islice(remaining, ndim))
        shape = tuple(at_most(size) if counted >> axis & 1 else size for axis, size in sizes)
        results.append(replace(spec, shape=shape))
    return results
