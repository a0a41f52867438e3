"""Bounds that are numbers, and the commonest epilogue: a bias and such bounds, which kernels apply in registers."""

import math
from typing import Any, NamedTuple

import numpy as np

from opgraph.ir import Tensor, math as m
from opgraph.ir.primitives.elementwise import Binary
from opgraph.ir.primitives.sources import number_in
from opgraph.kernels.buffers import Buffer, View
from opgraph.kernels.cpu import host
from opgraph.kernels.cpu.vector import Vector
from opgraph.kernels.instructions import Map

at_least, at_most = Binary("at_least", np.maximum), Binary("at_most", np.minimum)
"""Their second operand is never NaN, so each is one instruction."""
BOUNDED = {m.maximum: at_least, m.minimum: at_most}


def specialize(node: Tensor, primitive: Binary) -> Tensor | None:
    for x, bound in node.inputs, node.inputs[::-1]:
        if (number := number_in(bound)) is not None and not math.isnan(number):
            return BOUNDED[primitive](x, bound)
    return None


class Clamp(NamedTuple):
    """`clip(sums + bias, low, high)`, with a bias for each column."""

    bias: Any
    low: Any
    high: Any

    def applied(self, sums: Vector, column: Any, mask: Vector | None = None) -> Vector:
        """As LLVM code."""
        builder, lanes = sums.builder, host.lanes(sums.dtype)
        low, high = (Vector.splat(builder, bound, lanes, np.float64).cast(sums.dtype) for bound in self[1:])
        bias = Vector.load(builder, builder.gep(self.bias, [column]), lanes, sums.dtype, mask)
        return (sums + bias).at_least(low).at_most(high)


def as_clamp(epilogue: Map | None, sums: Buffer) -> Clamp | None:
    """If the epilogue does no more than that, into one output with contiguous rows."""
    if not (epilogue and epilogue.body.operations):
        return None
    (first, *rest), inputs = epilogue.body.operations, epilogue.inputs
    terms = [inputs[operand] for operand in first.operands]
    biases = [x for x in terms if isinstance(x, View) and x.buffer is not sums]
    if first.primitive is not m.add or len(biases) != 1 or not all(isinstance(x, View) for x in terms):
        return None
    bounds: dict[object, float] = {at_least: -math.inf, at_most: math.inf}
    for number, (primitive, operands, _) in enumerate(rest, len(inputs)):
        if primitive not in bounds or operands[0] != number or operands[1] >= len(inputs):
            return None
        if not isinstance(bound := inputs[operands[1]], np.floating):
            return None
        bounds[primitive] = float(bound)
    (bias,), (y, *_) = biases, epilogue.outputs
    is_in_order = [each.primitive for each in rest] in ([], [at_least], [at_most], [at_least, at_most])
    is_all = epilogue.body.results == ((len(inputs) + len(rest), None),)
    is_a_row = bias.strides[-1] == 1 and all(
        size == 1 or not step for size, step in zip(bias.shape[:-1], bias.strides, strict=False)
    )
    return Clamp(bias, *bounds.values()) if is_in_order and is_all and is_a_row and y.strides[-1] == 1 else None
