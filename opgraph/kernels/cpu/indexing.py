"""The indexing family, on tensors of shape (blocks, rows, width). Indices have been checked before."""

import math
from typing import Any, NamedTuple

import numpy as np

from opgraph.dtypes import HALVES
from opgraph.kernels.buffers import Buffer, View
from opgraph.kernels.cpu import calling, grouping, host, simd
from opgraph.kernels.cpu.grouping import Groups
from opgraph.kernels.cpu.intrinsics import Pointer, as_word, at, prefetch_bytes
from opgraph.kernels.cpu.jit import native
from opgraph.kernels.instructions import Instruction
from opgraph.kernels.launches import NativeLaunch
from opgraph.sizes import ceil_divide, minimum, select

_AHEAD = 12  # rows, which is about as many as a core can have on their way from memory
_LONGEST_PREFETCH = 512  # bytes
_LONGEST_SUM = 32  # terms in one float32 accumulator
_CYCLES_A_ROW = 12


class Indexed(NamedTuple):
    """A table, and the indices of the rows to take from each of its blocks."""

    data: Pointer
    rows: int
    width: int
    prefetched: int
    """How many bytes of a row to prefetch. The processor fetches the rest of a longer one by itself."""
    indices: Pointer
    index_count: int


def _indexed(table: View, indices: View) -> Indexed:
    _, rows, width = table.shape
    return Indexed(table, rows, width, minimum(width * table.dtype.itemsize, _LONGEST_PREFETCH), indices, indices.size)


