"""The arithmetic of the transforms, along one axis.

The polynomials are evaluated at 0, +-A, +-B and infinity. These points lose fewer digits than the usual 1 and 2.
"""

from typing import Any

import numpy as np

from opgraph.kernels.cpu.vector import Vector

PATCH = 6
POINTS = PATCH * PATCH

_A, _B = 0.625, 1.5
_PRODUCT, _SUM = _A**2 * _B**2, _A**2 + _B**2  # of the squares


def filter_matrix(side: int) -> np.ndarray[Any, Any]:
    """Takes a square filter to its 36 points."""
    finite = np.array([0, _A, -_A, _B, -_B])
    rows = [p ** np.arange(side) / np.prod(p - finite[finite != p]) for p in finite]
    along_one_axis = np.array([*rows, np.eye(side)[-1]])
    return np.kron(along_one_axis, along_one_axis).reshape(POINTS, side, side)


def to_points(line: list[Vector]) -> list[Vector]:
    """Of a patch or a tile, by its length."""
    return _patch_to_points(line) if len(line) == PATCH else _tile_to_points(line)


def from_points(points: list[Vector], side: int) -> list[Vector]:
    """The transpose of `to_points`, for a tile."""
    zero, plus_a, minus_a, plus_b, minus_b, infinity = points
    even, odd = (plus_a + minus_a, plus_b + minus_b), (plus_a - minus_a, plus_b - minus_b)

    def weighted(pair: tuple[Vector, Vector], at_a: float, at_b: float, plus: Vector | None = None) -> Vector:
        return pair[0].fma(at_a, pair[1] * at_b if plus is None else pair[1].fma(at_b, plus))

    total = zero + even[0] + even[1]
    if side == 2:
        return [total, weighted(odd, _A, _B, infinity)]
    return [total, weighted(odd, _A, _B), weighted(even, _A**2, _B**2), weighted(odd, _A**3, _B**3, infinity)]


def _patch_to_points(d: list[Vector]) -> list[Vector]:
    def at_an_end(low: Vector, middle: Vector, high: Vector) -> Vector:
        return low.fma(_PRODUCT, middle.fma(-_SUM, high))

    def at(point: float, other: float) -> list[Vector]:
        return _at_both_signs(d[2].fma(-(other**2), d[4]), d[1].fma(-(other**2), d[3]), point)

    return [at_an_end(*d[0::2]), *at(_A, _B), *at(_B, _A), at_an_end(*d[1::2])]


def _tile_to_points(y: list[Vector]) -> list[Vector]:
    def at(point: float) -> list[Vector]:
        even, odd = y if len(y) == 2 else (y[2].fma(point**2, y[0]), y[3].fma(point**2, y[1]))
        return _at_both_signs(even, odd, point)

    return [y[0], *at(_A), *at(_B), y[-1]]


def _at_both_signs(even: Vector, odd: Vector, point: float) -> list[Vector]:
    return [odd.fma(point, even), odd.fma(-point, even)]
