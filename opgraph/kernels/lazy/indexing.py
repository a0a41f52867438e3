"""Tensors as indices."""

import math
from collections.abc import Sequence

from opgraph.kernels.lazy.tensor import INT64, Tensor


def iota(shape: Sequence[int], axis: int | None = None) -> Tensor:
    """Each element's index along `axis`, or else in the flattened tensor, as int64."""
    if axis is None:
        steps = [math.prod(shape[each + 1 :]) for each in range(len(shape))]
    else:
        steps = [int(each == axis % len(shape)) for each in range(len(shape))]
    return Tensor("iota", [], shape, INT64, tuple(steps))


def checked(x: Tensor, low: float, high: float, what: str) -> Tensor:
    """x itself, once every element is known to be within [low, high]. Otherwise the step is refused.

    `what` is the subject of the message. In it, `{label}` stands for the blob at the input port `label`.
    """
    return Tensor("check", [x], x.shape, x.dtype, low, high, what)
