"""Running a loop tile by tile. Maps do so on their own, and matrix products as their epilogue.

A tile reduces only its own elements. The partial results are then combined in float64, which keeps long sums
accurate, and the same on any number of threads.
"""

import math
from collections.abc import Container, Sequence
from typing import NamedTuple

from opgraph.ir import math as m
from opgraph.ir.primitives.elementwise import Binary
from opgraph.kernels.buffers import Buffer, View, dense_strides
from opgraph.kernels.cpu import calling, host, simd
from opgraph.kernels.cpu.intrinsics import Pointer, at, call_kernel, stack_words
from opgraph.kernels.cpu.jit import native
from opgraph.kernels.cpu.loop_code import OPERAND_WORDS, body_address
from opgraph.kernels.instructions import Argument, Body, Instruction, Map
from opgraph.kernels.launches import Access, NativeLaunch, Word, access_of, address, bits_of
from opgraph.sizes import ceil_divide

_COMBINED_AT_ONCE = 512


class Tiles(NamedTuple):
    """A map over (*outer, rows, columns), cut into a grid of (*outer, row blocks, column blocks)."""

    body: int
    rows: int
    row_block: int
    columns: int
    column_block: int
    grid_ndim: int
    grid: Pointer
    operand_count: int
    operands: Pointer
    """For each: the three words that the body takes for the first tile, then its strides along the grid."""


def cut(
    work: Map, row_block: int, column_block: int, stationary: Container[Buffer] = ()
) -> tuple[Tiles, list[NativeLaunch]]:
    """The tiles of a map with at least two axes, and the launches that finish its reductions.

    A `stationary` buffer is scratch memory: every tile uses the same part of it.
    """
    *outer, rows, columns = work.shape
    blocks = [*(1 for _ in outer), row_block, column_block]
    grid = [*outer, _block_count(rows, row_block), _block_count(columns, column_block)]
    words: list[Word] = []
    accesses: list[Access] = []
    finishers = []
    for x in work.inputs:
        words += _words(x, blocks, [0] * len(grid), stationary)
        accesses.append(access_of(x))
    for y, (_, reduction) in zip(work.outputs, work.body.results, strict=True):
        part_strides = [0] * len(grid)
        if reduction:
            parts = [1 if stride else count for stride, count in zip(y.strides, grid, strict=True)]
            partial = View.allocate((math.prod(parts), y.buffer.size), y.dtype)
            finisher = _finisher(reduction, partial, y)  # loaded even if unused, as a larger batch may need it
            if math.prod(parts) != 1:
                finishers.append(finisher)
                y = y._replace(buffer=partial.buffer)
                steps = zip(dense_strides(parts), parts, strict=True)
                part_strides = [step * partial.shape[1] if count != 1 else 0 for step, count in steps]
        words += _words(y, blocks, part_strides, stationary)
        accesses.append(access_of(y) if reduction or y.strides[-1] else "dense")
    body = body_address(work.body, tuple(accesses))
    return Tiles(body, rows, row_block, columns, column_block, len(grid), grid, len(accesses), words), finishers


def _block_count(size: int, block: int) -> int:
    """A free size that is its own block gives a plain 1, and not a division to be made for each new size."""
    return 1 if size == block else ceil_divide(size, block)


def cut_epilogue(
    product: Instruction, epilogue: Map | None, scratch: View, stride: int, row_block: int, column_block: int
) -> tuple[Tiles, int, list[NativeLaunch]]:
    """`cut` for a product's epilogue, which by default is a copy, and reads the product's block from `scratch`.

    Between the tiles and the launches, it returns which of the operands that block is.
    """
    c = product.primitive.matrices(product.outputs[0])
    body_address(Body.copy_of(c.dtype), ("dense", "dense"))  # another batch size may need it, and must compile nothing
    epilogue = epilogue or Map(Body.copy_of(c.dtype), c.shape, [c], [c])
    (operand,) = (i for i, x in enumerate(epilogue.inputs) if isinstance(x, View) and x.buffer is c.buffer)
    block = View(scratch.buffer, c.shape[-2:], (stride, 1)).broadcast_to(c.shape)
    inputs = [*epilogue.inputs[:operand], block, *epilogue.inputs[operand + 1 :]]
    tiles, finishers = cut(epilogue._replace(inputs=inputs), row_block, column_block)
    return tiles, operand, finishers


