"""The matrix product, on views with any strides. Convolutions and both their gradients are such products.

A task computes one block of the result in scratch memory, then runs the epilogue's formula on it while it is
still in the cache. B is packed into panels. A is read where it lies, through lists of offsets.
"""

from typing import NamedTuple

from opgraph.kernels.cpu import calling, host, product_blocks, simd
from opgraph.kernels.cpu.axes import list_offsets, offset_of
from opgraph.kernels.cpu.calling import native
from opgraph.kernels.cpu.intrinsics import Pointer, as_word, at, call_kernel, stack_words
from opgraph.kernels.cpu.packing import Matrices, matrices_of, pack_panels
from opgraph.kernels.cpu.product_blocks import DEPTH_BLOCK, MOST_ROWS
from opgraph.kernels.cpu.register_tile import TALLEST, Left, Matrix, multipliers, multiply_panel
from opgraph.kernels.cpu.tiles import Tiles, cut_epilogue, locate_tile
from opgraph.kernels.storage import View, ceil_divide
from opgraph.kernels.work import Instruction, Map, NativeLaunch, Product

_WHOLE, _PARTS, _ADD_PARTS = range(3)


class Scratch(NamedTuple):
    b_blocks: Pointer
    b_size: int
    blocks: Pointer
    block_size: int
    block_stride: int


class Depth(NamedTuple):
    total: int
    chunk: int
    chunks: int
    block: int


def launches(product: Instruction, epilogue: Map | None, threads: int) -> list[NativeLaunch]:
    (a, b), (c,) = product.reads, product.outputs
    batch, rows, columns = product.result_shape
    depth, lanes = product.depth, host.lanes(c.dtype)
    vectors, packed = ceil_divide(columns, lanes), b.shape[-1] if product.op == "packed_product" else 0
    parallel = host.worth_sharing(product_blocks.cycles(batch, rows, vectors, depth))
    workers = threads if parallel else 1
    blocks = product_blocks.choose(batch, rows, vectors, depth, workers, packed // lanes)

    stride = (blocks.vectors | 1) * lanes  # odd, so that rows do not compete for a few cache sets
    block_size = (blocks.rows + TALLEST) * stride
    chunks = ceil_divide(depth, blocks.depth)
    results = batch * ceil_divide(rows, blocks.rows) * ceil_divide(vectors, blocks.vectors)
    memory = View.allocate((workers if chunks == 1 else results * chunks, block_size), c.dtype)
    b_width = packed or product_blocks.panel_width(blocks.vectors) * lanes
    left_axes, right_axes = Product(*product.attrs).operand_axes(b.ndim)
    b_size = 0 if packed else DEPTH_BLOCK * (stride + b_width)
    scratch = Scratch(View.allocate((workers, b_size), c.dtype), b_size, memory, block_size, stride)
    tiles, operand, finishers = cut_epilogue(product, epilogue, memory, stride, blocks.rows, blocks.vectors * lanes)

    # Where each level of A takes a cache line of its own, fewer fit beside the panel.
    depth_block = DEPTH_BLOCK if a.strides[-1:] == (1,) else DEPTH_BLOCK // 2
    right = matrices_of(b, [slice(1), slice(3, 4), slice(2, 3)] if packed else right_axes)
    arguments = (
        matrices_of(a, left_axes),
        right,
        bool(packed),
        b_width,
        Depth(depth, blocks.depth, chunks, depth_block),
        scratch,
        tiles,
        operand,
        multipliers(c.dtype),
    )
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
    packed: bool,
    b_width: int,
    depth: Depth,
    scratch: Scratch,
    tiles: Tiles,
    operand: int,
    code: Pointer,
) -> None:
    """`b_width` is that of B's panels, into which it may be `packed` already."""
    lanes, words = simd.lanes(a.data), stack_words(3 * tiles.operand_count)
    a_rows, a_depth, b_depth = stack_words(MOST_ROWS + TALLEST), stack_words(DEPTH_BLOCK), stack_words(DEPTH_BLOCK)
    tile, chunk = divmod(task, depth.chunks if phase == _PARTS else 1)
    rest, column_block = divmod(tile, tiles.grid[2])
    matrix, row_block = divmod(rest, tiles.grid[1])
    first_row, first_column = row_block * tiles.row_block, column_block * tiles.column_block
    rows, columns = locate_tile(tiles, tile, words)
    vectors = (columns + lanes - 1) // lanes
    c = at(scratch.blocks, (worker if phase == _WHOLE else tile * depth.chunks + chunk) * scratch.block_size)

    if phase == _ADD_PARTS:
        for row in range(rows):
            for vector in range(vectors):
                cell, total = row * scratch.block_stride + vector * lanes, simd.zeros(c)
                for part in range(depth.chunks):
                    total = simd.add(total, simd.load(c, part * scratch.block_size + cell, lanes))
                simd.store(c, cell, lanes, total)
    else:
        list_offsets(a.lines, first_row, rows, a_rows)
        for row in range(rows, rows + TALLEST):  # tiles that overhang repeat the last row
            a_rows[row] = a_rows[rows - 1]
        left, right = at(a.data, offset_of(a.batch, matrix)), at(b.data, offset_of(b.batch, matrix))
        level, stop = chunk * depth.chunk, min((chunk + 1) * depth.chunk, depth.total)
        while level < stop:
            blocks_left = (stop - level + depth.block - 1) // depth.block
            count = min(stop - level, ((stop - level - 1) // (blocks_left * lanes) + 1) * lanes)
            list_offsets(a.depth, level, count, a_depth)
            panels, length = at(right, first_column * depth.total + level * b_width), depth.total
            if not packed:
                panels, length = at(scratch.b_blocks, worker * scratch.b_size), count
                list_offsets(b.depth, level, count, b_depth)
                pack_panels(b, right, first_column, columns, b_depth, count, panels, b_width, count * b_width)
            for panel in range((columns + b_width - 1) // b_width):
                column, adding = panel * b_width, level > chunk * depth.chunk
                width = min(b_width // lanes, vectors - column // lanes)
                b_panel, c_panel = (
                    Matrix(at(panels, column * length), b_width),
                    Matrix(at(c, column), scratch.block_stride),
                )
                multiply_panel(code, Left(left, a_rows, rows, a_depth, count), b_panel, width, c_panel, adding)
            level += count
    if phase != _PARTS:
        words[3 * operand] = as_word(c)
        call_kernel(tiles.body, words, rows, columns)
