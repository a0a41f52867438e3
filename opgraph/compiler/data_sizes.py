"""Sizes that depend on data: those that a shape rule reads from its inputs, and those that a kernel counts."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from opgraph import ir
from opgraph.compiler.users_rules import as_numbers, with_numbers
from opgraph.dims import FreeDim, fixed, known
from opgraph.dtypes import INT64, Array
from opgraph.ir import Tensor
from opgraph.schema import TensorSpec
from opgraph.sizes import concrete, is_concrete

Reading: TypeAlias = Callable[[Sequence[Any]], tuple[Any, ...]]
"""A function of a run's input arrays, whose results the plan depends on."""
Measure: TypeAlias = Callable[[Hashable, Reading], tuple[Any, ...]]
"""Has a reading taken before each run. Returns the reading at hand, with free sizes for numbers that change."""

_MOST_FREE_ELEMENTS = 16


def contents_of(slot: int, spec: TensorSpec, shape: ir.Shape, measure: Measure) -> Array:
    """An input's contents while a plan is made. A short array of integers may hold sizes, which can stay free."""
    shape = concrete(shape)
    if spec.dtype.kind == "i" and np.prod(shape) <= _MOST_FREE_ELEMENTS:
        elements = measure(("elements", slot), lambda arrays: tuple(np.ravel(arrays[slot]).tolist()))
        return np.array(elements, spec.dtype if is_concrete(*elements) else object).reshape(shape)
    (data,) = measure(("bytes", slot), lambda arrays: (np.asarray(arrays[slot]).tobytes(),))
    return np.frombuffer(data, spec.dtype).reshape(shape).copy()


def measured(key: Hashable, infer: Callable[[Sequence[Any]], list[TensorSpec]], measure: Measure) -> list[TensorSpec]:
    """The results of a shape rule that runs on the inputs before each run, so that new values need no new plan."""
    first: list[TensorSpec] = []

    def read(arrays: Sequence[Any]) -> tuple[Any, ...]:
        specs = infer(arrays)
        if not first:
            first.extend(specs)
        return as_numbers(specs)

    numbers = measure(key, read)
    return with_numbers(first, numbers)


def is_counted(spec: TensorSpec) -> bool:
    """Whether a size of it comes from `og.at_most`, and so is known only once the kernel has run."""
    return not known(*spec.shape) and at_its_bound(spec) != spec


def at_its_bound(spec: TensorSpec) -> TensorSpec:
    bounds = (dim.bound if isinstance(dim, FreeDim) and dim.bound is not None else dim for dim in spec.shape)
    return replace(spec, shape=tuple(bounds))


def counted_ends(spec: TensorSpec, count: Tensor) -> Tensor:
    """The shape of what a kernel has filled, as a vector."""
    ends = [
        ir.constant([size], INT64) if known(dim) else ir.checked(count, 0, size, "the count that its kernel returned")
        for dim, size in zip(spec.shape, fixed(at_its_bound(spec).shape), strict=True)
    ]
    return ir.concatenate([end.reshape(1) for end in ends], 0)
