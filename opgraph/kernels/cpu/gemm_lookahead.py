"""What a product prefetches while it multiplies one block: the next block's operands, and those of the epilogue."""

from typing import NamedTuple

from opgraph.kernels.cpu import host, simd
from opgraph.kernels.cpu.axes import offset_of
from opgraph.kernels.cpu.intrinsics import Pointer, as_word, at
from opgraph.kernels.cpu.jit import native
from opgraph.kernels.cpu.loop_code import OPERAND_WORDS
from opgraph.kernels.cpu.packing import Matrices
from opgraph.kernels.cpu.prefetching import Fetches, Runs, append_share
from opgraph.kernels.cpu.register_tile import TILE_ROWS
from opgraph.sizes import lifted

# Operands of this size arrive in time unaided: from the second-level cache, or with narrower vectors from the third.
_CACHED_BYTES = 2**18 if host.VECTOR_BYTES == 64 else 2**22
_MOST_EPILOGUE_BYTES = 3 * 2**17  # more would push the sums out of the second-level cache
_LARGEST_ITEM = 8


class Block(NamedTuple):
    """Where a block begins along each axis, and its size."""

    row: int
    rows: int
    column: int
    columns: int
    k: int
    depth: int


class Streams(NamedTuple):
    """An epilogue's operands, as its loop takes them."""

    words: Pointer
    operands: int
    in_use: tuple[int, int]
    """The positions of the sums and of the output that holds them, if any. Neither needs a prefetch."""


@lifted
def is_worthwhile(rows: int, nbytes: int) -> int:
    """Not for a small product. Nor for one tile's rows: B is then read once and in order, which needs no help."""
    return int(rows > TILE_ROWS[-1] and nbytes > _CACHED_BYTES)


@native
def next_block(block: Block, start: int, stop: int, all_columns: int) -> Block:
    """The next block of depth, or else the first of the next task."""
    row, rows, column, columns, k, depth = block
    if k + depth < stop:
        return Block(row, rows, column, columns, k + depth, depth)
    if column + columns < all_columns:
        return Block(row, rows, column + columns, columns, start, depth)
    return Block(row + rows, rows, 0, columns, start, depth)


@native
def runs_of(x: Matrices, matrix: Pointer, first: int, count: int, block: Block) -> Runs:
    """About where that many of an operand's rows or columns lie in a block, going by the innermost axes."""
    size = simd.itemsize(matrix)
    corner = as_word(at(matrix, offset_of(x.outer, first) + offset_of(x.depth, block.k)))
    outer_stride, depth_stride = x.outer.strides[x.outer.ndim - 1], x.depth.strides[x.depth.ndim - 1]
    if depth_stride == 1:
        return Runs(corner, count, outer_stride * size, block.depth * size)
    return Runs(corner, block.depth if outer_stride == 1 else 0, depth_stride * size, count * size)


@native
def append_epilogue(fetches: Fetches, streams: Streams, block: Block, share: int, shares: int) -> Fetches:
    """Appends a share of the rows that the epilogue will read and write for this block."""
    row_bytes = 1  # never 0, as it is a divisor
    for operand in range(streams.operands):
        row_bytes += _row_bytes(streams, operand, block)
    rows = min(block.rows, _MOST_EPILOGUE_BYTES // row_bytes)
    for operand in range(streams.operands):
        length = _row_bytes(streams, operand, block)
        if length:
            runs = Runs(
                streams.words[OPERAND_WORDS * operand], rows, streams.words[OPERAND_WORDS * operand + 1], length
            )
            fetches = append_share(fetches, runs, share, shares)
    return fetches


@native
def _row_bytes(streams: Streams, operand: int, block: Block) -> int:
    """The length of an operand's rows in this block, or 0 if it is broadcast, strided or in use."""
    row_stride, size = streams.words[OPERAND_WORDS * operand + 1], streams.words[OPERAND_WORDS * operand + 2]
    is_streamed = row_stride != 0 and 0 < size <= _LARGEST_ITEM and operand not in streams.in_use
    return block.columns * int(size) if is_streamed else 0
