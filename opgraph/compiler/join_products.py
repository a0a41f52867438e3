"""A shared weight's gradient is a sum of shallow products, which this joins into one deep one."""

from opgraph import ir
from opgraph.compiler.sums import regrouped
from opgraph.ir import Graph, Tensor, add_up
from opgraph.ir.primitives.products import Contract
from opgraph.sizes import estimate


def join_products(graph: Graph) -> Graph:
    return regrouped(graph, _kind_of_shallow_product, _joined, fewest=3)


def _kind_of_shallow_product(node: Tensor) -> object:
    """A shallow one has operands no larger than its result, so joining them costs less than adding the results."""
    is_shallow = isinstance(node.primitive, Contract) and estimate(node.size - sum(x.size for x in node.inputs)) >= 0
    return (node.primitive, *(x.shape for x in node.inputs)) if is_shallow else None


def _joined(products: list[Tensor]) -> Tensor:
    contract = products[0].primitive
    assert isinstance(contract, Contract)
    depth = next((axis for axis in contract.a_axes if axis not in contract.result_axes), None)
    if depth is None:
        return add_up(products)
    a = ir.concatenate([each.inputs[0] for each in products], contract.a_axes.index(depth))
    b = ir.concatenate([each.inputs[1] for each in products], contract.b_axes.index(depth))
    return contract(a, b)
