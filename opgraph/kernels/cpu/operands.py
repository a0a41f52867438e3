"""Steps that rearrange a product's operands beforehand, where that pays.

A task usually reads A where it lies, and packs each block of B just before it uses it.
"""

import dataclasses
from collections import Counter
from collections.abc import Callable, Container, Sequence

from opgraph.kernels.cpu import host
from opgraph.kernels.cpu.packing import matrices_of, packing_for
from opgraph.kernels.cpu.product_blocks import MOST_ROWS
from opgraph.kernels.storage import Buffer, View
from opgraph.kernels.work import Instruction, Product

_CLASHING_BYTES = 1024  # lines a multiple of this apart have four sets of the first-level cache, or fewer
_FEWEST_COLUMNS_TO_SPREAD = 256


def with_prepared_operands(
    instructions: Sequence[Instruction], steady: Container[Buffer], is_tuned: Callable[[Instruction], bool]
) -> list[Instruction]:
    """`steady` buffers hold the same values on every run."""
    products = {each for each in instructions if each.op == "product" and is_tuned(each)}
    uses = Counter((each.inputs[1], each.attrs) for each in products)
    packs: dict[tuple[View, Product], Instruction] = {}
    result = []
    for each in instructions:
        if each in products:
            (a, b), op = each.reads, each.op
            if _clashes(each):
                result.append(copy := _spreading(each))
                a = copy.outputs[0].transpose([1, 0])
            key = b, Product(*each.attrs)
            if uses[key] > 1 or b.buffer in steady or _packing_pays(each):
                if key not in packs:
                    packs[key] = packing_for(each)
                    result.append(packs[key])
                op, (b,) = "packed_product", packs[key].outputs
            each = dataclasses.replace(each, op=op, inputs=[a, b])
        result.append(each)
    return result


def _packing_pays(product: Instruction) -> bool:
    """Whether many tasks would each pack the same small operand, or any would gather it element by element."""
    b, (_, rows, _) = product.reads[1], product.result_shape
    _, _, lines, depth = matrices_of(b, Product(*product.attrs).operand_axes(b.ndim)[1])
    return rows > max(MOST_ROWS, product.depth) or [1] not in (lines.strides, depth.strides, lines.sizes)


def _clashes(product: Instruction) -> bool:
    """Whether A is a transposed matrix whose levels evict one another, and is read often enough to repay a copy."""
    a, (_, _, columns) = product.reads[0], product.result_shape
    is_transposed = a.ndim == 2 and product.attrs[:2] == (0, 1) and a.strides[0] == 1 < a.strides[1]
    is_reread = columns >= _FEWEST_COLUMNS_TO_SPREAD
    return is_transposed and is_reread and a.strides[1] * a.dtype.itemsize % _CLASHING_BYTES == 0


def _spreading(product: Instruction) -> Instruction:
    """A copy of such an A, with an odd number of cache lines to each level."""
    levels = product.reads[0].transpose([1, 0])
    roomy = View.allocate((levels.shape[0], host.in_odd_lines(levels.shape[1], levels.dtype)), levels.dtype)
    return Instruction("cast", [levels], [roomy._replace(shape=levels.shape)], (), product.origin)
