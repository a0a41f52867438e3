"""Drops the casts around an operator that only shows the elements of a half in another arrangement."""

from opgraph.dtypes import FLOAT32, HALVES
from opgraph.ir import Graph, Tensor
from opgraph.ir.primitives.elementwise import Cast
from opgraph.ir.rewriting import beneath_views, source_of


def cancel_casts(graph: Graph) -> Graph:
    """So a transposed or reshaped weight is still a weight to the product that reads it."""

    def rule(node: Tensor) -> Tensor | None:
        if not isinstance(node.primitive, Cast) or node.dtype not in HALVES:
            return None
        source = source_of(node.inputs[0])
        if isinstance(source.primitive, Cast) and (source.inputs[0].dtype, source.dtype) == (node.dtype, FLOAT32):
            return beneath_views(node.inputs[0], lambda cast: cast.inputs[0])
        return None

    return graph.rewritten(rule)