def _is_large(slices: View) -> bool:
    return host.worth_sharing(math.prod(slices.shape[:2]) * _CYCLES_A_ROW + slices.size // 4)


def _halves_as_bits(x: View) -> View:
    """numba has no 16-bit floats, so they are moved as integers."""
    return x._replace(buffer=Buffer(x.buffer.size, np.dtype(np.uint16), alias_of=x.buffer)) if x.dtype in HALVES else x


def take_launches(instruction: Instruction, threads: int) -> list[NativeLaunch]:
    (table, indices), (y,) = map(_halves_as_bits, instruction.reads), map(_halves_as_bits, instruction.outputs)
    total, parallel = math.prod(y.shape[:2]), _is_large(y)
    per_task = ceil_divide(total, select(parallel, 4 * threads, 1))
    tasks = ceil_divide(total, per_task)
    return [calling.launch(take, _indexed(table, indices), y, total, per_task, tasks=tasks, parallel=parallel)]


def scatter_launches(instruction: Instruction, threads: int) -> list[NativeLaunch]:
    indices, slices, *sources, table = instruction.reads
    parallel = _is_large(slices._replace(shape=(table.shape[0], indices.size, table.shape[2])))
    shares = select(parallel, ceil_divide(threads, table.shape[0]), 1)
    target, tasks = _indexed(table, indices), table.shape[0] * shares
    if not instruction.primitive.add:
        return [calling.launch(scatter_set, target, slices, shares, tasks=tasks, parallel=parallel)]
    grouper, groups = grouping.launch(indices, table.shape[1], shares, parallel)
    terms = _indexed(slices, sources[0] if sources else indices)
    return [grouper, calling.launch(scatter_add, target, terms, bool(sources), groups, tasks=tasks, parallel=parallel)]


def segments_launches(instruction: Instruction, threads: int) -> list[NativeLaunch]:
    lengths = instruction.reads[0]
    return [calling.launch(list_segments, lengths, lengths.size, instruction.outputs[0])]


@native
def _fetch_row(table: Indexed, block: Pointer, position: int) -> None:
    row = at(block, table.indices[min(position, table.index_count - 1)] * table.width)
    prefetch_bytes(as_word(row), table.prefetched)


@native
def take(task: int, worker: int, table: Indexed, y: Pointer, total: int, per_task: int) -> None:
    number, position = divmod(task * per_task, table.index_count)
    for i in range(task * per_task, min(total, (task + 1) * per_task)):
        block = at(table.data, number * table.rows * table.width)
        _fetch_row(table, block, position + _AHEAD)
        source, target = at(block, table.indices[position] * table.width), at(y, i * table.width)
        for j in range(table.width):
            target[j] = source[j]
        number, position = (number, position + 1) if position + 1 < table.index_count else (number + 1, 0)


@native
def scatter_set(task: int, worker: int, table: Indexed, slices: Pointer, shares: int) -> None:
    """A task owns a range of one block's rows, so repeated indices meet in one thread, in their order."""
    number, share = divmod(task, shares)
    low, high = table.rows * share // shares, table.rows * (share + 1) // shares
    for position in range(table.index_count):
        if low <= table.indices[position] < high:
            source = at(slices, (number * table.index_count + position) * table.width)
            target = at(table.data, (number * table.rows + table.indices[position]) * table.width)
            for j in range(table.width):
                target[j] = source[j]


@native
def scatter_add(task: int, worker: int, table: Indexed, slices: Indexed, looked_up: bool, groups: Groups) -> None:
    """A row's terms are summed first. Added to the table one by one, small ones would be rounded away.

    The slices are in the order of the indices, unless they are `looked_up` by indices of their own.
    """
    number, share = divmod(task, groups.shares)
    width, positions = table.width, groups.positions
    block, sources = at(table.data, number * table.rows * width), at(slices.data, number * slices.rows * width)
    start, end = groups.spans[2 * share], groups.spans[2 * share + 1]
    while start < end:
        row, stop = table.indices[positions[start]], start
        while stop < end and table.indices[positions[stop]] == row:
            ahead = positions[min(stop + _AHEAD, end - 1)]
            _fetch_row(table, block, ahead)
            if looked_up:
                _fetch_row(slices, sources, ahead)
            stop += 1
        target = at(block, row * width)
        if stop == start + 1:  # most rows of a large table, and twice as quick
            position = positions[start]
            _add_row(target, at(sources, (slices.indices[position] if looked_up else position) * width), width)
        else:
            _add_total(target, slices, sources, looked_up, at(positions, start), stop - start)
        start = stop


@native
def _add_row(target: Pointer, term: Pointer, width: int) -> None:
    lanes = simd.lanes(target)
    for vector in range((width + lanes - 1) // lanes):
        column, left = vector * lanes, width - vector * lanes
        simd.store(target, column, left, simd.add(simd.load(target, column, left), simd.load(term, column, left)))


@native
def _add_total(
    target: Pointer, slices: Indexed, sources: Pointer, looked_up: bool, positions: Pointer, count: int
) -> None:
    lanes = simd.lanes(target)
    for vector in range((slices.width + lanes - 1) // lanes):
        column, left = vector * lanes, slices.width - vector * lanes
        terms = at(sources, column)
        total = _sum(slices, terms, looked_up, positions, min(count, _LONGEST_SUM), left)
        if count > _LONGEST_SUM:
            wide = simd.widened(total)
            for i in range(_LONGEST_SUM, count, _LONGEST_SUM):
                part = _sum(slices, terms, looked_up, at(positions, i), min(_LONGEST_SUM, count - i), left)
                wide = simd.add(wide, simd.widened(part))
            total = simd.narrowed(wide, total)
        simd.store(target, column, left, simd.add(simd.load(target, column, left), total))


@native
def _sum(slices: Indexed, terms: Pointer, looked_up: bool, positions: Pointer, count: int, left: int) -> Any:
    total = simd.zeros(terms)
    for i in range(count):
        row = slices.indices[positions[i]] if looked_up else positions[i]
        total = simd.add(total, simd.load(terms, row * slices.width, left))
    return total


@native
def list_segments(task: int, worker: int, lengths: Pointer, count: int, y: Pointer) -> None:
    for segment in range(count):
        for i in range(lengths[segment]):
            y[i] = segment
        y = at(y, lengths[segment])
