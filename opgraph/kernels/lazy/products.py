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
    numbers = {label: number for number, label in enumerate(sizes)}
    axes = (tuple(numbers[label] for label in labels) for labels in (a_axes, b_axes, result_axes))
    return Tensor("contract", [a, b], shape, a.dtype, *axes)
