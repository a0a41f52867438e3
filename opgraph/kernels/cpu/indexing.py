"""The indexing family, on tensors of shape (blocks, rows, width). Indices have been checked before."""

import math
from typing import NamedTuple

from opgraph.kernels.cpu import calling, host, simd
from opgraph.kernels.cpu.calling import native
from opgraph.kernels.cpu.intrinsics import Pointer, as_word, at, prefetch_bytes, stack_words
from opgraph.kernels.storage import View, ceil_divide
from opgraph.kernels.work import Instruction, NativeLaunch

_AHEAD = 12  # rows, which is about as many as a core can have on their way from memory
_LONGEST_PREFETCH = 512
_LISTED = 1024
_CYCLES_A_ROW = 12


class Indexed(NamedTuple):
    """A table, and the rows of each of its blocks that are meant."""

    data: Pointer
    rows: int
    width: int
    prefetched: int
    """Bytes of a row. The hardware follows a longer one by itself."""
    indices: Pointer
    index_count: int


def _indexed(table: View, indices: View) -> Indexed:
    _, rows, width = table.shape
    return Indexed(table, rows, width, min(width * table.dtype.itemsize, _LONGEST_PREFETCH), indices, indices.size)


def _is_large(slices: View) -> bool:
    return host.worth_sharing(math.prod(slices.shape[:2]) * _CYCLES_A_ROW + slices.size / 4)


def take_launches(instruction: Instruction, threads: int) -> list[NativeLaunch]:
    (table, indices), (y,) = instruction.reads, instruction.outputs
    total, parallel = math.prod(y.shape[:2]), _is_large(y)
    per_task = ceil_divide(total, 4 * threads if parallel else 1)
    tasks = ceil_divide(total, per_task)
    return [calling.launch(take, _indexed(table, indices), y, total, per_task, tasks=tasks, parallel=parallel)]


def scatter_launches(instruction: Instruction, threads: int) -> list[NativeLaunch]:
    (indices, slices, *sources, table), (add,) = instruction.reads, instruction.attrs
    parallel = _is_large(slices._replace(shape=(table.shape[0], indices.size, table.shape[2])))
    shares = ceil_divide(threads, table.shape[0]) if parallel else 1
    kernel = scatter_add if add else scatter_set
    others = [_indexed(slices, *sources or [indices]), bool(sources)] if add else [slices]
    tasks = table.shape[0] * shares
    return [calling.launch(kernel, _indexed(table, indices), *others, shares, tasks=tasks, parallel=parallel)]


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
def _claim(task: int, table: Indexed, shares: int) -> tuple[int, int, int]:
    """A task owns a range of one block's rows, so repeated indices meet in one thread, in their order."""
    number, share = divmod(task, shares)
    return number, table.rows * share // shares, table.rows * (share + 1) // shares


@native
def scatter_set(task: int, worker: int, table: Indexed, slices: Pointer, shares: int) -> None:
    number, low, high = _claim(task, table, shares)
    for position in range(table.index_count):
        if low <= table.indices[position] < high:
            source = at(slices, (number * table.index_count + position) * table.width)
            target = at(table.data, (number * table.rows + table.indices[position]) * table.width)
            for j in range(table.width):
                target[j] = source[j]


@native
def scatter_add(task: int, worker: int, table: Indexed, slices: Indexed, looked_up: bool, shares: int) -> None:
    """The slices are in the order of the indices, unless they are `looked_up` by indices of their own."""
    number, low, high = _claim(task, table, shares)
    width, lanes, mine = table.width, simd.lanes(table.data), stack_words(_LISTED)
    block, sources = at(table.data, number * table.rows * width), at(slices.data, number * slices.rows * width)
    position = 0
    while position < table.index_count:
        count = 0
        while count < _LISTED and position < table.index_count:  # without a branch, which could not be predicted
            mine[count] = position
            count += (low <= table.indices[position]) & (table.indices[position] < high)
            position += 1
        start = 0
        while start < count:
            # A run of one index, such as a segment, is summed before it is added, which keeps a long sum accurate.
            row, stop = table.indices[mine[start]], start
            while stop < count and table.indices[mine[stop]] == row:
                ahead = mine[min(stop + _AHEAD, count - 1)]
                _fetch_row(table, block, ahead)
                if looked_up:
                    _fetch_row(slices, sources, ahead)
                    mine[stop] = slices.indices[mine[stop]]
                stop += 1
            for vector in range((width + lanes - 1) // lanes):
                column, left = vector * lanes, width - vector * lanes
                total = simd.load(sources, mine[start] * width + column, left)
                for i in range(start + 1, stop):
                    total = simd.add(total, simd.load(sources, mine[i] * width + column, left))
                cell = row * width + column
                simd.store(block, cell, left, simd.add(simd.load(block, cell, left), total))
            start = stop


@native
def list_segments(task: int, worker: int, lengths: Pointer, count: int, y: Pointer) -> None:
    for segment in range(count):
        for i in range(lengths[segment]):
            y[i] = segment
        y = at(y, lengths[segment])
