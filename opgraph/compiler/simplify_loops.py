"""Drops the results of loops that nothing reads, and takes the sums of weights' gradients out of them."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence

from opgraph import ir
from opgraph.ir import Graph, Tensor, ancestors, math as m
from opgraph.ir.primitives.calls import Output
from opgraph.ir.primitives.loops import Loop
from opgraph.ir.primitives.products import Contract
from opgraph.ir.primitives.reductions import Sum
from opgraph.ir.primitives.views import Reshape, Transpose
from opgraph.sizes import estimate

Change = Callable[[Tensor, Loop, Collection[int]], Mapping[int, Tensor] | None]
"""Takes a loop and the positions of the results that are read. Gives a new tensor for each, or None for no change."""

_MOST_STACKED = 4  # each step may stack operands of up to this many times the size of their product


def with_bodies_rewritten(graph: Graph, rewrite: Callable[[Graph], Graph]) -> Graph:
    def change(node: Tensor, loop: Loop, used: Collection[int]) -> Mapping[int, Tensor]:
        return dict(enumerate(dataclasses.replace(loop, body=rewrite(loop.body)).results(node.inputs)))

    return _changed(graph, change)


def simplify_loops(graph: Graph) -> Graph:
    return _without_unused(_changed(_without_unused(graph), _with_sums_outside))


def _without_unused(graph: Graph) -> Graph:
    """Repeats until nothing changes, since what a backward loop stops reading, the forward one need not stack."""
    while (smaller := _changed(graph, _pruned)) is not graph:
        graph = smaller
    return graph


def _changed(graph: Graph, change: Change) -> Graph:
    used: dict[int, set[int]] = defaultdict(set)
    results: dict[int, Mapping[int, Tensor] | None] = {}
    for node in graph.nodes:
        if isinstance(node.primitive, Output) and isinstance(node.inputs[0].primitive, Loop):
            used[node.inputs[0].serial].add(node.primitive.index)

    def rule(node: Tensor) -> Tensor | None:
        if not (isinstance(node.primitive, Output) and (whole := node.inputs[0]).serial in used):
            return None
        if whole.serial not in results:
            assert isinstance(whole.primitive, Loop)
            results[whole.serial] = change(whole, whole.primitive, used[whole.serial])
        return (results[whole.serial] or {}).get(node.primitive.index)

    return graph.rewritten(rule) if used else graph


def _with_outputs(body: Graph, outputs: Sequence[Tensor]) -> Graph:
    needed = set(ancestors([*outputs, *body.checks]))
    return Graph(body.inputs, tuple(node for node in body.nodes if node in needed), tuple(outputs), body.checks)


def _pruned(node: Tensor, loop: Loop, used: Collection[int]) -> Mapping[int, Tensor] | None:
    """The loop with only the used results, the carries that those need, and the inputs that it then reads."""
    kept = {*used, 0} if loop.course.is_conditional else set(used)
    while True:
        body = _without_unused(_with_outputs(loop.body, [loop.body.outputs[i] for i in sorted(kept)]))
        read = {*body.outputs, *(x for each in body.nodes for x in each.inputs)}
        carried = {i for i in range(loop.carries) if body.inputs[i] in read}
        if carried <= kept:
            break
        kept |= carried
    inputs = [i for i, x in enumerate(body.inputs) if (i in kept if i < loop.carries else x in read)]
    if len(inputs) == len(node.inputs) and len(kept) == len(loop.body.outputs):
        return None
    carries = sum(i < loop.carries for i in inputs)
    scanned = sum(loop.carries <= i < loop.carries + loop.scanned for i in inputs)
    body = dataclasses.replace(body, inputs=tuple(body.inputs[i] for i in inputs))
    results = Loop(loop.course, carries, scanned, body).results([node.inputs[i] for i in inputs])
    return dict(zip(sorted(kept), results, strict=True))


def _with_sums_outside(node: Tensor, loop: Loop, used: Collection[int]) -> Mapping[int, Tensor] | None:
    """A carry that only adds up a shallow product of each step becomes one deep product of the stacked operands."""
    body, length = loop.body, loop.course.length
    if loop.course.is_conditional or length is None:
        return None
    reads = Counter([*body.outputs, *(x for each in body.nodes for x in each.inputs)])
    rows = dict(zip(body.inputs[loop.carries :], node.inputs[loop.carries : loop.carries + loop.scanned], strict=False))
    stacked, terms = list(body.outputs[loop.carries :]), {}
    for position, (old, new) in enumerate(zip(body.inputs[: loop.carries], body.outputs, strict=False)):
        if new.primitive is m.add and new.inputs[0] is old and reads[old] == reads[new] == 1:
            term = new.inputs[1]
            if term.shape == old.shape and (operands := _operands(term, {*rows, *stacked})) is not None:
                stacked += [x for x in dict.fromkeys(operands) if x not in {*rows, *stacked}]
                terms[position] = term
    if not terms:
        return None
    longer = dataclasses.replace(body, outputs=(*body.outputs[: loop.carries], *stacked))
    results = dataclasses.replace(loop, body=longer).results(node.inputs)
    rows = dict(zip(stacked, results[loop.carries :], strict=True)) | rows
    return dict(enumerate(results)) | {i: node.inputs[i] + _total(term, rows, length) for i, term in terms.items()}


def _base(x: Tensor, at_hand: Collection[Tensor]) -> Tensor:
    """x without its reshapes and transposes, as far back as a tensor that is at hand."""
    return _base(x.inputs[0], at_hand) if x not in at_hand and isinstance(x.primitive, Reshape | Transpose) else x


def _operands(term: Tensor, at_hand: set[Tensor]) -> list[Tensor] | None:
    """What must be stacked for the term's total to be computed outside. None if it is better added up inside."""
    if _base(term, at_hand) in at_hand:
        return []
    if isinstance(term.primitive, Contract):
        operands = [_base(x, at_hand) for x in term.inputs]
        added = sum(estimate(x.size) for x in operands if x not in at_hand)
        return operands if added <= _MOST_STACKED * estimate(term.size) else None
    is_sum = term.primitive is m.add and all(x.shape == term.shape for x in term.inputs)
    if not (is_sum or isinstance(term.primitive, Reshape | Transpose | Sum)):
        return None
    parts = [_operands(x, at_hand) for x in term.inputs]
    return None if any(part is None for part in parts) else [x for part in parts for x in part or ()]


def _all_steps(x: Tensor, stacked: Mapping[Tensor, Tensor], length: int) -> Tensor:
    """The stacked values of x, which is a stacked tensor or a reshape or transpose of one."""
    if x in stacked:
        return stacked[x]
    source = _all_steps(x.inputs[0], stacked, length)
    if isinstance(x.primitive, Transpose):
        return source.transpose(0, *(axis + 1 for axis in x.primitive.axes))
    return source.reshape(length, *x.shape)


def _total(term: Tensor, stacked: Mapping[Tensor, Tensor], length: int) -> Tensor:
    if _base(term, stacked) in stacked:
        return _all_steps(term, stacked, length).sum(0)
    if isinstance(product := term.primitive, Contract):
        a, b = (_all_steps(x, stacked, length) for x in term.inputs)
        return ir.contract(a, ("step", *product.a_axes), b, ("step", *product.b_axes), product.result_axes)
    return term.primitive(*(_total(x, stacked, length) for x in term.inputs))
