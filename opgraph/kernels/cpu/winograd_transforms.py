"""The transforms of Winograd's F(4x4, 3x3), which makes 16 outputs from 36 multiplications, not 144.

The polynomials are evaluated at 0, +-A, +-B and infinity. These points lose fewer digits than the usual 1 and 2.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from opgraph.kernels.cpu.calling import WORDS, intrinsic
from opgraph.kernels.cpu.simd import vector_type, whole_or_masked
from opgraph.kernels.cpu.vector import INT64, Vector

TILE, PATCH = 4, 6
POINTS = PATCH * PATCH

_A, _B = 0.625, 1.5


def filter_matrix() -> np.ndarray[Any, Any]:
    """Takes a 3 x 3 filter to its 36 points."""
    finite = np.array([0, _A, -_A, _B, -_B])
    rows = [[p**power / np.prod(p - finite[finite != p]) for power in range(3)] for p in finite]
    along_one_axis = np.array([*rows, [0, 0, 1]])
    return np.kron(along_one_axis, along_one_axis).reshape(POINTS, 3, 3)


def _pair(even: Vector, odd: Vector, point: float) -> list[Vector]:
    return [odd.fma(point, even), odd.fma(-point, even)]


def _patch_to_points(d: list[Vector]) -> list[Vector]:
    def at_an_end(low: Vector, middle: Vector, high: Vector) -> Vector:
        return low.fma((_A * _B) ** 2, middle.fma(-(_A**2 + _B**2), high))

    pairs = (
        _pair(d[2].fma(-(other**2), d[4]), d[1].fma(-(other**2), d[3]), point) for point, other in ((_A, _B), (_B, _A))
    )
    return [at_an_end(*d[0::2]), *(value for pair in pairs for value in pair), at_an_end(*d[1::2])]


def _points_to_tile(m: list[Vector]) -> list[Vector]:
    even_a, odd_a, even_b, odd_b = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]
    return [
        m[0] + even_a + even_b,
        odd_a.fma(_A, odd_b * _B),
        even_a.fma(_A**2, even_b * _B**2),
        odd_a.fma(_A**3, odd_b.fma(_B**3, m[5])),
    ]


def _tile_to_points(y: list[Vector]) -> list[Vector]:
    pairs = (_pair(y[2].fma(point**2, y[0]), y[3].fma(point**2, y[1]), point) for point in (_A, _B))
    return [y[0], *(value for pair in pairs for value in pair), y[3]]


def _in_two_dimensions(transform: Callable[[list[Vector]], list[Vector]], side: int) -> Callable[..., Any]:
    """An intrinsic that transforms a square of vectors, found by a list of offsets, into another.

    Only `count` lanes are read, if that is less than a vector. Whole vectors are written.
    """

    def definition(typing: Any, source: Any, source_offsets: Any, count: Any, target: Any, target_offsets: Any) -> Any:
        kind = vector_type(source)

        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            def cell(data: Any, offsets: Any, index: int) -> Any:
                return builder.gep(data, [builder.load(builder.gep(offsets, [INT64(index)]))])

            def emit(mask: Vector | None) -> None:
                columns = [
                    transform(
                        [
                            Vector.load(
                                builder, cell(values[0], values[1], i * side + j), kind.width, kind.element, mask
                            )
                            for i in range(side)
                        ]
                    )
                    for j in range(side)
                ]
                for i, row in enumerate(zip(*columns, strict=True)):
                    results = transform(list(row))
                    for j, result in enumerate(results):
                        result.store(cell(values[3], values[4], i * len(results) + j))

            whole_or_masked(builder, values[2], kind.width, emit)
            return context.get_dummy_value()

        return types.none(source, WORDS, types.int64, target, WORDS), generate

    return intrinsic(definition)


patch_to_points = _in_two_dimensions(_patch_to_points, PATCH)
points_to_tile = _in_two_dimensions(_points_to_tile, PATCH)
tile_to_points = _in_two_dimensions(_tile_to_points, TILE)