def _words(
    x: Argument, blocks: Sequence[int], part_strides: Sequence[int], stationary: Container[Buffer]
) -> list[Word]:
    if not isinstance(x, View):
        return [bits_of(x), *[0] * (2 + len(blocks))]
    blocks = [0] * len(blocks) if x.buffer in stationary else blocks
    along_grid = (stride * block + part for stride, block, part in zip(x.strides, blocks, part_strides, strict=True))
    return [address(x), *(stride * x.dtype.itemsize for stride in (*x.strides[-2:], *along_grid))]


@native
def locate_tile(tiles: Tiles, tile: int, words: Pointer) -> tuple[int, int]:
    """Writes the body's three words for each operand, and returns the tile's rows and columns."""
    entry_words = OPERAND_WORDS + tiles.grid_ndim
    for k in range(tiles.operand_count):
        entry = at(tiles.operands, k * entry_words)
        first = OPERAND_WORDS * k
        words[first], words[first + 1], words[first + 2] = entry[0], entry[1], entry[2]
    rows, columns = tiles.rows, tiles.columns
    axis = tiles.grid_ndim
    while tile:
        axis -= 1
        tile, index = divmod(tile, tiles.grid[axis])
        if axis == tiles.grid_ndim - 1:
            columns -= index * tiles.column_block
        elif axis == tiles.grid_ndim - 2:
            rows -= index * tiles.row_block
        for k in range(tiles.operand_count):
            words[OPERAND_WORDS * k] += index * tiles.operands[k * entry_words + OPERAND_WORDS + axis]
    return min(rows, tiles.row_block), min(columns, tiles.column_block)


def _finisher(reduction: Binary, partial: View, y: View) -> NativeLaunch:
    parts, size = partial.shape
    tasks, parallel = ceil_divide(size, _COMBINED_AT_ONCE), host.worth_sharing(partial.size)
    if reduction is m.add:
        return calling.launch(sum_parts, partial, y, parts, size, tasks=tasks, parallel=parallel)
    greatest = reduction is m.maximum
    return calling.launch(best_of_parts, partial, y, parts, size, greatest, tasks=tasks, parallel=parallel)


@native
def sum_parts(task: int, worker: int, partial: Pointer, y: Pointer, parts: int, size: int) -> None:
    for i in range(task * _COMBINED_AT_ONCE, min(size, (task + 1) * _COMBINED_AT_ONCE), simd.lanes(y)):
        total = simd.widened(simd.zeros(y))
        for part in range(parts):
            total = simd.add(total, simd.widened(simd.load(partial, part * size + i, size - i)))
        simd.store(y, i, size - i, simd.narrowed(total, simd.zeros(y)))


@native
def best_of_parts(task: int, worker: int, partial: Pointer, y: Pointer, parts: int, size: int, greatest: bool) -> None:
    for i in range(task * _COMBINED_AT_ONCE, min(size, (task + 1) * _COMBINED_AT_ONCE)):
        best = partial[i]
        for part in range(1, parts):
            value = partial[part * size + i]
            if value != value or (value > best if greatest else value < best):
                best = value
        y[i] = best


@native
def run_tiles(task: int, worker: int, tiles: Tiles, count: int, per_task: int) -> None:
    words = stack_words(OPERAND_WORDS * tiles.operand_count)
    for tile in range(task * per_task, min(count, (task + 1) * per_task)):
        rows, columns = locate_tile(tiles, tile, words)
        call_kernel(tiles.body, words, rows, columns)
