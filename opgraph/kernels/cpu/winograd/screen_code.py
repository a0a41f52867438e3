"""Machine code that measures a strip's pixels and windows, for `screening`. A pixel's *energy* is its squared norm."""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from opgraph.kernels.cpu import machine_code
from opgraph.kernels.cpu.jit import cgutils
from opgraph.kernels.cpu.vector import INT64, Vector, begin_function, whole_or_masked
from opgraph.kernels.cpu.winograd.strip_code import DTYPE, LANES
from opgraph.kernels.cpu.winograd.transforms import PATCH

_FLOATS = ir.FloatType().as_pointer()
_FARTHEST_TIE = 2  # the windows of a max pool are seldom wider than 3


def energies_address() -> int:
    """`(pixels, energies, count, channels)` gives each pixel's sum of squares, or infinity for NaN.

    It fills whole vectors, with NaN after the last pixel.
    """
    title = "the energies of pixels"
    return machine_code.address_of(title, title, lambda: (_energies_assembly(), "measure"))


def windows_address(side: int) -> int:
    """`(energies, weakest, strongest, stride, rows, columns)` gives two energies for each column of a strip's results.

    A window's strength is the greatest energy in it. `strongest` is that of the column's strongest window. `weakest`
    is that of the weakest of its first `rows` windows, or -1 if direct sums could tie there. In `energies`, NaN stands
    for padding.
    """
    title = f"the windows of {side} x {side} tiles"
    return machine_code.address_of(title, title, lambda: (_windows_assembly(side), "measure"))


def _energies_assembly() -> str:
    builder, (pixels, energies, count, channels) = begin_function("measure", [_FLOATS, _FLOATS, INT64, INT64])
    zero = Vector.constant(builder, [0] * LANES, DTYPE)
    totals = [cgutils.alloca_once(builder, zero.value.type) for _ in range(LANES)]

    def add_squares(sources: Sequence[Any], channel: Any, mask: Vector | None) -> None:
        for source, total in zip(sources, totals, strict=True):
            x = Vector.load(builder, builder.gep(source, [channel]), LANES, DTYPE, mask)
            builder.store(x.intrinsic("fmuladd", x, zero.of(builder.load(total))).value, total)

    with cgutils.for_range_slice(builder, INT64(0), count, INT64(LANES)) as (first, _):
        left = builder.sub(count, first)
        sources = [builder.gep(pixels, [builder.mul(first, channels)])]
        for lane in range(1, LANES):  # the last pixel stands in for those after it
            step = builder.select(builder.icmp_signed("<", INT64(lane), left), channels, INT64(0))
            sources.append(builder.gep(sources[-1], [step]))
        for total in totals:
            builder.store(zero.value, total)
        with cgutils.for_range_slice(builder, INT64(0), channels, INT64(LANES)) as (channel, _):
            emit = functools.partial(add_squares, sources, channel)
            whole_or_masked(builder, builder.sub(channels, channel), LANES, emit)
        energy = _sum_of_each([zero.of(builder.load(total)) for total in totals])
        energy = (energy < math.inf).select(energy, math.inf)
        Vector.first_lanes(builder, left, LANES).select(energy, math.nan).store(builder.gep(energies, [first]))
    builder.ret_void()
    return str(builder.module)


def _sum_of_each(vectors: Sequence[Vector]) -> Vector:
    """Lane i is the sum of vector i. Each is added up in the same order, so equal pixels get equal energies."""
    if len(vectors) == 1:
        return vectors[0]
    low, high = _sum_of_each(vectors[: len(vectors) // 2]), _sum_of_each(vectors[len(vectors) // 2 :])
    return low.shuffle(range(0, 2 * LANES, 2), high) + low.shuffle(range(1, 2 * LANES, 2), high)


def _windows_assembly(side: int) -> str:
    builder, arguments = begin_function("measure", [_FLOATS, _FLOATS, _FLOATS, INT64, INT64, INT64])
    energies, weakest, strongest, stride, rows, columns = arguments
    kernel = PATCH + 1 - side
    with cgutils.for_range_slice(builder, INT64(0), columns, INT64(LANES)) as (column, _):
        starts = (builder.gep(energies, [builder.add(builder.mul(INT64(i), stride), column)]) for i in range(PATCH))
        under = [
            [Vector.load(builder, builder.gep(row, [INT64(j)]), LANES, DTYPE) for j in range(kernel)] for row in starts
        ]
        by_row = [_greatest(row) for row in under]
        least, *others = (_greatest(by_row[top : top + kernel]) for top in range(side))
        for row, window in enumerate(others, start=1):
            is_wanted = builder.icmp_signed("<", INT64(row), rows)
            least = least.of(builder.select(is_wanted, least.at_most(window).value, least.value))
        _may_tie(under).select(-1, least).store(builder.gep(weakest, [column]))
        _greatest(by_row).store(builder.gep(strongest, [column]))
    builder.ret_void()
    return str(builder.module)


def _greatest(energies: Sequence[Vector]) -> Vector:
    """Padding counts as 0."""
    return functools.reduce(Vector.at_least, energies, energies[0].like(0))


def _may_tie(under: Sequence[Sequence[Vector]]) -> Vector:
    """Whether two nearby pixels have equal energies, or all have so few digits that direct sums are exact.

    Energies whose last two bits are all 0 are taken as a sign of few digits.
    """
    cells = itertools.product(range(PATCH), range(_FARTHEST_TIE + 1))
    repeats = (
        under[i][j] == under[below][beside]
        for (i, j), (below, beside) in itertools.combinations(cells, 2)
        if below - i <= _FARTHEST_TIE and (j == beside or 0 in (j, beside))  # the next columns have the other pairs
    )
    bits = functools.reduce(operator.or_, (energy.view(np.int32) for row in under for energy in row))
    return functools.reduce(operator.or_, repeats, (bits & 0b11) == 0)
