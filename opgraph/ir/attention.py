"""Attention and its gradients, as primitives that decompose into products and a softmax.

Their inputs are q, k, v, the dropout's key, and perhaps a bias for the scores. All but the key have one rank, and the
axes before the last two broadcast.
"""

import math
from typing import Any, Literal, NamedTuple

from opgraph.dtypes import Array
from opgraph.ir import random
from opgraph.ir.core import Primitive, Shape, Tensor
from opgraph.ir.derivatives import gradients
from opgraph.ir.interpreter import value_of
from opgraph.ir.primitives import math as m
from opgraph.ir.primitives.calls import stop_gradient, with_gradient
from opgraph.ir.primitives.products import contract
from opgraph.ir.primitives.sources import constant, iota
from opgraph.sizes import broadcast_shapes

ZeroRows = Literal["none", "hidden", "undefined"]
Q, K, V, KEY, BIAS = range(5)


class Attending(NamedTuple):
    scale: float
    diagonal: int | None = None
    """If given, a query sees only the keys up to this many places after its own."""
    hidden_score: float = -math.inf
    """What a score becomes where the bias is minus infinity."""
    zero_rows: ZeroRows = "hidden"
    """Which rows of weights become 0 and not NaN: none, those whose keys are all hidden, or all that would be NaN."""
    dropout: float = 0.0


class Composite(Primitive, abstract=True):
    """Its meaning and its derivative are those of its decomposition."""

    def decompose(self, *inputs: Any, **_: Any) -> Tensor:
        raise NotImplementedError

    def evaluate(self, *arrays: Array) -> Array:
        return value_of(self.decompose(*(constant(x, float if x.dtype.kind == "f" else None) for x in arrays)))

    def vjp(self, dy: Tensor, y: Tensor, *inputs: Tensor) -> list[Any]:
        return gradients(lambda *variables: [self.decompose(*variables)], inputs, {0: dy}, range(len(inputs)))


class Attention(Composite):
    how: Attending

    def __call__(self, *inputs: Tensor) -> Tensor:
        return super().__call__(*inputs) if all(x.size for x in inputs) else self.decompose(*inputs)

    def result_shape(self, q: Tensor, k: Tensor, v: Tensor, key: Tensor, *bias: Tensor) -> Shape:
        return (*broadcast_shapes(*(x.shape[:-2] for x in (q, k, v, *bias))), q.shape[-2], v.shape[-1])

    def vjp(self, dy: Tensor, y: Tensor, *inputs: Tensor) -> list[Any]:
        return [None if i == KEY else AttentionBack(self.how, i)(dy, *inputs) for i in range(len(inputs))]

    def flops(self, y: Any, q: Any, k: Any, v: Any, *_: Any) -> int:
        return 2 * int(math.prod(y.shape[:-1]) * k.shape[-2] * (q.shape[-1] + v.shape[-1]))

    def decompose(self, q: Tensor, k: Tensor, v: Tensor, key: Tensor, *bias: Tensor) -> Tensor:
        how, batch = self.how, self.result_shape(q, k, v, key, *bias)[:-2]

        def product(a: Tensor, a_axes: str, b: Tensor, b_axes: str, result_axes: str) -> Tensor:
            a, b = (x.broadcast_to((*batch, *x.shape[-2:])) for x in (a, b))
            outer = range(len(batch))
            return contract(a, [*outer, *a_axes], b, [*outer, *b_axes], [*outer, *result_axes])

        scores = product(q, "id", k, "jd", "ij") * how.scale
        for term in bias:
            scores = m.where(term == -math.inf, how.hidden_score, scores + term)
        if how.diagonal is not None:
            ahead = iota(scores.shape[-2:], 1) - iota(scores.shape[-2:], 0)
            scores = m.where(ahead <= how.diagonal, scores, -math.inf)
        weights = _softmax(scores, how.zero_rows)
        if how.dropout:
            kept = random.uniform(key, weights.shape, "float32") >= how.dropout
            weights = m.where(kept, weights * (1 / (1 - how.dropout)), 0)
        return product(weights, "ij", v, "jd", "id")


class AttentionBack(Composite):
    """From the result's gradient and the inputs, the gradient of the input at one position."""

    how: Attending
    position: int

    def result_shape(self, dy: Tensor, *inputs: Tensor) -> Shape:
        return inputs[self.position].shape

    def decompose(self, dy: Tensor, *inputs: Tensor) -> Tensor:
        attend = Attention(self.how).decompose
        return gradients(lambda *variables: [attend(*variables)], inputs, {0: dy}, [self.position])[0]


def _softmax(scores: Tensor, zero_rows: ZeroRows) -> Tensor:
    top = stop_gradient(scores.max(-1, keepdims=True))
    exponentials = m.exp(scores - top)
    total = exponentials.sum(-1, keepdims=True)
    weights = exponentials / total
    if zero_rows != "none":
        weights = m.where(top == -math.inf if zero_rows == "hidden" else m.isnan(total), 0, weights)

    def gradient(dy: Tensor) -> list[Tensor]:
        return [m.where(top == -math.inf, 0, y * (dy - (dy * y).sum(-1, keepdims=True)))]

    y = with_gradient(weights, [scores], gradient)
    return y
