"""How a thin part of a node's result is computed from parts of its inputs."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from opgraph.ir import Shape, Tensor, attention
from opgraph.ir.attention import BIAS, Attention, AttentionBack, Q
from opgraph.ir.primitives.elementwise import Elementwise
from opgraph.ir.primitives.products import Contract
from opgraph.ir.primitives.reductions import Reduction
from opgraph.ir.primitives.views import Broadcast, Reshape, Slice, Transpose
from opgraph.ir.regions import Region, Span, whole
from opgraph.sizes import are_same, estimate

_THIN = 4  # a thin part is at least this many times smaller than its axis


class Cut(NamedTuple):
    """A slice along one axis."""

    axis: int
    span: Span

    def region(self, shape: Shape) -> Region:
        return tuple(self.span if axis == self.axis else span for axis, span in enumerate(whole(shape)))

    def of(self, x: Tensor) -> Tensor:
        return Slice(self.region(x.shape))(x)


def thin_cut(region: Region, shape: Shape) -> Cut | None:
    """The region as a cut, if it is a thin part of one axis and the whole of the others."""
    cuts = [Cut(axis, span) for axis, span in enumerate(region) if not are_same(span, Span(0, shape[axis]))]
    is_thin = len(cuts) == 1 and 0 < _THIN * estimate(cuts[0].span.size) <= estimate(shape[cuts[0].axis])
    return cuts[0] if is_thin and cuts[0].span.step == 1 else None


def input_axes(node: Tensor, axis: int) -> Sequence[int | None] | None:
    """For each input, the axis that matches this axis of the result, or None if it has none.

    There is no such list if a part of the result along that axis needs more than the same part of the inputs.
    """
    match node.primitive, node.inputs:
        case Elementwise() | Broadcast(), inputs:
            return [_unless_broadcast(x, axis - node.ndim) for x in inputs]
        case Reduction(axes=axes), _ if axis not in axes:
            return [axis]
        case Transpose(axes), _:
            return [axes[axis]]
        case Slice(region), [x] if are_same(region[axis], Span(0, x.shape[axis])):
            return [axis]
        case Reshape(), [x]:
            place = math.prod(node.shape[:axis]), node.shape[axis]
            alike = [own for own in range(x.ndim) if are_same((math.prod(x.shape[:own]), x.shape[own]), place)]
            return alike if len(alike) == 1 else None
        case Contract(a_axes, b_axes, result_axes), _:
            return [axes.index(result_axes[axis]) if result_axes[axis] in axes else None for axes in (a_axes, b_axes)]
        case Attention() | AttentionBack(position=attention.Q), _ if axis == node.ndim - 2:
            return query_axes(node)
    return None


def query_axes(node: Tensor) -> Sequence[int | None] | None:
    """The axis of the queries in each input of attention, or of its gradient.

    There is no such list if a query's position matters, as it does to a causal mask and to dropout.
    """
    assert isinstance(node.primitive, Attention | AttentionBack)
    if node.primitive.how.diagonal is not None or node.primitive.how.dropout:
        return None
    # The gradient's inputs begin with dy, which has a row for each query too.
    by_query = (0, 1 + Q, 1 + BIAS) if isinstance(node.primitive, AttentionBack) else (Q, BIAS)
    return [_unless_broadcast(x, -2) if i in by_query else None for i, x in enumerate(node.inputs)]


def _unless_broadcast(x: Tensor, axis_from_the_end: int) -> int | None:
    axis = x.ndim + axis_from_the_end
    return axis if axis >= 0 and x.shape[axis] != 1 else None


def part_of(node: Tensor, cut: Cut, inputs: Sequence[Tensor]) -> Tensor:
    """That cut of the node, from its inputs as cut along their `input_axes`."""
    shape = [span.size for span in cut.region(node.shape)]
    match node.primitive:
        case Broadcast():
            return inputs[0].broadcast_to(shape)
        case Reshape():
            return inputs[0].reshape(*shape)
        case Slice(region):
            return Slice((*region[: cut.axis], Span(0, cut.span.size), *region[cut.axis + 1 :]))(*inputs)
    return node.primitive(*inputs)
