"""The matrix product, on views with any strides. Convolutions and both their gradients are such products.

A task computes one block of the result in scratch memory, then runs the epilogue's formula on it while it is
still in the cache. B is packed into panels. A is read where it lies, through lists of offsets.
"""

from typing import NamedTuple

from opgraph.kernels.cpu import calling, host, product_blocks, simd
from opgraph.kernels.cpu.axes import Axes, axes_of, list_offsets, offset_of
from opgraph.kernels.cpu.calling import native
from opgraph.kernels.cpu.intrinsics import Pointer, as_word, at, stack_words
from opgraph.kernels.cpu.product_blocks import DEPTH_BLOCK, MOST_ROWS, MOST_VECTORS
from opgraph.kernels.cpu.register_tile import TALLEST, WIDEST, multiply_panel, transpose_square
from opgraph.kernels.cpu.tiles import Tiles, cut, run_tile
from opgraph.kernels.storage import View, ceil_divide
from opgraph.kernels.work import Formula, Instruction, Map, NativeLaunch, Product

_MOST_LANES = host.VECTOR_BYTES // 4
_WHOLE, _PARTS, _ADD_PARTS = range(3)


class Matrices(NamedTuple):
    """A batch of matrices, whose lines are the rows of A or the columns of B."""

    data: Pointer
    batch: Axes
    lines: Axes
    depth: Axes


class Scratch(NamedTuple):
    panels: Pointer
    blocks: Pointer
    block_size: int
    block_stride: int


class Depth(NamedTuple):
    total: int
    chunk: int
    chunks: int


def launches(product: Instruction, epilogue: Map | None, threads: int) -> list[NativeLaunch]:
    (a, b), (c,) = product.reads, product.outputs
    counts = Product(*product.attrs)
    batch, rows, columns = shape = counts.result_shape(c)
    depth, lanes = a.size // (batch * rows), host.lanes(c.dtype)
    vectors = ceil_divide(columns, lanes)
    parallel = host.worth_sharing(product_blocks.cycles(batch, rows, vectors, depth))
    blocks = product_blocks.choose(batch, rows, vectors, depth, threads if parallel else 1)

    stride = (blocks.vectors | 1) * lanes  # odd, so that rows do not compete for a few cache sets
    block_size = (blocks.rows + TALLEST) * stride
    chunks = ceil_divide(depth, blocks.depth)
    results = batch * ceil_divide(rows, blocks.rows) * ceil_divide(vectors, blocks.vectors)
    workers = threads if parallel else 1
    memory = View.allocate((workers if chunks == 1 else results * chunks, block_size), c.dtype)
    scratch = Scratch(View.allocate((workers, DEPTH_BLOCK, WIDEST * lanes), c.dtype), memory, block_size, stride)

    whole = View(c.buffer, shape, (rows * columns, columns, 1))
    copy = Map(Formula((c.dtype.name,), (), ((0, None),)), shape, [whole], [whole])
    cut(copy, rows, columns)  # another batch size may need this epilogue, and must compile nothing
    epilogue = epilogue or copy
    (operand,) = (i for i, x in enumerate(epilogue.inputs) if isinstance(x, View) and x.buffer is c.buffer)
    inputs = [*epilogue.inputs[:operand], View(memory.buffer, shape, (0, stride, 1)), *epilogue.inputs[operand + 1 :]]
    tiles, finishers = cut(epilogue._replace(inputs=inputs), blocks.rows, blocks.vectors * lanes)

    left, right = (
        Matrices(x, *(axes_of(x.shape[each], x.strides[each]) for each in axes))
        for x, axes in zip((a, b), counts.operand_axes(b.ndim), strict=True)
    )
    arguments = left, right, Depth(depth, blocks.depth, chunks), scratch, tiles, operand
    phases = [(_WHOLE, results)] if chunks == 1 else [(_PARTS, results * chunks), (_ADD_PARTS, results)]
    return [
        calling.launch(matrix_product, phase, *arguments, tasks=tasks, parallel=parallel) for phase, tasks in phases
    ] + finishers


