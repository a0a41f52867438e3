"""Sums of many terms, such as the gradient of a tensor that has many readers, for passes that join those terms."""

import itertools
from collections.abc import Callable

from opgraph.ir import Graph, Tensor, add_up, math as m
from opgraph.sizes import are_same


def regrouped(
    graph: Graph, key: Callable[[Tensor], object], join: Callable[[list[Tensor]], Tensor], fewest: int
) -> Graph:
    """Joins the terms that share a key, in each sum where at least `fewest` do. A key of None leaves a term alone."""
    sums, read_once = [node for node in graph.nodes if node.primitive is m.add], graph.read_once()
    terms = (x for node in sums for x in node.inputs if are_same(x.shape, node.shape))
    addends = read_once.intersection(x.serial for x in terms)  # which nothing reads but their sum
    if sum(node.serial in addends and key(node) is not None for node in graph.nodes) < fewest:
        return graph

    def rule(total: Tensor) -> Tensor | None:
        if total.primitive is not m.add or total.serial in addends:
            return None
        alike: dict[object, list[Tensor]] = {}
        pending = list(total.inputs)
        while pending:  # last first, which for gradients is the order of the forward pass
            term = pending.pop()
            if term.primitive is m.add and term.serial in addends:
                pending += term.inputs
            else:
                alike.setdefault(key(term) if term.serial in addends else None, []).append(term)
        if all(kind is None or len(terms) < fewest for kind, terms in alike.items()):
            return None
        joined = (terms if kind is None else [join(terms)] for kind, terms in alike.items())
        return add_up(itertools.chain.from_iterable(joined))

    return graph.rewritten(rule)
