"""A scatter that adds up looked-up rows, perhaps scaled, reads them straight from their table."""

from opgraph.ir import Graph, Tensor, math as m
from opgraph.ir.primitives.indexing import Scatter, Take
from opgraph.ir.primitives.views import Reshape
from opgraph.sizes import estimate


def scatter_lookups(graph: Graph) -> Graph:
    if not any(isinstance(node.primitive, Scatter) for node in graph.nodes):
        return graph
    read_once = graph.read_once()

    def behind_reshapes(node: Tensor) -> Tensor:
        while isinstance(node.primitive, Reshape) and node.serial in read_once:
            node = node.inputs[0]
        return node

    def rule(node: Tensor) -> Tensor | None:
        if not (isinstance(node.primitive, Scatter) and node.primitive.add) or len(node.inputs) > 3:
            return None
        x, indices, rows = node.inputs
        taken, factor = behind_reshapes(rows), None
        if taken.primitive is m.multiply and taken.serial in read_once and not taken.inputs[1].shape:
            taken, factor = behind_reshapes(taken.inputs[0]), taken.inputs[1]
        if not isinstance(taken.primitive, Take) or taken.serial not in read_once or taken.shape != rows.shape:
            return None
        table, sources = taken.inputs
        if factor is not None and estimate(table.size - taken.size) > 0:  # scaling the table would cost more
            return None
        return node.primitive(x, indices, table if factor is None else table * factor, sources)

    return graph.rewritten(rule)
