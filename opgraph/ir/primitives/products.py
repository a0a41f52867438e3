"""Matrix products, over any number of axes."""

import math
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from opgraph.dtypes import BYTE, INT8, Array, DType, accumulator_of, is_float
from opgraph.ir.core import Primitive, Shape, Tensor
from opgraph.ir.primitives.sources import full

Labels: TypeAlias = Sequence[Hashable]


class Contract(Primitive):
    """An einsum of two tensors of floats, with a number for each label. Passes may give it narrow operands."""

    a_axes: Shape
    b_axes: Shape
    result_axes: Shape

    def result_shape(self, a: Tensor, b: Tensor) -> Iterable[int]:
        return map(self._sizes(a, b).__getitem__, self.result_axes)

    def result_dtype(self, a: Tensor, b: Tensor) -> DType:
        return accumulator_of(a.dtype)

    def evaluate(self, a: Array, b: Array) -> Any:
        return np.einsum(a.astype(float), self.a_axes, b.astype(float), self.b_axes, self.result_axes, optimize=True)

    def vjp(self, dy: Tensor, y: Tensor, a: Tensor, b: Tensor) -> list[Tensor]:
        a_axes, b_axes, y_axes = self.a_axes, self.b_axes, self.result_axes
        return [contract(dy, y_axes, b, b_axes, a_axes), contract(dy, y_axes, a, a_axes, b_axes)]

    def flops(self, y: Tensor, a: Tensor, b: Tensor) -> int:
        return 2 * math.prod(self._sizes(a, b).values())

    def _sizes(self, a: Tensor, b: Tensor) -> dict[int, int]:
        return dict(zip(self.a_axes + self.b_axes, a.shape + b.shape, strict=True))


def contract(a: Tensor, a_axes: Labels, b: Tensor, b_axes: Labels, result_axes: Labels) -> Tensor:
    """An einsum of two tensors: `contract(x, "mk", w, "nk", "mn")`. Each label is in two or three of the lists."""
    sizes = dict(zip([*a_axes, *b_axes], a.shape + b.shape, strict=True))
    shape = [sizes[label] for label in result_axes]
    has_kernel = is_float(a.dtype) or {a.dtype, b.dtype} == {BYTE, INT8}
    if not (a.size and b.size):
        return full(shape, 0, accumulator_of(a.dtype) if has_kernel else a.dtype)
    if not has_kernel:  # a map is exact
        labels = [*result_axes, *(label for label in sizes if label not in result_axes)]
        return (aligned(a, a_axes, labels) * aligned(b, b_axes, labels)).sum(range(len(shape), len(labels)))
    numbers = {label: number for number, label in enumerate(sizes)}
    axes = (tuple(numbers[label] for label in labels) for labels in (a_axes, b_axes, result_axes))
    return Contract(*axes)(a, b)


def aligned(x: Tensor, axes: Labels, labels: Labels) -> Tensor:
    """x with an axis for each of `labels`, of size 1 where it had none."""
    sizes = dict(zip(axes, x.shape, strict=True))
    in_order = x.transpose(*(axes.index(label) for label in labels if label in sizes))
    return in_order.reshape(*(sizes.get(label, 1) for label in labels))
