"""The right operand of a product, as panels that the register tile reads in order.

A task usually packs each panel just before it uses it. An operand that would be packed many times, or that stays
the same from run to run, is packed whole by a step of its own.
"""

import dataclasses
import math
from collections import Counter
from collections.abc import Callable, Container, Sequence
from typing import NamedTuple

from opgraph.kernels.cpu import calling, host, simd
from opgraph.kernels.cpu.axes import Axes, axes_of, list_offsets, offset_of
from opgraph.kernels.cpu.calling import native
from opgraph.kernels.cpu.intrinsics import Pointer, at, stack_words
from opgraph.kernels.cpu.product_blocks import DEPTH_BLOCK, panel_width
from opgraph.kernels.storage import Buffer, View, ceil_divide
from opgraph.kernels.work import Instruction, NativeLaunch, Product

_MOST_LANES = host.VECTOR_BYTES // 4


class Matrices(NamedTuple):
    """A batch of matrices, whose lines are the rows of A or the columns of B."""

    data: Pointer
    batch: Axes
    lines: Axes
    depth: Axes


def matrices_of(x: View, axes: Sequence[slice]) -> Matrices:
    return Matrices(x, *(axes_of(x.shape[each], x.strides[each]) for each in axes))


def with_packing(
    instructions: Sequence[Instruction], steady: Container[Buffer], is_tuned: Callable[[Instruction], bool]
) -> list[Instruction]:
    """Inserts the steps that pack whole operands. `steady` buffers hold the same values on every run."""
    products = [each for each in instructions if each.op == "product" and is_tuned(each)]
    uses = Counter((each.inputs[1], each.attrs) for each in products)
    packed: dict[tuple[View, Product], View] = {}
    chosen = {
        each
        for each in products
        if uses[each.inputs[1], each.attrs] > 1 or each.reads[1].buffer in steady or _pays(each)
    }
    result = []
    for each in instructions:
        if each in chosen:
            (a, b), counts = each.reads, Product(*each.attrs)
            if (b, counts) not in packed:
                batch, _, columns = each.result_shape
                width = panel_width(ceil_divide(columns, host.lanes(b.dtype))) * host.lanes(b.dtype)
                packed[b, counts] = View.allocate(
                    (batch, ceil_divide(columns, width), b.size // (batch * columns), width), b.dtype
                )
                result.append(Instruction("pack", [b], [packed[b, counts]], counts, each.origin))
            each = dataclasses.replace(each, op="packed_product", inputs=[a, packed[b, counts]])
        result.append(each)
    return result


def _pays(product: Instruction) -> bool:
    """Whether each task would have to gather the operand element by element."""
    b = product.reads[1]
    _, _, lines, depth = matrices_of(b, Product(*product.attrs).operand_axes(b.ndim)[1])
    return [1] not in (lines.strides, depth.strides, lines.sizes)


def launches(instruction: Instruction, threads: int) -> list[NativeLaunch]:
    (b,), (panels,) = instruction.reads, instruction.outputs
    axes = Product(*instruction.attrs).operand_axes(b.ndim)[1]
    batch, count, depth, width = panels.shape
    arguments = matrices_of(b, axes), math.prod(b.shape[axes[1]]), panels, count, depth, width
    return [calling.launch(pack_whole, *arguments, tasks=batch * count, parallel=host.worth_sharing(b.size))]


@native
def pack_whole(
    task: int, worker: int, b: Matrices, columns: int, panels: Pointer, count: int, depth: int, width: int
) -> None:
    depth_offsets = stack_words(DEPTH_BLOCK)
    matrix, panel = divmod(task, count)
    for block in range((depth + DEPTH_BLOCK - 1) // DEPTH_BLOCK):
        first, levels = block * DEPTH_BLOCK, min(DEPTH_BLOCK, depth - block * DEPTH_BLOCK)
        list_offsets(b.depth, first, levels, depth_offsets)
        target = at(panels, (task * depth + first) * width)
        source, lines = at(b.data, offset_of(b.batch, matrix)), min(width, columns - panel * width)
        pack_panels(b, source, panel * width, lines, depth_offsets, levels, target, width, depth * width)


@native
def pack_panels(
    x: Matrices,
    matrix: Pointer,
    first: int,
    lines: int,
    depth_offsets: Pointer,
    depth: int,
    panels: Pointer,
    width: int,
    panel_size: int,
) -> None:
    """Packs `lines` lines into panels of that width. The zeros or repeats after the last do no harm."""
    lanes, line_offsets = simd.lanes(panels), stack_words(_MOST_LANES)
    vectors = (lines + lanes - 1) // lanes
    cells = stack_words(vectors)
    for j in range(vectors):
        cells[j] = j * lanes // width * panel_size + j * lanes % width
    if x.lines.ndim == 1 and x.lines.strides[0] == 1:
        for k in range(depth):
            source, target = at(matrix, first + depth_offsets[k]), at(panels, k * width)
            for j in range(vectors):
                simd.store(target, cells[j], lanes, simd.load(source, j * lanes, lines - j * lanes))
        return
    squares = depth // lanes if x.depth.ndim == 1 and x.depth.strides[0] == 1 else 0
    for j in range(vectors):
        count, target = min(lanes, lines - j * lanes), at(panels, cells[j])
        list_offsets(x.lines, first + j * lanes, count, line_offsets)
        for lane in range(count, lanes):
            line_offsets[lane] = line_offsets[count - 1]
        for square in range(squares):
            simd.transpose_square(
                at(matrix, depth_offsets[square * lanes]), line_offsets, at(target, square * lanes * width), width
            )
        for k in range(squares * lanes, depth):
            for lane in range(lanes):
                target[k * width + lane] = matrix[line_offsets[lane] + depth_offsets[k]]
