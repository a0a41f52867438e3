"""Lays a contraction out as a batch of matrix products."""

import math

from opgraph.ir import Tensor
from opgraph.ir.primitives.products import Contract
from opgraph.ir.primitives.views import Broadcast, Reshape, Slice, Transpose
from opgraph.ir.primitives.windows import Windows
from opgraph.kernels.buffers import View
from opgraph.kernels.instructions import Gemm, Instruction


def as_gemm(node: Tensor, contract: Contract, a: View, b: View, has_epilogues: bool) -> tuple[Instruction, View]:
    """The instruction, and its result with the node's axes."""
    a_axes, b_axes, result_axes = contract.a_axes, contract.b_axes, contract.result_axes
    a_overlaps, b_overlaps = map(_overlaps, node.inputs)
    # The right operand gets packed, which would multiply the size of overlapping windows. Otherwise the result's
    # last axis should come from it, to make the result row-major.
    last = [axis for axis in result_axes if (axis in a_axes) != (axis in b_axes)][-1:]
    swaps = b_overlaps if a_overlaps != b_overlaps else any(axis in a_axes for axis in last)
    if swaps:
        a, a_axes, b, b_axes = b, b_axes, a, a_axes

    batch = [axis for axis in result_axes if axis in a_axes and axis in b_axes]
    rows = [axis for axis in result_axes if axis not in b_axes]
    columns = [axis for axis in result_axes if axis not in a_axes]
    depth = [a_axes[position] for position in a.order if a_axes[position] not in result_axes]
    left = a.transpose([a_axes.index(axis) for axis in batch + rows + depth])
    right = b.transpose([b_axes.index(axis) for axis in batch + depth + columns])
    order = batch + rows + columns
    # A grouped convolution's batch axis lies between its pixels and its filters.
    interleaved = has_epilogues and list(result_axes) == rows + batch + columns
    in_memory = [order.index(axis) for axis in result_axes] if interleaved else None
    result = View.allocate([node.shape[result_axes.index(axis)] for axis in order], node.dtype, in_memory)
    gemm = Gemm(len(batch), len(rows), len(columns), math.prod(left.shape[len(batch + rows) :]))
    return Instruction(gemm, [left, right], [result], node.origin), result.transpose([*map(order.index, result_axes)])


def _overlaps(node: Tensor) -> bool:
    """Whether it is a view of windows with several taps."""
    while isinstance(node.primitive, Reshape | Transpose | Slice | Broadcast):
        node = node.inputs[0]
    return isinstance(node.primitive, Windows) and node.primitive.window.taps > 1
