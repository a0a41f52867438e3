"""Maps that take turns on each block of rows, while it is in the cache."""

import itertools
import math
from typing import Any

from opgraph.kernels.buffers import Buffer, View, coalesce
from opgraph.kernels.cpu import calling, host, maps
from opgraph.kernels.cpu.intrinsics import Pointer, at, call_kernel, stack_words
from opgraph.kernels.cpu.jit import native
from opgraph.kernels.cpu.loop_code import ROWS_AHEAD
from opgraph.kernels.cpu.tiles import Tiles, cut, locate_tile
from opgraph.kernels.instructions import Map, RowMaps
from opgraph.kernels.launches import NativeLaunch, Word
from opgraph.sizes import ceil_divide, estimate, lifted, select

_BLOCK_ELEMENTS = 4096  # so that a few tensors' blocks fit the first-level cache
_SUMMED_ROWS = 32, 128  # with fewer, adding up the blocks' sums costs much. More would overfill a float32 accumulator.
_TASKS_PER_THREAD = 8


def launches(work: RowMaps, threads: int) -> list[NativeLaunch]:
    loops = _with_fewest_axes(work.maps)
    *outer, rows, _, _ = loops[0].shape
    has_lines = any(each.shape[-2] != 1 for each in loops)
    sums_rows = any(not y.strides[-3] for each in loops for y in each.reductions)
    longest = max((each.shape[-2] * each.shape[-1] for each in loops), key=estimate)
    block = 1 if has_lines else _row_block(rows, longest, int(sums_rows))
    written = {y.buffer: y for each in loops for y in each.outputs if y.buffer in work.private}
    scratch = {buffer: _scratch_for(y, block, threads) for buffer, y in written.items()}

    stages: list[list[Word]] = []
    finishers = []
    for loop in loops:
        tiles, own = _tiles(_in_scratch(loop, scratch), block, has_lines, {each.buffer for each in scratch.values()})
        operands = (scratch.get(x.buffer) if isinstance(x, View) else None for x in [*loop.inputs, *loop.outputs])
        stages.append(calling.pack((tiles, [x.strides[0] * x.dtype.itemsize if x else 0 for x in operands]))[0])
        finishers += own
    starts = list(itertools.accumulate(map(len, stages), initial=0))
    count = math.prod(outer) * ceil_divide(rows, block)
    vectors = math.prod(outer) * rows * (ceil_divide(longest, host.VECTOR_BYTES // 4) + 2)
    parallel = host.worth_sharing(vectors, sum(maps.cycles_of_a_vector(each) for each in loops if each.shape[-1] != 1))
    per_task = select(parallel, ceil_divide(count, threads * _TASKS_PER_THREAD), count)
    most_operands = max(len(each.inputs) + len(each.outputs) for each in loops)
    arguments = len(stages), starts, [*itertools.chain(*stages)], most_operands, count, per_task
    return [calling.launch(run_rows, *arguments, tasks=ceil_divide(count, per_task), parallel=parallel), *finishers]


def _with_fewest_axes(loops: list[Map]) -> list[Map]:
    views = [x for each in loops for x in [*each.inputs, *each.outputs] if isinstance(x, View)]
    sizes, strides = coalesce(loops[0].shape[:-2], [x.strides[:-2] for x in views])
    merged = {
        x: x._replace(shape=(*sizes, *x.shape[-2:]), strides=(*own, *x.strides[-2:]))
        for x, own in zip(views, strides, strict=True)
    }
    return [each.with_views((*sizes, *each.shape[-2:]), merged.__getitem__) for each in loops]


@lifted
def _row_block(rows: int, length: int, sums_rows: int) -> int:
    fewest, most = _SUMMED_ROWS if sums_rows else (1, _BLOCK_ELEMENTS)
    return min(max(_BLOCK_ELEMENTS // length, fewest), most, rows)


def _scratch_for(y: View, block: int, threads: int) -> View:
    """With a gap, so that no worker writes or prefetches a cache line of the next."""
    length = math.prod(size for size, stride in zip(y.shape[-2:], y.strides[-2:], strict=True) if stride)
    return View.allocate(
        (threads, host.in_odd_lines((block + ROWS_AHEAD) * length + host.CACHE_LINE, y.dtype)), y.dtype
    )


def _in_scratch(loop: Map, scratch: dict[Buffer, View]) -> Map:
    return loop.with_views(
        loop.shape, lambda x: x._replace(buffer=scratch[x.buffer].buffer) if x.buffer in scratch else x
    )


def _tiles(loop: Map, block: int, has_lines: bool, stationary: set[Buffer]) -> tuple[Tiles, list[NativeLaunch]]:
    """One for each block. Statistics, which have one column, run along the rows instead."""
    *outer, rows, lines, columns = range(len(loop.shape))
    if has_lines:
        return cut(loop, loop.shape[lines], loop.shape[columns], stationary)
    kept = [*outer, lines, rows] if loop.shape[-1] == 1 else [*outer, rows, columns]
    flat = loop.with_views([loop.shape[axis] for axis in kept], lambda x: x.transpose(kept))
    if math.prod(flat.shape) == 1:  # so that one row needs no code of its own
        inputs = [x._replace(strides=(*x.strides[:-1], 1)) if isinstance(x, View) else x for x in flat.inputs]
        flat = flat._replace(inputs=inputs)
    return cut(flat, 1, block, stationary) if loop.shape[-1] == 1 else cut(flat, block, loop.shape[-1], stationary)


_STAGE: Any = Tiles(0, 0, 0, 0, 0, 0, [], 0, []), []
_stage_at = calling.unpacker(calling.pack(_STAGE)[1])


@native
def run_rows(
    task: int, worker: int, stages: int, starts: Pointer, words: Pointer, most_operands: int, count: int, per_task: int
) -> None:
    operands = stack_words(3 * most_operands)
    for block in range(task * per_task, min(count, (task + 1) * per_task)):
        for stage in range(stages):
            tiles, worker_strides = _stage_at(at(words, starts[stage]))
            rows, columns = locate_tile(tiles, block, operands)
            for operand in range(tiles.operand_count):
                operands[3 * operand] += worker * worker_strides[operand]
            call_kernel(tiles.body, operands, rows, columns)
