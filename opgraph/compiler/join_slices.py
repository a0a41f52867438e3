"""The gradients of a tensor's slices are each padded to its whole size. This lays them side by side instead."""

import heapq
from collections import defaultdict
from typing import Any

from opgraph import ir
from opgraph.compiler.sums import regrouped
from opgraph.ir import Graph, Shape, Tensor, add_up
from opgraph.ir.primitives.assembly import is_zero_padding, spread
from opgraph.ir.regions import Region, Span


def join_slices(graph: Graph) -> Graph:
    return regrouped(graph, lambda node: is_zero_padding(node) or None, _joined, fewest=4)


def _joined(terms: list[Any]) -> Tensor:
    return _overlaid([(term.inputs[0], term.primitive.regions[0]) for term in terms], terms[0].shape)


def _overlaid(pieces: list[tuple[Tensor, Region]], shape: Shape) -> Tensor:
    """The sum of the pieces, each in its region of zeros. Those that share a span of an axis are summed within it."""
    axis = next((axis for axis in range(len(shape)) if len({region[axis] for _, region in pieces}) > 1), None)
    if axis is None:
        return spread(add_up(piece for piece, _ in pieces), pieces[0][1], shape)
    within = defaultdict(list)
    for piece, region in pieces:
        within[region[axis]].append((piece, (*region[:axis], Span(0, region[axis].size), *region[axis + 1 :])))

    def slab(size: int) -> Shape:
        return (*shape[:axis], size, *shape[axis + 1 :])

    def layer(spans: list[Span]) -> Tensor:
        parts, dtype = [], pieces[0][0].dtype
        for span, following in zip([Span(0, 0), *spans], [*spans, Span(shape[axis], 0)], strict=True):
            if span.size:
                parts.append(_overlaid(within[span], slab(span.size)))
            if gap := following.start - span.stop:
                parts.append(ir.full(slab(gap), 0, dtype))
        return ir.concatenate(parts, axis)

    return add_up(map(layer, _without_overlaps(list(within))))


def _without_overlaps(spans: list[Span]) -> list[list[Span]]:
    """The spans in the fewest layers within which none overlap. Each layer is in ascending order."""
    layers: list[list[Span]] = []
    ends: list[tuple[int, int]] = []
    for span in sorted(spans):
        if ends and ends[0][0] <= span.start:
            _, number = heapq.heappop(ends)
        else:
            number = len(layers)
            layers.append([])
        layers[number].append(span)
        heapq.heappush(ends, (span.stop, number))
    return layers
