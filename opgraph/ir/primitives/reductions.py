"""Sums and extrema along axes, which are kept with size 1."""

import math
from typing import Any, ClassVar

import numpy as np

from opgraph.dtypes import BOOL, Array, DType
from opgraph.ir.core import Axes, Primitive, Shape, Tensor
from opgraph.ir.primitives import math as m
from opgraph.ir.primitives.elementwise import Binary
from opgraph.ir.primitives.sources import full, iota


class Reduction(Primitive, abstract=True):
    combiner: ClassVar[Binary]
    axes: Shape

    def __call__(self, x: Tensor) -> Tensor:
        return super().__call__(x) if x.size else full(self.result_shape(x), identity(self.combiner, x.dtype), x.dtype)

    def result_shape(self, x: Tensor) -> Shape:
        return tuple(1 if axis in self.axes else size for axis, size in enumerate(x.shape))

    def evaluate(self, x: Array) -> Any:
        ufunc: Any = self.combiner.meaning
        return ufunc.reduce(x, self.axes, np.float64 if x.dtype.kind == "f" else x.dtype, keepdims=True)

    def vjp(self, dy: Tensor, y: Tensor, x: Tensor) -> list[Tensor]:
        """For Max and Min: the gradient goes to the first element that reaches the extremum."""
        index = iota(x.shape)
        return [m.where(index == first_position(x, y, index, self.axes), dy, 0)]

    def flops(self, y: Tensor, x: Tensor) -> int:
        return x.size


class Sum(Reduction):
    combiner = m.add

    def vjp(self, dy: Tensor, y: Tensor, x: Tensor) -> list[Tensor]:
        return [dy.broadcast_to(x.shape)]


class Max(Reduction):
    combiner = m.maximum


class Min(Reduction):
    combiner = m.minimum


def identity(combiner: Binary, dtype: DType) -> float:
    """What a reduction gives over no elements."""
    if dtype.kind == "f":
        low, high = -math.inf, math.inf
    else:
        low, high = (0, 1) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return {m.add: 0, m.maximum: low, m.minimum: high}[combiner]


def first_position(x: Tensor, extremum: Tensor, index: Tensor, axes: Axes) -> Tensor:
    """The least `index` at which x reaches its `extremum` along `axes`, or is NaN. The axes are kept."""
    return m.where((x == extremum) | m.isnan(x), index, x.size).min(axes, keepdims=True)
