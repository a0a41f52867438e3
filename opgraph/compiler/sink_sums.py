"""A sum that is only sliced is computed slice by slice, so that each fuses with its reader.

That spares a pass on a device whose products have no epilogue, as between an LSTM's product and its gates.
"""

from collections import defaultdict

from opgraph.ir import Graph, Tensor, math as m
from opgraph.ir.primitives.views import Slice
from opgraph.sizes import estimate


def sink_sums(graph: Graph) -> Graph:
    readers: dict[Tensor, list[Tensor]] = defaultdict(list)
    for node in graph.nodes:
        for x in node.inputs:
            readers[x].append(node)
    results, read_once = set(graph.outputs), graph.read_once()
    sums = [x for x in graph.nodes if x.primitive is m.add and x not in results]

    def is_only_cut(x: Tensor) -> bool:
        are_slices = all(isinstance(each.primitive, Slice) for each in readers[x])
        return are_slices and sum(estimate(each.size) for each in readers[x]) <= estimate(x.size)

    sunk = {x.serial for x in sums if is_only_cut(x)}
    for x in reversed(sums):  # and the sums that are only terms of those
        if x.serial in read_once and readers[x][0].serial in sunk:
            sunk.add(x.serial)

    def part(x: Tensor, cut: Slice) -> Tensor:
        return m.add(*(part(term.broadcast_to(x.shape), cut) for term in x.inputs)) if x.serial in sunk else cut(x)

    def rule(node: Tensor) -> Tensor | None:
        if isinstance(node.primitive, Slice) and node.inputs[0].serial in sunk:
            return part(node.inputs[0], node.primitive)
        return None

    return graph.rewritten(rule)
