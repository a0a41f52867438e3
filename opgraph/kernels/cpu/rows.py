"""Maps that take turns on each block of rows, while it is in the cache.

Each map is over (*outer, rows, lines, columns), where a row is usually one line. Its turn on a block is a *stage*.
"""

import itertools
import math

from opgraph.kernels.buffers import Buffer, View, coalesce
from opgraph.kernels.cpu import calling, host, maps
from opgraph.kernels.cpu.intrinsics import Pointer, at, call_kernel, stack_words
from opgraph.kernels.cpu.jit import native
from opgraph.kernels.cpu.loop_code import OPERAND_WORDS, ROWS_AHEAD
from opgraph.kernels.cpu.tiles import Tiles, cut, locate_tile
from opgraph.kernels.instructions import Map, RowMaps
from opgraph.kernels.launches import NativeLaunch, Word
from opgraph.sizes import ceil_divide, estimate, lifted

_BLOCK_ELEMENTS = 4096  # so that a few tensors' blocks fit the first-level cache
# Of a block that is summed over its rows. Fewer leave many partial sums to add, and more lose accuracy in float32.
_SUMMED_ROWS = 32, 128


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
        worker_strides = [x.strides[0] * x.dtype.itemsize if x else 0 for x in operands]
        words, _ = calling.pack((tiles, worker_strides))
        stages.append(words)
        finishers += own
    starts = list(itertools.accumulate(map(len, stages), initial=0))
    count = math.prod(outer) * ceil_divide(rows, block)
    vectors = math.prod(outer) * rows * maps.vectors_of_a_row(longest)
    parallel = host.worth_sharing(vectors, sum(maps.cycles_of_a_vector(each) for each in loops if each.shape[-1] != 1))
    per_task = maps.tiles_per_task(count, parallel, threads)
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
    """A block of y for each worker, with a gap so that none writes or prefetches the next one's cache lines."""
    length = math.prod(size for size, stride in zip(y.shape[-2:], y.strides[-2:], strict=True) if stride)
    size = host.in_odd_lines((block + ROWS_AHEAD) * length + host.CACHE_LINE, y.dtype)
    return View.allocate((threads, size), y.dtype)


def _in_scratch(loop: Map, scratch: dict[Buffer, View]) -> Map:
    return loop.with_views(
        loop.shape, lambda x: x._replace(buffer=scratch[x.buffer].buffer) if x.buffer in scratch else x
    )


def _tiles(loop: Map, block: int, has_lines: bool, stationary: set[Buffer]) -> tuple[Tiles, list[NativeLaunch]]:
    """A tile for each block. A map of one column, which works on the rows' statistics, is vectorised across rows."""
    *outer, rows, lines, columns = range(len(loop.shape))
    if has_lines:
        return cut(loop, loop.shape[lines], loop.shape[columns], stationary)
    is_one_column = loop.shape[columns] == 1
    kept = [*outer, lines, rows] if is_one_column else [*outer, rows, columns]
    flat = loop.with_views([loop.shape[axis] for axis in kept], lambda x: x.transpose(kept))
    if math.prod(flat.shape) == 1:  # dense strides let a single row use the same machine code as many
        inputs = [x._replace(strides=(*x.strides[:-1], 1)) if isinstance(x, View) else x for x in flat.inputs]
        flat = flat._replace(inputs=inputs)
    return cut(flat, 1, block, stationary) if is_one_column else cut(flat, block, loop.shape[columns], stationary)


_, _STAGE_KINDS = calling.pack((Tiles(0, 0, 0, 0, 0, 0, [], 0, []), []))  # every stage's are the same
_stage_at = calling.unpacker(_STAGE_KINDS)


@native
def run_rows(
    task: int, worker: int, stages: int, starts: Pointer, words: Pointer, most_operands: int, count: int, per_task: int
) -> None:
    operands = stack_words(OPERAND_WORDS * most_operands)
    for block in range(task * per_task, min(count, (task + 1) * per_task)):
        for stage in range(stages):
            tiles, worker_strides = _stage_at(at(words, starts[stage]))
            rows, columns = locate_tile(tiles, block, operands)
            for operand in range(tiles.operand_count):
                operands[OPERAND_WORDS * operand] += worker * worker_strides[operand]
            call_kernel(tiles.body, operands, rows, columns)
