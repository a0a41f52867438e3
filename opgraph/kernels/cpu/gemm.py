"""The matrix product, on views with any strides. Convolutions and both their gradients are such products.

A task computes one block of the result, then runs the epilogue on it while it is still in the cache.
B is packed into panels. A is read where it lies, through lists of offsets.
"""

from typing import NamedTuple

from opgraph.dtypes import is_float
from opgraph.kernels.buffers import View
from opgraph.kernels.cpu import calling, gemm_blocks, gemm_lookahead as lookahead, host, packing, register_tile, simd
from opgraph.kernels.cpu.axes import list_offsets, offset_of
from opgraph.kernels.cpu.clamping import Clamp, as_clamp
from opgraph.kernels.cpu.gemm_blocks import DEPTH_BLOCK, MOST_ROWS
from opgraph.kernels.cpu.gemm_lookahead import Block, Streams
from opgraph.kernels.cpu.intrinsics import Pointer, as_word, at, call_kernel, pointer_like, stack_words
from opgraph.kernels.cpu.jit import native
from opgraph.kernels.cpu.loop_code import OPERAND_WORDS
from opgraph.kernels.cpu.packing import Matrices, Panels, matrices_of, pack_panels
from opgraph.kernels.cpu.prefetching import MOST_PAIRS, Fetches, append_share, one_run
from opgraph.kernels.cpu.register_tile import (
    TALLEST,
    WIDEST,
    Extras,
    Left,
    Matrix,
    multipliers,
    multiply_with_extras,
    panel_start,
)
from opgraph.kernels.cpu.tiles import Tiles, cut_epilogue, locate_tile
from opgraph.kernels.cpu.words import NarrowGemm, as_words
from opgraph.kernels.instructions import Body, Gemm, Instruction, Map
from opgraph.kernels.launches import NativeLaunch
from opgraph.sizes import ceil_divide, minimum, select

# A product with few results is cut along its depth too. One launch computes the parts, and a second adds them.
_WHOLE, _PARTS, _ADD_PARTS = range(3)
_TRANSPOSED_DEPTH_BLOCK = 128  # each column of a transposed A takes a cache line, so fewer fit beside the panel


class Operands(NamedTuple):
    a: Matrices
    b: Matrices
    is_packed: bool
    panel_width: int
    multipliers: Pointer
    prefetches: int
    """Whether the product is large enough to gain from prefetching."""


class Depth(NamedTuple):
    """The depth is cut into parts, one for each task, and a task multiplies its part a block at a time."""

    total: int
    part: int
    parts: int
    block: int


class Scratch(NamedTuple):
    """Panels of B for each worker, and a block of sums for each worker or, if the depth is cut, for each task."""

    panels: Pointer
    panels_size: int
    blocks: Pointer
    block_size: int
    block_stride: int


class Epilogue(NamedTuple):
    tiles: Tiles
    results: int
    """How many tiles there are."""
    operand: int
    """Which of its operands is the block of sums."""
    target: int
    """Which output can hold the sums in place of scratch memory, or -1. Multiplying then hides its cache misses."""
    only_copies: bool
    only_clamps: int
    clamp: Clamp


