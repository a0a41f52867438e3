"""The right operand of a product, as panels that the register tile reads in order."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from opgraph.dtypes import DType
from opgraph.ir import Primitive
from opgraph.ir.origin import NOWHERE
from opgraph.kernels.buffers import View
from opgraph.kernels.cpu import calling, host, simd
from opgraph.kernels.cpu.axes import Axes, axes_of, list_multiples, list_offsets, offset_of
from opgraph.kernels.cpu.gemm_blocks import DEPTH_BLOCK
from opgraph.kernels.cpu.intrinsics import Pointer, as_word, at, prefetch_bytes, stack_words
from opgraph.kernels.cpu.jit import native
from opgraph.kernels.cpu.register_tile import WIDEST, panel_start
from opgraph.kernels.cpu.words import NarrowGemm, as_words
from opgraph.kernels.instructions import Gemm, Instruction
from opgraph.kernels.launches import NativeLaunch
from opgraph.sizes import ceil_divide, minimum

PACKED_AXES = slice(1), slice(3, 4), slice(2, 3)  # the batch, the columns and the depth of `Pack`'s result

_MOST_PANELS, _FEWEST_ROWS = 32, 32  # in a task
_MOST_LANES = host.VECTOR_BYTES // 4
_ROWS_AHEAD = 12  # are prefetched, as B is often a result of the forward pass that has left the caches


class Pack(Primitive):
    """The right operand of this GEMM as panels, of shape (batch, panels, depth, columns)."""

    gemm: Gemm


class PackedGemm(Gemm):
    """Its right operand is packed already."""


class PackedNarrowGemm(NarrowGemm, PackedGemm):
    """The same, in words."""


class Matrices(NamedTuple):
    """A batch of matrices, whose outer axes are the rows of A or the columns of B."""

    data: Pointer
    batch: Axes
    outer: Axes
    depth: Axes


class Panels(NamedTuple):
    data: Pointer
    row_stride: int
    panel_stride: int


class PackedBatch(NamedTuple):
    panels: Panels
    columns: int
    depth: int
    panels_each: int


def matrices_of(x: View, axes: Sequence[slice]) -> Matrices:
    return Matrices(x, *(axes_of(x.shape[each], x.strides[each]) for each in axes))


def packing_for(product: Instruction[Gemm]) -> Instruction:
    """The instruction that packs the whole of its B beforehand."""
    b = as_words(product.reads[1])
    batch, _, columns = product.primitive.sizes(product.outputs[0].shape)
    lanes = host.lanes(b.dtype)
    vectors = ceil_divide(columns, lanes)
    shape = batch, ceil_divide(vectors, WIDEST), product.primitive.depth, minimum(vectors, WIDEST) * lanes
    return Instruction(Pack(product.primitive), product.inputs[1:], [View.allocate(shape, b.dtype)], product.origin)


def launches(instruction: Instruction[Pack], threads: int) -> list[NativeLaunch]:
    (b,), (panels,) = map(as_words, instruction.reads), instruction.outputs
    axes = instruction.primitive.gemm.operand_axes(b.ndim)[1]
    batch, count, depth, width = panels.shape
    source = matrices_of(b, axes)
    # A task reads along B's memory: a few rows of many panels, or many rows of one.
    span, rows = (_MOST_PANELS, _FEWEST_ROWS) if source.outer.strides == [1] else (1, DEPTH_BLOCK)
    grid = ceil_divide(count, span), ceil_divide(depth, rows)
    whole = PackedBatch(Panels(panels, width, depth * width), math.prod(b.shape[axes[1]]), depth, count)
    tasks, parallel = batch * math.prod(grid), host.worth_sharing(b.size)
    return [calling.launch(pack_whole, source, whole, span, rows, grid, tasks=tasks, parallel=parallel)]


@functools.cache
def load_kernel(dtype: DType) -> None:
    """Compiles or loads the packing kernel ahead of its use."""
    matrix = View.allocate((2, 2), dtype)
    launches(packing_for(Instruction(Gemm(0, 1, 1, 2), [matrix, matrix], [matrix], NOWHERE)), 1)


@native
def pack_whole(
    task: int, worker: int, b: Matrices, whole: PackedBatch, span: int, rows: int, grid: tuple[int, int]
) -> None:
    lanes, depth_offsets = simd.lanes(b.data), stack_words(DEPTH_BLOCK)
    rest, block = divmod(task, grid[1])
    matrix, group = divmod(rest, grid[0])
    panel, k, vectors = group * span, block * rows, (whole.columns + lanes - 1) // lanes
    start, stop = panel_start(panel, vectors) * lanes, min(panel_start(panel + span, vectors) * lanes, whole.columns)
    count = min(rows, whole.depth - k)
    list_offsets(b.depth, k, count, depth_offsets)
    data, row_stride, panel_stride = whole.panels
    corner = (matrix * whole.panels_each + panel) * panel_stride + k * row_stride
    target = Panels(at(data, corner), row_stride, panel_stride)
    pack_panels(b, at(b.data, offset_of(b.batch, matrix)), start, stop - start, depth_offsets, count, target)


@native
def pack_panels(
    x: Matrices, matrix: Pointer, first: int, columns: int, depth_offsets: Pointer, depth: int, panels: Panels
) -> None:
    """Packs `columns` columns from the `first` on. The last vector is filled up with zeros or repeats."""
    lanes, column_offsets, stride = simd.lanes(matrix), stack_words(_MOST_LANES), panels.row_stride
    vectors = (columns + lanes - 1) // lanes
    cells, panel = stack_words(vectors), 0  # where each vector of the first row goes
    for j in range(vectors):
        panel += j == panel_start(panel + 1, vectors)
        cells[j] = panel * panels.panel_stride + (j - panel_start(panel, vectors)) * lanes

    if x.outer.ndim == 1 and x.outer.strides[0] == 1:  # rows are contiguous, and are copied
        ahead = _ROWS_AHEAD * x.depth.strides[x.depth.ndim - 1]
        for k in range(depth):
            source, target = at(matrix, first + depth_offsets[k]), at(panels.data, k * stride)
            prefetch_bytes(as_word(at(source, ahead)), columns * host.VECTOR_BYTES // lanes)
            for j in range(vectors):
                simd.store(target, cells[j], lanes, simd.load(source, j * lanes, columns - j * lanes))
        return

    # Otherwise whole squares are transposed if the depth is contiguous, and the rest is gathered.
    rows = stack_words(_MOST_LANES)
    list_multiples(stride, lanes, 0, rows)
    squares = depth // lanes if x.depth.ndim == 1 and x.depth.strides[0] == 1 else 0
    for j in range(vectors):
        count, target = min(lanes, columns - j * lanes), at(panels.data, cells[j])
        list_offsets(x.outer, first + j * lanes, count, column_offsets)
        for lane in range(count, lanes):
            column_offsets[lane] = column_offsets[count - 1]
        for square in range(squares):
            k = square * lanes
            simd.transpose_square(at(matrix, depth_offsets[k]), column_offsets, at(target, k * stride), rows)
        for k in range(squares * lanes, depth):
            for lane in range(lanes):
                target[k * stride + lane] = matrix[column_offsets[lane] + depth_offsets[k]]
