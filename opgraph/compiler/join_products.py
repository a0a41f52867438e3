"""A shared weight's gradient is a sum of shallow products, which this joins into one deep one."""

import functools
import operator
from collections import defaultdict

from opgraph import ir
from opgraph.ir import Graph, Tensor, math as m
from opgraph.ir.primitives.products import Contract
from opgraph.sizes import are_same, estimate

_FEWEST_JOINED = 3


def join_products(graph: Graph) -> Graph:
    sums, read_once = [node for node in graph.nodes if node.primitive is m.add], graph.read_once()
    terms = (x for node in sums for x in node.inputs if are_same(x.shape, node.shape))
    addends = read_once.intersection(x.serial for x in terms)

    def rule(total: Tensor) -> Tensor | None:
        if total.primitive is not m.add or total.serial in addends:
            return None
        alike: dict[object, list[Tensor]] = defaultdict(list)
        pending = list(total.inputs)
        while pending:  # last first, which for gradients is the order of the forward pass
            term = pending.pop()
            if term.primitive is m.add and term.serial in addends:
                pending += term.inputs
            else:
                joins = term.serial in addends and _is_shallow_product(term)
                alike[(term.primitive, *(x.shape for x in term.inputs)) if joins else None].append(term)
        if all(key is None or len(terms) < _FEWEST_JOINED for key, terms in alike.items()):
            return None
        joined = [each for key, terms in alike.items() for each in (terms if key is None else [_joined(terms)])]
        return functools.reduce(operator.add, joined)

    return graph.rewritten(rule)


def _is_shallow_product(node: Tensor) -> bool:
    """Its operands are no larger than its result, so joining them costs less than adding the results."""
    return isinstance(node.primitive, Contract) and estimate(node.size - sum(x.size for x in node.inputs)) >= 0


def _joined(products: list[Tensor]) -> Tensor:
    contract = products[0].primitive
    assert isinstance(contract, Contract)
    depth = next((axis for axis in contract.a_axes if axis not in contract.result_axes), None)
    if depth is None:
        return functools.reduce(operator.add, products)
    sides = zip(*(each.inputs for each in products), strict=True), (contract.a_axes, contract.b_axes)
    return contract(*(ir.concatenate(pieces, axes.index(depth)) for pieces, axes in zip(*sides, strict=True)))
