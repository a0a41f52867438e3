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
from opgraph.kernels.cpu.register_tile import WIDEST, transpose_square
from opgraph.kernels.storage import Buffer, View, ceil_divide
from opgraph.kernels.work import Instruction, NativeLaunch, Product

_WIDEST_PANEL = WIDEST * host.VECTOR_BYTES // 4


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
        pack_panel(
            b,
            at(b.data, offset_of(b.batch, matrix)),
            panel * width,
            min(width, columns - panel * width),
            depth_offsets,
            levels,
            target,
            width,
        )


@native
def pack_panel(
    b: Matrices,
    matrix: Pointer,
    first: int,
    columns: int,
    depth_offsets: Pointer,
    depth: int,
    panel: Pointer,
    width: int,
) -> None:
    """Past the last of its `columns`, a panel holds zeros or repeats, whose products are ignored."""
    lanes, column_offsets = simd.lanes(panel), stack_words(_WIDEST_PANEL)
    vectors = (columns + lanes - 1) // lanes
    if b.lines.ndim == 1 and b.lines.strides[0] == 1:
        for k in range(depth):
            source = at(matrix, first + depth_offsets[k])
            for j in range(vectors):
                simd.store(panel, k * width + j * lanes, lanes, simd.load(source, j * lanes, columns - j * lanes))
        return
    list_offsets(b.lines, first, columns, column_offsets)
    for column in range(columns, vectors * lanes):
        column_offsets[column] = column_offsets[columns - 1]
    squares = depth // lanes if b.depth.ndim == 1 and b.depth.strides[0] == 1 else 0
    for j in range(vectors):
        for square in range(squares):
            k = square * lanes
            transpose_square(
                at(matrix, depth_offsets[k]), at(column_offsets, j * lanes), at(panel, k * width + j * lanes), width
            )
    for k in range(squares * lanes, depth):
        for j in range(vectors * lanes):
            panel[k * width + j] = matrix[column_offsets[j] + depth_offsets[k]]
