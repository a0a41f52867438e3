"""The map family: elementwise functions, copies, fills and reductions, at any strides."""

import math

from opgraph.kernels.buffers import View, coalesce
from opgraph.kernels.cpu import calling, host, interleaving, operations, transposing
from opgraph.kernels.cpu.tiles import cut, run_tiles
from opgraph.kernels.instructions import Body, Map
from opgraph.kernels.launches import NativeLaunch
from opgraph.sizes import ceil_divide, estimate, lifted, select

_TILE = 8192  # elements
_SUMMED_COLUMNS = 512  # of a tile that is reduced down its rows
_LONGEST_SUM = 256  # terms in one float32 accumulator
_TRANSPOSED_COLUMNS = 32  # cache lines that a strided operand touches in one row
_FEWEST_STRIDED_COLUMNS = 8
_TASKS_PER_THREAD = 8


def launches(work: Map, threads: int) -> list[NativeLaunch]:
    work = work.in_memory_order()
    x, y = work.inputs[0], work.outputs[0]
    is_copy = work.body == Body.copy_of(y.dtype)
    if is_copy and isinstance(x, View) and (copy := transposing.copy_launch(x, y) or interleaving.copy_launch(x, y)):
        return [copy]
    work, copies = _with_inputs_in_order(work)
    work = _arranged(work)
    tiles, finishers = cut(work, *_blocks(work))
    count = math.prod(tiles.grid)
    vectors = math.prod(work.shape[:-1]) * vectors_of_a_row(work.shape[-1])
    parallel = host.worth_sharing(vectors, cycles_of_a_vector(work))
    per_task = tiles_per_task(count, parallel, threads)
    launch = calling.launch(run_tiles, tiles, count, per_task, tasks=ceil_divide(count, per_task), parallel=parallel)
    return [*copies, launch, *finishers]


def _with_inputs_in_order(work: Map) -> tuple[Map, list[NativeLaunch]]:
    """The map on transposed copies of the inputs that lie in another order, and the launches that make those."""
    copies, moved = [], {}
    for x in work.stored[len(work.outputs) :]:
        if x.strides[-1:] != (1,) and (copy := transposing.copy_launch(x, target := View.allocate(x.shape, x.dtype))):
            copies.append(copy)
            moved[x] = target
    return work.with_views(work.shape, lambda x: moved.get(x, x)), copies


def tiles_per_task(count: int, parallel: int, threads: int) -> int:
    return select(parallel, ceil_divide(count, threads * _TASKS_PER_THREAD), count)


def vectors_of_a_row(length: int) -> int:
    """To estimate its cost. Starting a row takes as long as two vectors."""
    return ceil_divide(length, host.VECTOR_BYTES // 4) + 2


def cycles_of_a_vector(work: Map) -> float:
    moving = sum(1.5 if abs(view.strides[-1]) <= 1 else 12 for view in work.stored)
    computing = sum(operations.cycles(operation.primitive, operation.dtype) for operation in work.body.operations)
    return moving + computing


def _arranged(work: Map) -> Map:
    """The same map over as few axes as can be, of which the last two make the best tile."""
    views = [x for x in [*work.inputs, *work.outputs] if isinstance(x, View)]
    sizes, strides = coalesce(work.shape, [view.strides for view in views])
    if len(sizes) == 1:
        sizes, strides = [1, *sizes], [[0, *each] for each in strides]
    merged = dict(zip(views, map(tuple, strides), strict=True))
    work = work.with_views(sizes, lambda view: view._replace(shape=tuple(sizes), strides=merged[view]))
    *order, columns = range(len(sizes))
    order.sort(key=lambda axis: _merit_as_rows(work, axis))
    is_strided = any(abs(view.strides[-1]) > 1 for view in work.stored)
    if is_strided and estimate(sizes[columns]) < _FEWEST_STRIDED_COLUMNS <= estimate(sizes[order[-1]]):
        order[-1], columns = columns, order[-1]  # a transpose gathers or scatters either way, so take long rows
    return work.with_views([sizes[axis] for axis in [*order, columns]], lambda view: view.transpose([*order, columns]))


def _merit_as_rows(work: Map, axis: int) -> tuple[int, ...]:
    """Best is an axis that is reduced, then one along which a strided operand is contiguous, then a long one."""
    reduced = any(y.strides[-1] and not y.strides[axis] for y in work.reductions)
    transposed = any(abs(view.strides[-1]) > 1 and abs(view.strides[axis]) == 1 for view in work.stored)
    size = estimate(work.shape[axis])
    return size if reduced else 0, transposed, min(size, 8)


def _blocks(work: Map) -> tuple[int, int]:
    """The rows and the columns of a tile."""
    rows, columns = work.shape[-2:]
    reductions = work.reductions
    if rows > 1 and any(y.strides[-1] and not y.strides[-2] for y in reductions):
        return _fitted(rows, columns, _LONGEST_SUM // 2, _SUMMED_COLUMNS, _SUMMED_COLUMNS * _LONGEST_SUM)
    widest = _LONGEST_SUM * 16 if reductions else _TILE
    if rows > 1 and any(abs(estimate(x.strides[-1])) > abs(estimate(x.strides[-2])) > 0 for x in work.stored):
        widest = _TRANSPOSED_COLUMNS
    tallest = _LONGEST_SUM if any(not y.strides[-2] for y in reductions) else _TILE
    return _fitted(rows, columns, tallest, widest, _TILE)


@lifted
def _fitted(rows: int, columns: int, tallest: int, widest: int, largest: int) -> tuple[int, int]:
    column_block = min(columns, widest)
    return _even_block(rows, min(tallest, largest // column_block)), column_block


def _even_block(size: int, largest: int) -> int:
    """The smallest block that cuts `size` into as few pieces as `largest` does."""
    return ceil_divide(size, ceil_divide(size, largest))
