"""The indexing family, on tensors of shape (blocks, rows, width). Indices have been checked before."""

from typing import Any

import numpy as np

from opgraph.dtypes import DType
from opgraph.kernels.buffers import View
from opgraph.kernels.cuda import maps
from opgraph.kernels.cuda.launching import Function, Kernel, raw, refused
from opgraph.kernels.cuda.machine import BLOCK, atomic_add, atomic_max, cuda, device_function, load, store
from opgraph.kernels.instructions import Instruction
from opgraph.kernels.launches import DeviceLaunch

_RUN = 64  # neighbours with one index are summed before the atomic, which spares contention


def take_launches(instruction: Instruction) -> list[DeviceLaunch]:
    (table, indices), (y,) = instruction.reads, instruction.outputs
    return [Kernel(_taking, (raw(y),)).over(y.size, table, y, indices, indices.size, *table.shape[1:])]


def scatter_launches(instruction: Instruction) -> list[DeviceLaunch]:
    indices, slices, *sources, table = instruction.reads
    blocks, rows, width = table.shape
    lookup, count = (indices, indices.size, rows, width), blocks * indices.size * width
    winners = View.allocate([rows], indices.dtype)  # each row's last position among the indices
    elections = [Kernel(_electing).over(indices.size, indices, winners, reset) for reset in (1, 0)]
    if not instruction.primitive.add:
        setting = Kernel(_writing, (raw(table), raw(table), False))
        return [*elections, setting.over(count, table, slices, winners, *lookup)]
    # A row's terms are summed in 64 bits before they meet the table, whose values would round each small one away.
    totals = View.allocate([count], np.dtype(np.float64 if table.dtype.kind == "f" else np.int64))
    dtypes, terms = (table.dtype, totals.dtype), (slices, sources[0] if sources else 0, slices.shape[1])
    summing = Kernel(_summing, dtypes).over(count, totals, winners, *terms, *lookup)
    adding = Kernel(_writing, (*dtypes, True)).over(count, table, totals, winners, *lookup)
    return [*elections, *maps.clearing(totals), summing, adding]


def segments_launches(instruction: Instruction) -> list[DeviceLaunch]:
    lengths = instruction.reads[0]
    return [Kernel(_listing_segments).launch(lengths, lengths.size, instruction.outputs[0], blocks=1)]


@device_function
def _locate(index: int, indices: int, positions: int, rows: int, width: int) -> Any:
    """For an element of the slices: its position among the indices, its row, and its place in the table."""
    rest, column = divmod(index, width)
    block, position = divmod(rest, positions)
    row = load(np.int64, indices, position)
    return position, row, (block * rows + row) * width + column


def _taking(dtype: DType) -> Function:
    number = dtype.type

    def take(index: int, table: int, y: int, *lookup: int) -> None:
        store(number, y, index, load(number, table, _locate(index, *lookup)[2]))

    return take


def _summing(dtype: DType, wide_dtype: DType) -> Function:
    """Leaves each row's total at its last position. Without `sources`, the slices are in the indices' order."""
    number, wide = dtype.type, wide_dtype.type

    def total(index: int, totals: int, winners: int, slices: int, sources: int, source_rows: int, *lookup: int) -> None:
        indices, positions, _, width = lookup
        position, row, _ = _locate(index, *lookup)
        if position % _RUN == 0 or load(np.int64, indices, position - 1) != row:
            cell = index + (load(np.int64, winners, row) - position) * width
            first_cell = index // (positions * width) * source_rows * width + index % width
            run, stop = wide(0), min(positions, position + _RUN - position % _RUN)
            while position < stop and load(np.int64, indices, position) == row:
                source = load(np.int64, sources, position) if sources else position
                run += wide(load(number, slices, first_cell + source * width))
                position += 1
            atomic_add(wide, totals, cell, run)

    return total


def _writing(dtype: DType, slices_dtype: DType, adds: bool) -> Function:
    number, wide = dtype.type, slices_dtype.type

    def write(index: int, table: int, slices: int, winners: int, *lookup: int) -> None:
        position, row, cell = _locate(index, *lookup)
        if load(np.int64, winners, row) == position:
            value = load(wide, slices, index)
            store(number, table, cell, number(wide(load(number, table, cell)) + value) if adds else number(value))

    return write


def _electing() -> Function:
    def elect(position: int, indices: int, winners: int, reset: int) -> None:
        if reset:
            store(np.int64, winners, load(np.int64, indices, position), 0)
        else:
            atomic_max(np.int64, winners, load(np.int64, indices, position), position)

    return elect


def _listing_segments() -> Function:
    def list_segments(status: int, lengths: int, count: int, y: int) -> None:
        if refused(status):
            return
        totals, thread = cuda.shared.array(BLOCK, np.int64), np.int64(cuda.threadIdx.x)
        first, stop = count * thread // BLOCK, count * (thread + 1) // BLOCK
        totals[thread] = 0
        for segment in range(first, stop):
            totals[thread] += load(np.int64, lengths, segment)
        cuda.syncthreads()
        row = 0
        for earlier in range(thread):
            row += totals[earlier]
        for segment in range(first, stop):
            for _ in range(load(np.int64, lengths, segment)):
                store(np.int64, y, row, segment)
                row += 1

    return list_segments
