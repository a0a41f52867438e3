"""Transposing by squares that fit the registers, which is several times quicker than a loop that gathers."""

import math
from typing import NamedTuple

from opgraph.dtypes import FLOATS
from opgraph.kernels.buffers import View
from opgraph.kernels.cpu import calling, host, simd
from opgraph.kernels.cpu.axes import Axes, axes_of, list_multiples, list_offsets, offset_of
from opgraph.kernels.cpu.intrinsics import Pointer, at, stack_words
from opgraph.kernels.cpu.jit import native
from opgraph.kernels.launches import NativeLaunch
from opgraph.sizes import ceil_divide, estimate

_BLOCK = 64


class Side(NamedTuple):
    """A batch of matrices whose rows are contiguous."""

    data: Pointer
    batch: Axes
    rows: Axes
    height: int


def copy_launch(source: View, target: View) -> NativeLaunch | None:
    """None unless the two views are contiguous along different axes, each for at least a vector."""
    if source.dtype.name not in FLOATS or source.is_broadcast:
        return None
    # The axes along which one side is contiguous number the other side's rows.
    source_rows = _contiguous_axes(target, [axis for axis, stride in enumerate(source.strides) if stride == 1])
    target_rows = _contiguous_axes(source, source_rows)
    counts = [math.prod(source.shape[axis] for axis in axes) for axes in (source_rows, target_rows)]
    if min(map(estimate, counts)) < host.lanes(source.dtype):
        return None
    others = [axis for axis in target.order if axis not in source_rows + target_rows]

    def walk(x: View, axes: list[int]) -> Axes:
        return axes_of([x.shape[axis] for axis in axes], [x.strides[axis] for axis in axes])

    sides = [
        Side(source, walk(source, others), walk(source, source_rows), counts[0]),
        Side(target, walk(target, others), walk(target, target_rows), counts[1]),
    ]
    tasks = math.prod(source.shape[axis] for axis in others) * math.prod(ceil_divide(n, _BLOCK) for n in counts)
    return calling.launch(transpose, *sides, tasks=tasks, parallel=host.worth_sharing(source.size, 0.5))


def _contiguous_axes(x: View, taken: list[int]) -> list[int]:
    """The innermost axes that form one run of memory, up to any that is taken."""
    axes: list[int] = []
    for axis in reversed([axis for axis in x.order if x.shape[axis] != 1]):
        if axis in taken or x.strides[axis] != math.prod(x.shape[each] for each in axes):
            break
        axes.insert(0, axis)
    return axes


@native
def transpose(task: int, worker: int, source: Side, target: Side) -> None:
    rest, column = divmod(task, (source.height + _BLOCK - 1) // _BLOCK)
    matrix, row = divmod(rest, (target.height + _BLOCK - 1) // _BLOCK)
    row, column = row * _BLOCK, column * _BLOCK
    source_rows, target_rows = stack_words(_BLOCK), stack_words(_BLOCK)
    rows, columns = min(_BLOCK, target.height - row), min(_BLOCK, source.height - column)
    list_offsets(source.rows, column, columns, source_rows)
    list_offsets(target.rows, row, rows, target_rows)
    source_corner = at(source.data, offset_of(source.batch, matrix) + row)
    target_corner = at(target.data, offset_of(target.batch, matrix) + column)
    _transpose(source_corner, source_rows, columns, target_corner, target_rows, rows)


@native
def transpose_block(source: Pointer, stride: int, rows: int, columns: int, target: Pointer, target_stride: int) -> None:
    source_rows, target_rows = stack_words(rows), stack_words(columns)
    list_multiples(stride, rows, 0, source_rows)
    list_multiples(target_stride, columns, 0, target_rows)
    _transpose(source, source_rows, rows, target, target_rows, columns)


@native
def _transpose(
    source: Pointer, source_rows: Pointer, rows: int, target: Pointer, target_rows: Pointer, columns: int
) -> None:
    """At an edge, the last square overlaps the one before it."""
    lanes = simd.lanes(source)
    if min(rows, columns) < lanes:
        for row in range(rows):
            for column in range(columns):
                target[target_rows[column] + row] = source[source_rows[row] + column]
        return
    for down in range((rows + lanes - 1) // lanes):
        for across in range((columns + lanes - 1) // lanes):
            row, column = min(down * lanes, rows - lanes), min(across * lanes, columns - lanes)
            simd.transpose_square(at(source, column), at(source_rows, row), at(target, row), at(target_rows, column))
