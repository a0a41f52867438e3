"""Constant bounds, as in a Relu or a Clip. Products apply a bias and such bounds while their sums are in registers."""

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
_CLAMPS = [m.add], [m.add, at_least], [m.add, at_most], [m.add, at_least, at_most]


def specialize(node: Tensor, primitive: Binary) -> Tensor | None:
    """For a maximum or a minimum, if either operand is a constant."""
    for x, bound in [node.inputs, node.inputs[::-1]]:
        if (number := number_in(bound)) is not None and not math.isnan(number):
            return BOUNDED[primitive](x, bound)
    return None


class Clamp(NamedTuple):
    """`clip(sums + bias, low, high)`, with a bias for each column."""

    bias: Any
    low: Any
    high: Any

    def applied(self, sums: Vector, column: Any, mask: Vector | None = None) -> Vector:
        """Emits it for a vector of sums that begins at that column."""
        builder, lanes = sums.builder, host.lanes(sums.dtype)
        low, high = (Vector.splat(builder, x, lanes, np.float64).cast(sums.dtype) for x in (self.low, self.high))
        bias = Vector.load(builder, builder.gep(self.bias, [column]), lanes, sums.dtype, mask)
        return (sums + bias).at_least(low).at_most(high)


def as_clamp(epilogue: Map | None, sums: Buffer) -> Clamp | None:
    """The epilogue as a `Clamp`, if it does no more than that and has one output, with contiguous rows."""
    if epilogue is None:
        return None
    inputs, operations, results = epilogue.inputs, epilogue.body.operations, epilogue.body.results
    last = len(inputs) + len(operations) - 1
    if [each.primitive for each in operations] not in _CLAMPS or results != ((last, None),):
        return None
    if len(inputs) != len(operations) + 1:
        return None
    bias, *others = [x for x in inputs if not (isinstance(x, View) and x.buffer is sums)]
    numbers = [float(x) for x in others if isinstance(x, np.floating)]
    # The addition takes the first two inputs. Each bound then takes the last result and the next input.
    chain = [{0, 1}, *({len(inputs) + i, 2 + i} for i in range(len(numbers)))]
    is_a_chain = [set(each.operands) for each in operations] == chain
    if not (is_a_chain and _is_one_row(bias) and epilogue.outputs[0].strides[-1] == 1):
        return None
    bounds = dict(zip((each.primitive for each in operations[1:]), numbers, strict=True))
    return Clamp(bias, bounds.get(at_least, -math.inf), bounds.get(at_most, math.inf))


def _is_one_row(x: object) -> bool:
    if not isinstance(x, View):
        return False
    return x.strides[-1] == 1 and all(x.shape[axis] == 1 or not x.strides[axis] for axis in range(x.ndim - 1))
