"""Evaluates graphs in NumPy, node by node: for constants, for shapes that depend on data, and as the reference."""

from collections.abc import Sequence

import numpy as np

from opgraph.dtypes import HALVES, Array, DType
from opgraph.ir.core import Primitive, Tensor
from opgraph.ir.graph import Graph
from opgraph.ir.primitives.calls import CustomVjp
from opgraph.ir.primitives.elementwise import Cast
from opgraph.ir.primitives.sources import Input, NotYetKnown


def evaluate(primitive: Primitive, arrays: Sequence[Array], dtype: DType) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(primitive.concrete().evaluate(*arrays)).astype(dtype, copy=False)


def interpret(graph: Graph, arrays: Sequence[Array]) -> list[Array]:
    values = dict(zip(graph.inputs, arrays, strict=True))
    for node in graph.nodes:
        values[node] = evaluate(node.primitive, [values[x] for x in node.inputs], node.dtype)
    return [values[y] for y in graph.outputs]


def knowable(tensor: Tensor) -> Tensor:
    """The tensor, if its value is known while planning: a constant or an input, perhaps widened from 16 bits.

    Anything else raises NotYetKnown.
    """
    while isinstance(tensor.primitive, CustomVjp):
        tensor = tensor.inputs[0]
    if isinstance(tensor.primitive, Cast) and tensor.inputs[0].dtype in HALVES:
        return knowable(tensor.inputs[0]).astype(tensor.dtype)
    if not (tensor.is_constant or isinstance(tensor.primitive, Input)):
        raise NotYetKnown
    return tensor


def value_of(tensor: Tensor) -> Array:
    return interpret(Graph.of([], [knowable(tensor)]), [])[0]
