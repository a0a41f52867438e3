"""Attention, in the products and the softmax that runtimes recognise."""

import math
from typing import Any

import numpy as np

from opgraph.dims import known
from opgraph.formats.onnx.exporters.builder import Builder, Value
from opgraph.formats.onnx.exporters.table import exports
from opgraph.operators.attention import heads_in_a_group


@exports("Attention")
def attention(g: Builder, args: Any, q: Value, k: Value, v: Value, mask: Value | None = None) -> str | None:
    if args.dropped or not known(features := q.shape[-1]):
        return None
    keys, values, hidden = str(k), str(v), q.number(-math.inf)
    if (group := heads_in_a_group(q.shape, k.shape)) > 1:
        keys, values = (g.Gather(x, np.arange(int(q.shape[-3])) // group, axis=-3) for x in (k, v))
    products = g.MatMul(q, g.Transpose(keys, perm=[*range(k.ndim - 2), k.ndim - 1, k.ndim - 2]))
    scores = g.Mul(products, q.number(args.scale_for(features)))
    if mask is not None:
        shown = mask if mask.dtype == bool else g.Not(g.Equal(mask, hidden))
        scores = g.Where(shown, scores if mask.dtype == bool else g.Add(scores, mask), q.number(args.hidden_score))
    if args.causal:
        ahead = g.Sub(g.counting(k.shape[-2]), g.Unsqueeze(g.counting(q.shape[-2]), [1]))
        diagonal = [0] if args.align == "start" else g.Sub([k.shape[-2]], [q.shape[-2]])
        scores = g.Where(g.LessOrEqual(ahead, diagonal), scores, hidden)
    weights = g.Softmax(scores, axis=-1)
    if args.zero_rows == "undefined":
        weights = g.Where(g.IsNaN(weights), q.number(0), weights)
    elif args.zero_rows == "hidden" and (mask is not None or (args.causal and args.align == "end")):
        shown_keys = g.ReduceSum(g.cast(g.Not(g.Equal(scores, hidden)), q.dtype), [-1])
        weights = g.Where(g.Equal(shown_keys, q.number(0)), q.number(0), weights)
    return g.MatMul(weights, values)


exports("KeyedAttention")(lambda g, args, key, *inputs: attention(g, args, *inputs))
