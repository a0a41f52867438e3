"""A sum that is only cut into parts is made part by part, where it fuses with what reads each.

That spares a pass on a device whose products have no epilogue, as between an LSTM's product and its gates.
"""

import math
from collections import defaultdict

from opgraph.ir import Graph, Tensor, math as m
from opgraph.ir.primitives.views import Slice
from opgraph.sizes import estimate


def sink_sums(graph: Graph) -> Graph:
    readers: dict[Tensor, list[Tensor]] = defaultdict(list)
    for node in graph.nodes:
        for x in node.inputs:
            readers[x].append(node)
    results = set(graph.outputs)

    def is_inner_sum(x: Tensor) -> bool:
        return x.primitive is m.add and x not in results

    def is_only_cut(x: Tensor) -> bool:
        are_slices = all(isinstance(each.primitive, Slice) for each in readers[x])
        return is_inner_sum(x) and are_slices and sum(map(_size, readers[x])) <= _size(x)

    sunk = {x.serial for x in graph.nodes if is_only_cut(x)}
    for x in reversed(graph.nodes):
        if is_inner_sum(x) and len(readers[x]) == 1 and readers[x][0].serial in sunk:
            sunk.add(x.serial)

    def part(x: Tensor, cut: Slice) -> Tensor:
        return m.add(*(part(term.broadcast_to(x.shape), cut) for term in x.inputs)) if x.serial in sunk else cut(x)

    def rule(node: Tensor) -> Tensor | None:
        if isinstance(node.primitive, Slice) and node.inputs[0].serial in sunk:
            return part(node.inputs[0], node.primitive)
        return None

    return graph.rewritten(rule)


def _size(x: Tensor) -> int:
    return estimate(math.prod(x.shape))
