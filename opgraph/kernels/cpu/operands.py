"""Instructions that rearrange a product's operands beforehand, where that pays.

A task usually reads A where it lies, and packs each block of B just before it uses it.
"""

import dataclasses
from collections import Counter
from collections.abc import Container, Sequence

from opgraph.ir.primitives.elementwise import Cast
from opgraph.kernels.buffers import Buffer, View
from opgraph.kernels.cpu import host
from opgraph.kernels.cpu.gemm_blocks import MOST_ROWS
from opgraph.kernels.cpu.packing import PackedGemm, PackedNarrowGemm, matrices_of, packing_for
from opgraph.kernels.cpu.words import NarrowGemm, as_words, in_words, is_narrow
from opgraph.kernels.instructions import Gemm, Instruction
from opgraph.sizes import estimate

# Columns a multiple of this apart compete for a few sets of the first-level cache. Wide vectors suffer less from that.
_CLASHING_BYTES = 1024 if host.VECTOR_BYTES < 64 else 8192
_FEWEST_COLUMNS_TO_COPY = 256
_PACKED: dict[object, type[Gemm]] = {Gemm: PackedGemm, NarrowGemm: PackedNarrowGemm}


def prepared(instructions: Sequence[Instruction], invariant: Container[Buffer]) -> list[Instruction]:
    instructions, weights = _in_words(instructions, invariant)
    uses = Counter((each.inputs[1], each.primitive) for each in instructions if each.primitive.kind in _PACKED)
    packs: dict[tuple[View, Gemm], Instruction] = {}
    result = []
    for each in instructions:
        if each.primitive.kind in _PACKED:
            (a, b), gemm = each.reads, each.primitive
            if _clashes(each):
                copy = _padded_copy(each)
                result.append(copy)
                a = copy.outputs[0].transpose([1, 0])
            if uses[b, gemm] > 1 or b.buffer in weights or _packing_pays(each):
                if (b, gemm) not in packs:
                    packs[b, gemm] = packing_for(each)
                    result.append(packs[b, gemm])
                (b,) = packs[b, gemm].outputs
                gemm = _PACKED[gemm.kind](**gemm.attributes())
            each = dataclasses.replace(each, primitive=gemm, inputs=[a, b])
        result.append(each)
    return result


def _in_words(
    instructions: Sequence[Instruction], invariant: Container[Buffer]
) -> tuple[list[Instruction], set[Buffer]]:
    """The instructions with narrow products in words, and the buffers of the right operands that are weights."""
    result, weights = list[Instruction](), set[Buffer]()
    for each in instructions:
        result += in_words(each) if each.primitive.kind is Gemm and is_narrow(each.reads[0]) else [each]
        if each.primitive.kind is Gemm and each.reads[1].buffer in invariant:
            weights.add(result[-1].reads[1].buffer)
    return result, weights


def _packing_pays(product: Instruction[Gemm]) -> bool:
    """Whether many tasks would each pack the same small operand, or any would gather it element by element."""
    b, gemm = as_words(product.reads[1]), product.primitive
    _, _, columns, depth = matrices_of(b, gemm.operand_axes(b.ndim)[1])
    _, rows, _ = gemm.sizes(product.outputs[0].shape)
    is_gathered = [1] not in (columns.strides, depth.strides, columns.sizes)
    return is_gathered or estimate(rows) > max(MOST_ROWS, estimate(gemm.depth))


def _clashes(product: Instruction[Gemm]) -> bool:
    """Whether A is a transposed matrix whose columns evict one another, and is read often enough to repay a copy."""
    a, gemm = product.reads[0], product.primitive
    is_plain = a.ndim == 2 and not is_narrow(a) and (gemm.batch, gemm.rows) == (0, 1)
    is_transposed = is_plain and a.strides[0] == 1 < a.strides[1]
    is_reread = estimate(gemm.sizes(product.outputs[0].shape)[2]) >= _FEWEST_COLUMNS_TO_COPY
    return is_transposed and is_reread and estimate(a.strides[1]) * a.dtype.itemsize % _CLASHING_BYTES == 0


def _padded_copy(product: Instruction) -> Instruction:
    """A copy of such an A, with an odd number of cache lines to each column."""
    columns = product.reads[0].transpose([1, 0])
    padded = View.allocate((columns.shape[0], host.in_odd_lines(columns.shape[1], columns.dtype)), columns.dtype)
    return Instruction(Cast(columns.dtype), [columns], [padded._replace(shape=columns.shape)], product.origin)
