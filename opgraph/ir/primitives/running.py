"""Running totals along the middle axis of a tensor of shape (blocks, length, width). Each decomposes by doubling."""

from typing import Any

import numpy as np

from opgraph.dtypes import Array
from opgraph.ir.core import Primitive, Tensor
from opgraph.ir.primitives.assembly import pad


class RunningSum(Primitive):
    def evaluate(self, x: Array) -> Any:
        return np.cumsum(_wide(x), 1)

    def vjp(self, dy: Tensor, y: Tensor, x: Tensor) -> list[Tensor]:
        return [backwards(self(backwards(dy)))]

    def flops(self, y: Tensor, x: Tensor) -> int:
        return y.size

    def decompose(self, x: Tensor) -> Tensor:
        for run in _doublings(x):
            x = x + delayed(x, run, 0)
        return x


class RunningProduct(Primitive):
    def evaluate(self, x: Array) -> Any:
        return np.cumprod(_wide(x), 1)

    def vjp(self, dy: Tensor, y: Tensor, x: Tensor) -> list[Tensor]:
        """It has no division, so it is right where an element is 0."""
        return [_carried_back(x, dy) * delayed(y, 1, 1)]

    def flops(self, y: Tensor, x: Tensor) -> int:
        return y.size

    def decompose(self, x: Tensor) -> Tensor:
        for run in _doublings(x):
            x = x * delayed(x, run, 1)
        return x


class Recurrence(Primitive):
    """`y[i] = factors[i] * y[i - 1] + terms[i]`, from `y[0] = terms[0]`."""

    def evaluate(self, factors: Array, terms: Array) -> Array:
        y = _wide(terms)
        for i in range(1, y.shape[1]):
            y[:, i] += factors[:, i] * y[:, i - 1]
        return y

    def vjp(self, dy: Tensor, y: Tensor, factors: Tensor, terms: Tensor) -> list[Tensor]:
        carried = _carried_back(factors, dy)
        return [carried * delayed(y, 1, 0), carried]

    def flops(self, y: Tensor, factors: Tensor, terms: Tensor) -> int:
        return 2 * y.size

    def decompose(self, factors: Tensor, terms: Tensor) -> Tensor:
        for run in _doublings(terms):
            reaching = pad(factors[:, run:] * terms[:, :-run], [(0, 0), (run, 0), (0, 0)])
            factors, terms = factors * delayed(factors, run, 1), terms + reaching
        return terms


def backwards(x: Tensor) -> Tensor:
    return x[:, ::-1]


def delayed(x: Tensor, cells: int, first: int) -> Tensor:
    return pad(x, [(0, 0), (cells, -cells), (0, 0)], first)


def _carried_back(factors: Tensor, dy: Tensor) -> Tensor:
    return backwards(Recurrence()(delayed(backwards(factors), 1, 0), backwards(dy)))


def _doublings(x: Tensor) -> list[int]:
    """The run of cells that each cell covers before each pass."""
    return [2**doubling for doubling in range((x.shape[1] - 1).bit_length())]


def _wide(x: Array) -> Array:
    return x.astype(np.float64 if x.dtype.kind == "f" else x.dtype)
