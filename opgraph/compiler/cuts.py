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

_THIN = 4  # times smaller than its axis, or more


class Cut(NamedTuple):
    axis: int
    span: Span

    def region(self, shape: Shape) -> Region:
        return tuple(self.span if axis == self.axis else span for axis, span in enumerate(whole(shape)))

    def of(self, x: Tensor) -> Tensor:
        return Slice(self.region(x.shape))(x)


def thin_cut(region: Region, shape: Shape) -> Cut | None:
    """If the region is a small part of one axis, and the whole of the others."""
    cuts = [Cut(axis, span) for axis, span in enumerate(region) if not are_same(span, Span(0, shape[axis]))]
    is_thin = len(cuts) == 1 and 0 < _THIN * estimate(cuts[0].span.size) <= estimate(shape[cuts[0].axis])
    return cuts[0] if is_thin and cuts[0].span.step == 1 else None


def input_axes(node: Tensor, axis: int) -> Sequence[int | None] | None:
    """Each input's axis that runs along this one of the result, if it has one. None if the node mixes along it."""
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
    """Of the inputs of attention or of its gradient, unless what happens to a query depends on its place."""
    assert isinstance(node.primitive, Attention | AttentionBack)
    if node.primitive.how.diagonal is not None or node.primitive.how.dropout:
        return None
    first = 1 if isinstance(node.primitive, AttentionBack) else 0
    return [_unless_broadcast(x, -2) if i in (-1, Q, BIAS) else None for i, x in enumerate(node.inputs, -first)]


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