@native
def matrix_product(
    task: int,
    worker: int,
    phase: int,
    a: Matrices,
    b: Matrices,
    depth: Depth,
    scratch: Scratch,
    tiles: Tiles,
    operand: int,
) -> None:
    lanes = simd.lanes(a.data)
    words = stack_words(3 * tiles.operand_count)
    if phase == _ADD_PARTS:
        c = at(scratch.blocks, task * depth.chunks * scratch.block_size)
        rows = min(tiles.row_block, tiles.rows - task // tiles.grid[2] % tiles.grid[1] * tiles.row_block)
        vectors = (
            min(tiles.column_block, tiles.columns - task % tiles.grid[2] * tiles.column_block) + lanes - 1
        ) // lanes
        for row in range(rows):
            for vector in range(vectors):
                cell = row * scratch.block_stride + vector * lanes
                total = simd.zeros(c)
                for chunk in range(depth.chunks):
                    total = simd.add(total, simd.load(c, chunk * scratch.block_size + cell, lanes))
                simd.store(c, cell, lanes, total)
    else:
        c = at(scratch.blocks, (worker if phase == _WHOLE else task) * scratch.block_size)
        panel = at(scratch.panels, worker * DEPTH_BLOCK * WIDEST * lanes)
        tile, chunk = divmod(task, depth.chunks)
        first = chunk * depth.chunk
        _multiply_block(a, b, tiles, tile, first, min(first + depth.chunk, depth.total), panel, c, scratch.block_stride)
    if phase != _PARTS:
        run_tile(tiles, task, words, operand, as_word(c))


@native
def _multiply_block(
    a: Matrices, b: Matrices, tiles: Tiles, tile: int, first: int, stop: int, panel: Pointer, c: Pointer, c_stride: int
) -> None:
    lanes = simd.lanes(c)
    a_rows, b_columns = stack_words(MOST_ROWS + TALLEST), stack_words(MOST_VECTORS * _MOST_LANES)
    a_depth, b_depth = stack_words(DEPTH_BLOCK), stack_words(DEPTH_BLOCK)
    tile, column_block = divmod(tile, tiles.grid[2])
    matrix, row_block = divmod(tile, tiles.grid[1])
    first_row, first_column = row_block * tiles.row_block, column_block * tiles.column_block
    rows, columns = (
        min(tiles.row_block, tiles.rows - first_row),
        min(tiles.column_block, tiles.columns - first_column),
    )
    vectors = (columns + lanes - 1) // lanes

    # Tiles overhang the edges. They repeat the last line there, and the epilogue ignores the result.
    list_offsets(a.lines, first_row, rows, a_rows)
    for row in range(rows, rows + TALLEST):
        a_rows[row] = a_rows[rows - 1]
    list_offsets(b.lines, first_column, columns, b_columns)
    for column in range(columns, vectors * lanes):
        b_columns[column] = b_columns[columns - 1]
    left, right = at(a.data, offset_of(a.batch, matrix)), at(b.data, offset_of(b.batch, matrix))

    level = first
    while level < stop:
        blocks_left = (stop - level + DEPTH_BLOCK - 1) // DEPTH_BLOCK
        count = min(stop - level, ((stop - level - 1) // (blocks_left * lanes) + 1) * lanes)
        list_offsets(a.depth, level, count, a_depth)
        list_offsets(b.depth, level, count, b_depth)
        done = 0
        while done < vectors:
            panels_left = (vectors - done + WIDEST - 1) // WIDEST
            width = (vectors - done + panels_left - 1) // panels_left
            _pack(b, right, at(b_columns, done * lanes), columns - done * lanes, b_depth, count, panel, width)
            multiply_panel(
                left, a_rows, rows, a_depth, count, panel, width, at(c, done * lanes), c_stride, level > first
            )
            done += width
        level += count


@native
def _pack(
    b: Matrices,
    matrix: Pointer,
    column_offsets: Pointer,
    columns: int,
    depth_offsets: Pointer,
    depth: int,
    panel: Pointer,
    width: int,
) -> None:
    lanes = simd.lanes(panel)
    stride = width * lanes
    packed = 0
    if b.lines.ndim == 1 and b.lines.strides[0] == 1:
        packed = depth
        for k in range(depth):
            source = at(matrix, column_offsets[0] + depth_offsets[k])
            for j in range(width):
                simd.store(panel, k * stride + j * lanes, lanes, simd.load(source, j * lanes, columns - j * lanes))
    elif b.depth.ndim == 1 and b.depth.strides[0] == 1:
        packed = depth - depth % lanes
        for j in range(width):
            for square in range(packed // lanes):
                k = square * lanes
                transpose_square(
                    at(matrix, depth_offsets[k]),
                    at(column_offsets, j * lanes),
                    at(panel, k * stride + j * lanes),
                    stride,
                )
    for k in range(packed, depth):
        for j in range(stride):
            panel[k * stride + j] = matrix[column_offsets[j] + depth_offsets[k]]
