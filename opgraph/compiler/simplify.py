"""Folds constants, multiplies out small powers, and eliminates common subexpressions."""

import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from opgraph.dtypes import DType
from opgraph.ir import Graph, Primitive, Tensor, constant, math as m, table
from opgraph.ir.interpreter import evaluate
from opgraph.ir.primitives.elementwise import Cast, Elementwise
from opgraph.ir.primitives.sources import Constant, Table, number_in
from opgraph.ir.primitives.views import Broadcast, Reshape, Slice, Transpose
from opgraph.ir.rewriting import beneath_views, source_of
from opgraph.sizes import are_same, is_concrete

_LARGEST_FOLDED = 2**16  # a folded tensor is kept by every plan, so large ones are computed by kernels
_LARGEST_COMPARED = 64  # constants of up to this many elements are merged if they are equal


def simplify(graph: Graph) -> Graph:
    first_of: dict[Hashable, Tensor] = {}

    def rule(node: Tensor) -> Tensor | None:
        if node.is_constant and (folded := _folded(node)) is not None:
            return folded
        if node.primitive is m.pow and (product := _multiplied_out(*node.inputs)) is not None:
            return product.broadcast_to(node.shape)
        if isinstance(node.primitive, Cast) and (direct := _cast_once(node.inputs[0], node.dtype)) is not None:
            return direct
        first = first_of.setdefault(_identity(node), node)
        return None if first is node else first

    return graph.rewritten(rule)


def _cast_once(x: Tensor, to: DType) -> Tensor | None:
    """One cast in place of two of an integer, if the first is exact and the second is exact or only rounds."""
    source = source_of(x)
    if not isinstance(source.primitive, Cast) or (first := source.inputs[0].dtype).kind not in "iu":
        return None
    is_exact = first.itemsize < 8 and np.can_cast(first, source.dtype)
    if not (is_exact and (to.kind == "f" or np.can_cast(first, to))):
        return None
    return beneath_views(x, lambda cast: cast.inputs[0].astype(to))


def _multiplied_out(base: Tensor, exponent: Tensor) -> Tensor | None:
    power = number_in(exponent)
    if power == -1:
        return 1 / base
    return base ** int(power) if power in (1, 2, 3, 4) else None


def _folded(node: Tensor) -> Tensor | None:
    primitive, constants = node.primitive, [x.primitive for x in node.inputs if isinstance(x.primitive, Constant)]
    if not constants or len(constants) < len(node.inputs) or not is_concrete(node.shape, *vars(primitive).values()):
        return _folded_for_each_size(node) if isinstance(primitive, Elementwise) else None
    arrays = [each.compact() if isinstance(primitive, Elementwise) else each.array for each in constants]
    # The elements that the folded array takes. A view of a constant takes none.
    if isinstance(primitive, Elementwise):
        size = math.prod(np.broadcast_shapes(*(array.shape for array in arrays)))
    elif isinstance(primitive, Transpose | Broadcast | Slice):
        size = 0
    elif isinstance(primitive, Reshape) and constants[0].compact().size == 1:
        size = 1
    else:
        size = max(x.size for x in (node, *node.inputs))
    if size > _LARGEST_FOLDED:
        return None
    with node.origin.blamed():
        return constant(np.broadcast_to(evaluate(primitive, arrays, node.dtype), node.shape))


def _folded_for_each_size(node: Tensor) -> Tensor | None:
    """Folds arithmetic on single numbers that depend on free sizes, such as a mean's divisor, into a table.

    Loops then have the same code as with fixed sizes.
    """
    operands: list[Constant | Table] = []
    for x in node.inputs:
        while isinstance(x.primitive, Broadcast | Reshape | Transpose | Slice):
            x = x.inputs[0]
        source = x.primitive
        if not isinstance(source, Constant | Table):
            return None
        if not are_same(source.compact().size if isinstance(source, Constant) else x.size, 1):
            return None
        operands.append(source)
    sizes = tuple(each.arguments for each in operands if isinstance(each, Table))
    return table((), node.dtype, _applied, node.primitive, node.dtype, *operands, sizes).broadcast_to(node.shape)


def _applied(primitive: Primitive, dtype: DType, *operands: Any) -> Any:
    """The last operand is not read. It lists the free sizes of the others, so that the table depends on them."""
    return evaluate(primitive, [np.asarray(each.evaluate().flat[0]) for each in operands[:-1]], dtype)


def _identity(node: Tensor) -> Hashable:
    """Equal for nodes that compute the same."""
    primitive = node.primitive
    if isinstance(primitive, Constant) and (array := primitive.compact()).size <= _LARGEST_COMPARED:
        return node.shape, node.dtype, array.shape, array.tobytes()
    return (primitive, *(x.serial for x in node.inputs)) if primitive.is_pure else node.serial