def launches(product: Instruction[Gemm], threads: int, epilogue: Map | None = None) -> list[NativeLaunch]:
    gemm = product.primitive
    (a, b), (c,) = map(as_words, product.reads), product.outputs
    batch, rows, columns = gemm.sizes(c.shape)
    is_packed = isinstance(gemm, packing.PackedGemm)
    lanes = host.lanes(c.dtype)
    vectors = ceil_divide(columns, lanes)
    workers, blocks = gemm_blocks.choose(batch, rows, vectors, gemm.depth, threads, is_packed)

    if not is_packed:
        packing.load_kernel(c.dtype)  # a larger batch may need it, and must compile nothing
    left_axes, right_axes = gemm.operand_axes(b.ndim)
    right = matrices_of(b, packing.PACKED_AXES if is_packed else right_axes)
    panel_width = minimum(vectors, WIDEST) * lanes
    elements = batch * (rows * gemm.depth + (rows + gemm.depth) * columns)  # of A, B and C together
    prefetches = lookahead.is_worthwhile(rows, elements * c.dtype.itemsize)
    code = multipliers(*gemm.operands) if isinstance(gemm, NarrowGemm) else multipliers(c.dtype)
    operands = Operands(matrices_of(a, left_axes), right, is_packed, panel_width, code, prefetches)

    depth_block = DEPTH_BLOCK if a.strides[-1:] == (1,) else _TRANSPOSED_DEPTH_BLOCK
    depth = Depth(gemm.depth, blocks.depth, ceil_divide(gemm.depth, blocks.depth), depth_block)

    results = batch * ceil_divide(rows, blocks.rows) * ceil_divide(vectors, blocks.vectors)
    stride = (blocks.vectors // 2 * 2 + 1) * lanes  # odd, so that rows do not compete for a few cache sets
    extra_parts = depth.parts - 1  # a flag that may depend on sizes. A comparison would leave a guard.
    held = select(extra_parts, results * depth.parts, workers)
    sums = View.allocate((held, (blocks.rows + TALLEST) * stride), c.dtype)
    panels = View.allocate((workers, 0 if is_packed else DEPTH_BLOCK * (stride + panel_width)), c.dtype)
    scratch = Scratch(panels, panels.shape[1], sums, sums.shape[1], stride)

    tiles, operand, finishers = cut_epilogue(product, epilogue, sums, stride, blocks.rows, blocks.vectors * lanes)
    needs_scratch = extra_parts + columns % lanes  # the register tile writes whole vectors
    target = select(needs_scratch, -1, _output_for_sums(gemm.matrices(c), epilogue))
    only_copies = epilogue is None or epilogue.body == Body.copy_of(c.dtype)
    clamp = as_clamp(epilogue, c.buffer) if is_float(c.dtype) else None
    unused = Clamp(sums, 0.0, 0.0)  # of the same types, so that one kernel serves
    finish = Epilogue(tiles, results, operand, target, only_copies, int(clamp is not None), clamp or unused)

    phases = [
        (select(extra_parts, _PARTS, _WHOLE), results * depth.parts),
        (_ADD_PARTS, select(extra_parts, results, 0)),
    ]
    products = [
        calling.launch(matrix_product, phase, operands, depth, scratch, finish, tasks=tasks, parallel=workers - 1)
        for phase, tasks in phases
        if tasks != 0
    ]
    return products + finishers


def _output_for_sums(c: View, epilogue: Map | None) -> int:
    """The position among the epilogue's operands of the first output that could hold the sums, or -1."""
    inputs, outputs = (len(epilogue.inputs), epilogue.outputs) if epilogue else (1, [c])
    for position, y in enumerate(outputs, inputs):
        if y.dtype == c.dtype and y.strides[-1] == 1 and not y.is_broadcast:
            return position
    return -1


class Task(NamedTuple):
    a: Pointer
    b: Pointer
    block: Block
    """With all of its depth."""
    all_columns: int
    sums: Matrix
    panels: Pointer
    streams: Streams
    clamps: bool
    clamp: Clamp


@native
def matrix_product(
    task: int, worker: int, phase: int, x: Operands, depth: Depth, scratch: Scratch, epilogue: Epilogue
) -> None:
    tiles = epilogue.tiles
    lanes, words = simd.lanes(scratch.blocks), stack_words(OPERAND_WORDS * tiles.operand_count)
    part, tile = divmod(task, epilogue.results)  # a thread keeps to one part, which it has often just computed
    rest, column_block = divmod(tile, tiles.grid[tiles.grid_ndim - 1])
    matrix, row_block = divmod(rest, tiles.grid[tiles.grid_ndim - 2])
    rows, columns = locate_tile(tiles, tile, words)
    c = at(scratch.blocks, (worker if phase == _WHOLE else tile * depth.parts + part) * scratch.block_size)
    in_output = rows >= register_tile.FEWEST_EXACT_ROWS and _is_target_free(epilogue, words)
    output, itemsize = at(words, OPERAND_WORDS * epilogue.target), simd.itemsize(c)
    sums = Matrix(pointer_like(c, output[0]), output[1] // itemsize) if in_output else Matrix(c, scratch.block_stride)
    clamps = in_output and epilogue.only_clamps > 0

    if phase == _ADD_PARTS:
        _add_parts(c, rows, (columns + lanes - 1) // lanes, depth.parts, scratch)
    else:
        a, b = at(x.a.data, offset_of(x.a.batch, matrix)), at(x.b.data, offset_of(x.b.batch, matrix))
        row, column, k = row_block * tiles.row_block, column_block * tiles.column_block, part * depth.part
        block = Block(row, rows, column, columns, k, min(depth.part, depth.total - k))
        in_use = epilogue.operand, epilogue.target if in_output else -1
        streams = Streams(words, tiles.operand_count if phase == _WHOLE else 0, in_use)
        panels = at(scratch.panels, worker * scratch.panels_size)
        _multiply(x, depth, Task(a, b, block, tiles.columns, sums, panels, streams, clamps, epilogue.clamp))
    if phase != _PARTS and not (clamps or (in_output and epilogue.only_copies)):
        operand = at(words, OPERAND_WORDS * epilogue.operand)
        operand[0], operand[1] = as_word(sums.data), sums.row_stride * itemsize
        call_kernel(tiles.body, words, rows, columns)


@native
def _multiply(x: Operands, depth: Depth, task: Task) -> None:
    row, rows, column, columns, start, own_depth = task.block
    bias, low, high = task.clamp
    a_rows, a_depth, b_depth = stack_words(MOST_ROWS + TALLEST), stack_words(DEPTH_BLOCK), stack_words(DEPTH_BLOCK)
    lanes, addresses = simd.lanes(task.a), stack_words(MOST_PAIRS)
    vectors = (columns + lanes - 1) // lanes
    k, stop = start, start + own_depth
    addresses[0] = 0  # which is read even if the list is empty
    list_offsets(x.a.outer, row, rows, a_rows)
    for spare in range(rows, rows + TALLEST):  # tiles that overhang repeat the last row
        a_rows[spare] = a_rows[rows - 1]
    while k < stop:
        block = Block(row, rows, column, columns, k, _next_depth(stop - k, depth.block, lanes))
        list_offsets(x.a.depth, k, block.depth, a_depth)
        if x.is_packed:
            panels = _packed_panels(x, depth, task.b, block)
        else:
            panels = Panels(task.panels, x.panel_width, block.depth * x.panel_width)
            list_offsets(x.b.depth, k, block.depth, b_depth)
            pack_panels(x.b, task.b, column, columns, b_depth, block.depth, panels)
        left = Left(task.a, a_rows, rows, a_depth, block.depth)
        count = (vectors + WIDEST - 1) // WIDEST
        for panel in range(count):
            first, last = panel_start(panel, vectors), panel_start(panel + 1, vectors)
            right = Matrix(at(panels.data, panel * panels.panel_stride), panels.row_stride)
            target = Matrix(at(task.sums.data, first * lanes), task.sums.row_stride)
            fetches = (
                _list_fetches(x, depth, task, block, panel, count, addresses) if x.prefetches else Fetches(addresses, 0)
            )
            clamp = Clamp(at(bias, column + first * lanes), low, high)
            extras = Extras(fetches, int(task.clamps and k + block.depth == stop), clamp)
            multiply_with_extras(x.multipliers, left, right, last - first, target, k > start, extras)
        k += block.depth


@native
def _packed_panels(x: Operands, depth: Depth, b: Pointer, block: Block) -> Panels:
    corner = block.column * depth.total + block.k * x.panel_width
    return Panels(at(b, corner), x.panel_width, depth.total * x.panel_width)


@native
def _list_fetches(
    x: Operands, depth: Depth, task: Task, block: Block, panel: int, panels: int, addresses: Pointer
) -> Fetches:
    """What to prefetch during one panel of a block: B's next panel, and a share of the next A and of the epilogue."""
    start, stop = task.block.k, task.block.k + task.block.depth
    ahead = lookahead.next_block(block, start, stop, task.all_columns)
    if x.is_packed:
        source, number = (block, panel + 1) if panel + 1 < panels else (ahead, 0)
        data, _, stride = _packed_panels(x, depth, task.b, source)
        next_panel = as_word(at(data, number * stride))
        fetches = one_run(addresses, next_panel, block.depth * x.panel_width * simd.itemsize(data))
    else:
        next_b = lookahead.runs_of(x.b, task.b, ahead.column, ahead.columns, ahead)
        fetches = append_share(Fetches(addresses, 0), next_b, panel, panels)
    if block.k + block.depth == stop:
        fetches = lookahead.append_epilogue(fetches, task.streams, block, panel, panels)
    return append_share(fetches, lookahead.runs_of(x.a, task.a, ahead.row, ahead.rows, ahead), panel, panels)


@native
def _is_target_free(epilogue: Epilogue, words: Pointer) -> bool:
    """Whether there is a target, and the memory pass has not put it where one of the epilogue's inputs lies."""
    is_free = epilogue.target >= 0
    for other in range(epilogue.target):
        is_free &= words[OPERAND_WORDS * other] != words[OPERAND_WORDS * epilogue.target]
    return is_free


@native
def _next_depth(remaining: int, largest: int, lanes: int) -> int:
    """The size of the next block, if the remaining depth is cut evenly into the fewest blocks of whole vectors."""
    blocks = (remaining + largest - 1) // largest
    return min(remaining, ((remaining - 1) // (blocks * lanes) + 1) * lanes)


@native
def _add_parts(c: Pointer, rows: int, vectors: int, parts: int, scratch: Scratch) -> None:
    lanes = simd.lanes(c)
    for row in range(rows):
        for vector in range(vectors):
            cell, total = row * scratch.block_stride + vector * lanes, simd.zeros(c)
            for part in range(parts):
                total = simd.add(total, simd.load(c, part * scratch.block_size + cell, lanes))
            simd.store(c, cell, lanes, total)
