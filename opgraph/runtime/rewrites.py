"""Rewrites that need to know who else reads a tensor."""

import functools
import operator
from collections import Counter, defaultdict
from collections.abc import Sequence

from opgraph.kernels import lazy
from opgraph.kernels.lazy import Tensor
from opgraph.schema import REFERENCE

_FEWEST_JOINED = 3


class Rewrites:
    def __init__(self, roots: Sequence[Tensor]) -> None:
        nodes = lazy.ancestors(roots)
        uses = Counter([*roots, *(x for node in nodes for x in node.inputs)])
        self._private = {node for node in nodes if uses[node] == 1}
        self._addends = {
            x for node in nodes if node.op == "add" for x in node.inputs if x in self._private and x.shape == node.shape
        }

    def __call__(self, node: Tensor) -> Tensor | None:
        if node.origin.engine == REFERENCE:
            return None
        if node.op == "add" and node not in self._addends:
            return self._join_products(node)
        return self._scatter_in_place_of_take(node) if node.op == "scatter" else None

    def _join_products(self, total: Tensor) -> Tensor | None:
        """A shared weight's gradient is a sum of shallow products, which become one deep one."""
        terms, pending = [], list(total.inputs)
        while pending:  # last first, which for gradients is the order of the forward pass
            term = pending.pop()
            if term.op == "add" and term in self._addends:
                pending += term.inputs
            else:
                terms.append(term)
        alike: dict[object, list[Tensor]] = defaultdict(list)
        for term in terms:
            joins = term.op == "contract" and term in self._addends and sum(x.size for x in term.inputs) <= term.size
            alike[(term.attrs, *(x.shape for x in term.inputs)) if joins else None].append(term)
        if all(key is None or len(group) < _FEWEST_JOINED for key, group in alike.items()):
            return None
        joined = [each for key, group in alike.items() for each in (group if key is None else [_joined(group)])]
        result: Tensor = functools.reduce(operator.add, joined)
        return result

    def _scatter_in_place_of_take(self, node: Tensor) -> Tensor | None:
        """Rows that are looked up only to be added elsewhere, perhaps scaled, are read where they lie."""
        x, indices, rows, *sources = node.inputs
        if sources or not node.attrs[0]:
            return None
        taken, factor = self._behind_reshapes(rows), None
        if taken.op == "mul" and taken in self._private and not taken.inputs[1].shape:
            taken, factor = self._behind_reshapes(taken.inputs[0]), taken.inputs[1]
        if taken.op != "take" or taken not in self._private or taken.shape != rows.shape:
            return None
        table, *sources = taken.inputs
        if factor is not None and table.size > taken.size:
            return None
        return Tensor(
            "scatter", [x, indices, table if factor is None else table * factor, *sources], node.shape, node.dtype, True
        )

    def _behind_reshapes(self, node: Tensor) -> Tensor:
        while node.op == "reshape" and node in self._private:
            node = node.inputs[0]
        return node


def _joined(products: list[Tensor]) -> Tensor:
    a_axes, b_axes, result_axes = products[0].attrs
    a, b = ([each.inputs[side] for each in products] for side in range(2))
    depth = next((axis for axis in a_axes if axis not in result_axes), None)
    if depth is None:
        total: Tensor = functools.reduce(operator.add, products)
        return total
    return lazy.contract(
        lazy.concatenate(a, a_axes.index(depth)), a_axes, lazy.concatenate(b, b_axes.index(depth)), b_axes, result_axes
    )
