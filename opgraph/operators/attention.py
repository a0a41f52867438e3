"""Scaled dot-product attention."""

import functools
import math
from typing import Literal

import pydantic

from opgraph import ir
from opgraph.dims import Shape, differ, known, number
from opgraph.dtypes import FLOATS, UINT64
from opgraph.gradients import GradientContext, makers
from opgraph.ir import Tensor, math as m
from opgraph.ir.attention import Attending, Attention, ZeroRows
from opgraph.operators import shapes
from opgraph.operators.declare import builtin, require
from opgraph.schema import Args, Port, TensorSpec

declare = functools.partial(builtin, "nn", dtypes=FLOATS)

INPUTS: dict[str, str | Port] = {
    "q": "Queries, of shape (..., heads, queries, features). The axes before the last two broadcast.",
    "k": "Keys, of shape (..., heads, keys, features). After a batch axis, each head may serve a run of the queries'.",
    "v": "A row of values for each key.",
    "mask": Port(
        "It broadcasts to (..., heads, queries, keys). False hides a key. Floats are added to the scores, and there "
        "minus infinity hides a key.",
        dtypes=("bool", *FLOATS),
        optional=True,
    ),
}


class AttentionArgs(Args):
    scale: float | None = None
    """The scores' factor. Left out, it is `1 / sqrt(features)`."""
    causal: bool = False
    """Hide the keys that come after each query."""
    align: Literal["start", "end"] = "start"
    """Whether `causal` puts the first query at the first key, or the last at the last, as a cache of keys needs."""
    dropout: float = pydantic.Field(0.0, ge=0, lt=1)
    """The share of the weights to drop."""
    is_test: bool = False
    """Drop nothing."""
    zero_rows: ZeroRows = "hidden"
    """Where softmax gives NaN, which queries get zeros: none, those whose keys are all hidden, or all of them."""
    hidden_score: float = -math.inf
    """The score of a key that the mask hides."""

    @property
    def dropped(self) -> float:
        return 0.0 if self.is_test else self.dropout

    def diagonal(self, queries: int, keys: int) -> int | None:
        """If it is causal, the last key that the first query sees."""
        if not self.causal:
            return None
        return 0 if self.align == "start" else keys - queries

    def scale_for(self, features: int) -> float:
        return 1 / math.sqrt(max(features, 1)) if self.scale is None else self.scale


attention = declare(
    "Attention",
    "`softmax(scale * q @ k.T) @ v`. On a CPU the scores are never stored, so memory grows only as the lengths do.",
    inputs=INPUTS,
    outputs={
        "y": "A row for each query.",
        "key": Port("What the dropout was drawn from.", dtypes=("uint64",), optional=True),
    },
    args=AttentionArgs,
    is_random=True,
    random_if="dropout",
)


def heads_in_a_group(q_shape: Shape, x_shape: Shape) -> int:
    """How many of the queries' heads share each head of the keys or values. It is 1 where broadcasting suffices."""
    if min(len(q_shape), len(x_shape)) < 4 or not known(q_shape[-3], x_shape[-3]):
        return 1
    heads, own = number(q_shape[-3]), number(x_shape[-3])
    return int(heads // own) if 1 < own < heads and heads % own == 0 else 1


@attention.shape
def attention_shape(
    args: AttentionArgs, q: TensorSpec, k: TensorSpec, v: TensorSpec, mask: TensorSpec | None = None
) -> list[TensorSpec]:
    for x in (q, k, v):
        shapes.require_rank(x, 2)
    require(not differ(q.shape[-1], k.shape[-1]), f"inputs {q} and {k} must have as many features")
    require(not differ(k.shape[-2], v.shape[-2]), f"input {v} must have a row for each key of {k}")
    group = heads_in_a_group(q.shape, k.shape)
    require(group == heads_in_a_group(q.shape, v.shape), f"inputs {k} and {v} must have as many heads")
    batches = [q.shape[:-2], *((*x.shape[:-3], 1) if group > 1 else x.shape[:-2] for x in (k, v))]
    if mask is not None:
        require(mask.dtype in (bool, q.dtype), f"input {mask} must be bool or {q.dtype}")
        for size, length in zip(reversed(mask.shape), (k.shape[-2], q.shape[-2]), strict=False):
            require(size == 1 or not differ(size, length), f"input {mask} does not fit the queries {q} and keys {k}")
        batches.append(mask.shape[:-2])
    batch = shapes.broadcast(batches, [q, k, v, mask][: len(batches)])
    return [q.with_shape((*batch, q.shape[-2], v.shape[-1])), TensorSpec((), UINT64)]


@attention.lowering
def attention_lowering(args: AttentionArgs, *inputs: Tensor, key: Tensor | None = None) -> list[Tensor]:
    require(key is not None or not args.dropped, "with dropout, the gradient is KeyedAttention's")
    key = ir.constant(0, UINT64) if key is None else key
    q, k = inputs[:2]
    ndim = max(x.ndim for x in inputs)
    operands = [x.reshape(*[1] * (ndim - x.ndim), *x.shape) for x in inputs]
    if operands[-1].dtype == bool:
        operands[-1] = m.where(operands[-1], ir.constant(0, q.dtype), -math.inf)
    if (group := heads_in_a_group(q.shape, k.shape)) > 1:  # the heads become two axes, so that they broadcast
        splits = [(k.shape[-3], group) if x.shape[-3] == q.shape[-3] else (x.shape[-3], 1) for x in operands]
        operands = [x.reshape(*x.shape[:-3], *split, *x.shape[-2:]) for x, split in zip(operands, splits, strict=True)]
    diagonal = args.diagonal(q.shape[-2], k.shape[-2])
    how = Attending(args.scale_for(q.shape[-1]), diagonal, args.hidden_score, args.zero_rows, args.dropped)
    y = Attention(how)(*operands[:3], key if args.dropped else ir.constant(0, UINT64), *operands[3:])
    return [y.reshape(*y.shape[:-4], q.shape[-3], *y.shape[-2:]) if group > 1 else y, key]


keyed_attention = declare(
    "KeyedAttention",
    "Attention whose dropout is drawn from a given key, as its gradient needs.",
    inputs={"key": Port("A scalar.", dtypes=("uint64",)), **INPUTS},
    outputs={"y": "A row for each query."},
    args=AttentionArgs,
)
keyed_attention.lowering(lambda args, key, *inputs: attention_lowering(args, *inputs, key=key)[0])


@keyed_attention.shape
def keyed_attention_shape(args: AttentionArgs, key: TensorSpec, *inputs: TensorSpec) -> TensorSpec:
    shapes.require_rank(key, 0, 0)
    return attention_shape(args, *inputs)[0]


def attention_gradient(g: GradientContext) -> list[str | None]:
    if not g.args.dropped:
        return makers.from_inputs(g)
    wrt = [position for position in range(g.input_count) if g.needs(position)]
    inputs, args = [g.output(1), *g.inputs(), g.output_grad(0)], g.definition.args
    blobs = g.op("KeyedAttentionGradient", inputs, len(wrt), wrt=[1 + position for position in wrt], **args)
    return makers.for_each_input(g, wrt, blobs)


attention.gradient(attention_gradient, attention.gradient_operator)
