"""Primitives that only say where elements lie. They become strides."""

from collections.abc import Iterable, Sequence

import numpy as np

from opgraph.dtypes import Array
from opgraph.ir.core import Primitive, Shape, Shaped, Tensor
from opgraph.ir.primitives.assembly import spread
from opgraph.ir.regions import Region, as_slices


class Reshape(Shaped):
    def evaluate(self, x: Array) -> Array:
        return x.reshape(self.shape)

    def vjp(self, dy: Tensor, y: Tensor, x: Tensor) -> list[Tensor]:
        return [dy.reshape(*x.shape)]


class Broadcast(Shaped):
    def evaluate(self, x: Array) -> Array:
        return np.broadcast_to(x, self.shape)

    def vjp(self, dy: Tensor, y: Tensor, x: Tensor) -> list[Tensor]:
        return [dy.sum_to(x.shape)]


class Transpose(Primitive):
    axes: Shape

    def result_shape(self, x: Tensor) -> Iterable[int]:
        return (x.shape[axis] for axis in self.axes)

    def evaluate(self, x: Array) -> Array:
        return x.transpose(self.axes)

    def vjp(self, dy: Tensor, y: Tensor, x: Tensor) -> list[Tensor]:
        return [dy.transpose(*inverse_of(self.axes))]


class Slice(Primitive):
    region: Region

    def result_shape(self, x: Tensor) -> Iterable[int]:
        return (span.size for span in self.region)

    def evaluate(self, x: Array) -> Array:
        return x[as_slices(self.region)]

    def vjp(self, dy: Tensor, y: Tensor, x: Tensor) -> list[Tensor]:
        return [spread(dy, self.region, x.shape)]


def inverse_of(axes: Sequence[int]) -> list[int]:
    """The transpose that undoes one by `axes`."""
    return [axes.index(axis) for axis in range(len(axes))]
