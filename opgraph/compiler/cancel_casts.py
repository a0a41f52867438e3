"""Drops the casts around an operator that only rearranges or picks the elements of a 16-bit tensor."""

from opgraph.dtypes import FLOAT32, HALVES
from opgraph.ir import Graph, Tensor
from opgraph.ir.primitives.elementwise import Cast
from opgraph.ir.primitives.indexing import Take
from opgraph.ir.primitives.views import Slice
from opgraph.ir.rewriting import beneath_views, source_of


def cancel_casts(graph: Graph) -> Graph:
    """So a transposed weight is still a weight to the product that reads it, and a lookup widens only its rows."""

    def rule(node: Tensor) -> Tensor | None:
        if not isinstance(node.primitive, Cast | Take | Slice) or (half := _before_widening(node.inputs[0])) is None:
            return None
        if isinstance(node.primitive, Cast):
            return half if half.dtype == node.dtype else None
        return node.primitive(half, *node.inputs[1:]).astype(FLOAT32)

    return graph.rewritten(rule)


def _before_widening(x: Tensor) -> Tensor | None:
    source = source_of(x)
    is_widened = isinstance(source.primitive, Cast) and source.dtype == FLOAT32 and source.inputs[0].dtype in HALVES
    return beneath_views(x, lambda cast: cast.inputs[0]) if is_widened else None
