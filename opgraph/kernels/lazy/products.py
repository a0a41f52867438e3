"""Matrix products, over any number of axes."""

from collections.abc import Hashable, Sequence
from typing import TypeAlias

from opgraph.kernels.lazy.tensor import Tensor, full

Labels: TypeAlias = Sequence[Hashable]


def contract(a: Tensor, a_axes: Labels, b: Tensor, b_axes: Labels, result_axes: Labels) -> Tensor:
    """An einsum of two tensors: `contract(x, "mk", w, "nk", "mn")`. Each label is in two or three of the lists."""
    sizes = dict(zip([*a_axes, *b_axes], a.shape + b.shape, strict=True))
    shape = [sizes[label] for label in result_axes]
    if not (a.size and b.size):
        return full(shape, 0, a.dtype)
    if a.dtype.kind != "f":  # the product kernels take floats, and a map is exact
        labels = [*result_axes, *(label for label in sizes if label not in result_axes)]
        return (_aligned(a, a_axes, labels) * _aligned(b, b_axes, labels)).sum(range(len(shape), len(labels)))
    numbers = {label: number for number, label in enumerate(sizes)}
    axes = (tuple(numbers[label] for label in labels) for labels in (a_axes, b_axes, result_axes))
    return Tensor("contract", [a, b], shape, a.dtype, *axes)


def _aligned(x: Tensor, axes: Labels, labels: Labels) -> Tensor:
    """x with an axis for each of `labels`, of size 1 where it had none."""
    sizes = dict(zip(axes, x.shape, strict=True))
    in_order = x.transpose(*(axes.index(label) for label in labels if label in sizes))
    return in_order.reshape(*(sizes.get(label, 1) for label in labels))
