"""Attention that a net spells out in products and a softmax becomes the primitive, and so does its backward pass.

The net stays as it is. If a step needs anything from inside, such as the weights, that attention is left alone.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from opgraph import ir
from opgraph.dtypes import FLOAT32, FLOAT64, UINT64
from opgraph.ir import Graph, Tensor, math as m
from opgraph.ir.attention import KEY, Attending, Attention, AttentionBack, K, Q, V, ZeroRows
from opgraph.ir.primitives.sources import number_in
from opgraph.schema.registry import GRADIENT
from opgraph.sizes import broadcast_shapes


class Applied(NamedTuple):
    """An operator that has been lowered."""

    type: str
    args: Any
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]


class _Step(NamedTuple):
    """An operator on the way from the scores to the weights."""

    op: Applied
    position: int
    """Which of its inputs comes from the scores."""


class _Spelled(NamedTuple):
    """Attention as a net spells it out."""

    scoring: Applied
    """The product of the queries and the keys."""
    steps: list[_Step]
    """From the weights back to the scores."""
    mixing: Applied
    """The product of the weights and the values."""
    how: Attending
    bias: list[Tensor]


def find_attention(graph: Graph, ops: Sequence[Applied]) -> Graph:
    if not any(op.type == "Softmax" for op in ops):
        return graph
    history = _History(ops)
    found = {each.scoring.outputs[0]: history.replacements(each) for op in ops if (each := history.spelled(op))}
    needed = _needed(graph, {old: new for own in found.values() for old, new in own.items()})
    chosen = {old.serial: new for scores, own in found.items() if scores not in needed for old, new in own.items()}
    return graph.rewritten(lambda node: chosen.get(node.serial)) if chosen else graph


def _needed(graph: Graph, replacements: Mapping[Tensor, Tensor]) -> set[Tensor]:
    """The nodes that would still be computed after all these replacements."""
    needed, pending = set(), [*graph.outputs, *graph.checks]
    while pending:
        if (node := pending.pop()) not in needed:
            needed.add(node)
            pending += [replacements[node]] if node in replacements else node.inputs
    return needed


class _History:
    """Finds operators by what they write, and gradient operators by what they read."""

    def __init__(self, ops: Sequence[Applied]) -> None:
        self._writers = {y: op for op in reversed(ops) for y in op.outputs}  # the first, as a Copy only renames
        self._by_leading_inputs: dict[object, list[Applied]] = defaultdict(list)
        for op in ops:
            self._by_leading_inputs[op.type, *(x.serial for x in op.inputs[:-1])].append(op)

    def spelled(self, mixing: Applied) -> _Spelled | None:
        """The attention that ends in this operator."""
        if not _is_product(mixing) or mixing.args.trans_b:
            return None
        steps, op = [], self._writers.get(mixing.inputs[0])
        zero_rows: ZeroRows = "none"
        if op and op.type == "Where" and _clears_nan(*op.inputs):
            steps, op, zero_rows = [_Step(op, 2)], self._writers.get(op.inputs[2]), "undefined"
        if not (op and op.type == "Softmax" and op.args.axis in (-1, op.inputs[0].ndim - 1)):
            return None
        steps.append(_Step(op, 0))
        scores = op.inputs[0]
        for masking, bias, hidden_score in self._maskings(scores):
            later = steps + masking
            scalings, scale, scoring = self._scaled(later[-1].op.inputs[later[-1].position])
            if scoring and _is_product(scoring) and _has_its_shape(scores, scoring.outputs[0], bias):
                how = Attending(scale, None, hidden_score, zero_rows)
                return _Spelled(scoring, later + scalings, mixing, how, bias)
        return None

    def _maskings(self, scores: Tensor) -> list[tuple[list[_Step], list[Tensor], float]]:
        """Each way in which these may be masked scores: the step, the bias, and a hidden key's score."""
        op = self._writers.get(scores)
        if op and op.type == "Add" and not op.args.broadcast:
            return [([_Step(op, side)], [op.inputs[1 - side]], -math.inf) for side in (0, 1)]
        if op and op.type == "Where":
            condition, if_true, if_false = op.inputs
            zero, maskings = ir.constant(0, scores.dtype), []
            for position, other_side in (1, if_false), (2, if_true):
                if (fill := number_in(other_side)) is not None and fill < math.inf:
                    is_seen = condition if position == 1 else ~condition
                    maskings.append(([_Step(op, position)], [m.where(is_seen, zero, -math.inf)], fill))
            return maskings
        return [([], [], -math.inf)]

    def _scaled(self, scores: Tensor) -> tuple[list[_Step], float, Applied | None]:
        """The steps that multiply by a number, their product, and the operator before them."""
        steps, scale = [], 1.0
        while (op := self._writers.get(scores)) and op.type in ("Mul", "Div", "Scale"):
            side = 1 if op.type == "Mul" and number_in(op.inputs[0]) is not None else 0
            number = op.args.scale if op.type == "Scale" else number_in(op.inputs[1 - side])
            if not number or not math.isfinite(number):
                break
            steps.append(_Step(op, side))
            scale = scale / number if op.type == "Div" else scale * number
            scores = op.inputs[side]
        return steps, scale, op

    def replacements(self, spelled: _Spelled) -> dict[Tensor, Tensor]:
        """What stands for the result, and for the gradients of q, k and v in each backward pass."""
        scoring, steps, mixing, how, bias = spelled
        (y,), (q, k), v = mixing.outputs, scoring.inputs, mixing.inputs[1]

        def as_keys(x: Tensor) -> Tensor:
            return x if scoring.args.trans_b else x.moveaxis(-1, -2)

        with y.origin.building():
            inputs = [x.reshape(*[1] * (y.ndim - x.ndim), *x.shape) for x in (q, as_keys(k), v, *bias)]
            inputs.insert(KEY, ir.constant(0, UINT64))  # which only dropout reads
            replaced = {y: Attention(how)(*inputs)}
        for dy, (d_scores, dv) in self._gradients(mixing):
            for op, position in steps:
                d_scores = next((each[position] for seed, each in self._gradients(op) if seed is d_scores), None)
            dq, dk = next((each for seed, each in self._gradients(scoring) if seed is d_scores), (None, None))
            for position, old in (Q, dq), (K, dk), (V, dv):
                if old is not None:
                    with old.origin.building():
                        new = AttentionBack(how, position)(dy, *inputs)
                        replaced[old] = (as_keys(new) if position == K else new).reshape(*old.shape)
        return replaced

    def _gradients(self, forward: Applied) -> list[tuple[Tensor, list[Tensor | None]]]:
        """For each of its gradient operators: the output's gradient, and that of each input if it was wanted."""
        results = []
        for kept in forward.inputs, forward.outputs:
            for op in self._by_leading_inputs.get((forward.type + GRADIENT, *(x.serial for x in kept)), ()):
                if all(getattr(op.args, name) == value for name, value in forward.args):
                    every = range(len(forward.inputs))
                    wanted = getattr(op.args, "wrt", None) or every[-len(op.outputs) :]
                    given = dict(zip(wanted, op.outputs, strict=True))
                    results.append((op.inputs[-1], [given.get(position) for position in every]))
        return results


def _is_product(op: Applied) -> bool:
    has_matrices = all(x.ndim >= 2 and x.size and x.dtype in (FLOAT32, FLOAT64) for x in op.inputs)
    return op.type == "BatchMatMul" and has_matrices and not op.args.trans_a


def _has_its_shape(scores: Tensor, products: Tensor, bias: list[Tensor]) -> bool:
    """Whether the scores have the product's shape. A bias may add to the batch, but nothing else may broadcast it."""
    batch = broadcast_shapes(*(x.shape[:-2] for x in (products, *bias)))
    return (*batch, *products.shape[-2:]) == scores.shape


def _clears_nan(condition: Tensor, fill: Tensor, x: Tensor) -> bool:
    return condition.primitive is m.not_equal and all(each is x for each in condition.inputs) and number_in(fill) == 0
