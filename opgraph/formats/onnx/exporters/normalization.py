"""Normalisations and softmax."""

import functools
from typing import Any

from opgraph.formats.onnx.exporters.builder import Builder, Value
from opgraph.formats.onnx.exporters.table import exports


@exports("SpatialBN")
def spatial_bn(g: Builder, args: Any, x: Value, *per_channel: Value) -> str:
    y = g.BatchNormalization(g.channels_first(x, args.order), *map(g.vector, per_channel), epsilon=args.epsilon)
    return g.in_order(y, x.ndim, args.order)


@exports("InstanceNorm")
def instance_norm(g: Builder, args: Any, x: Value, *affine: Value) -> str | None:
    if x.ndim < 3:
        return None
    y = g.InstanceNormalization(g.channels_first(x, args.order), *map(g.vector, affine), epsilon=args.epsilon)
    return g.in_order(y, x.ndim, args.order)


@exports("LayerNorm")
def layer_norm(g: Builder, args: Any, x: Value, *affine: Value) -> str:
    features = x.shape[args.axis :]
    terms = [g.reshape(each, features) for each in affine] or [g.Expand(x.number(1), features)]
    return g.LayerNormalization(x, *terms, axis=args.axis, epsilon=args.epsilon)


@exports("LRN")
def lrn(g: Builder, args: Any, x: Value) -> str | None:
    if x.ndim != 4 or args.size % 2 == 0 or min(args.alpha, args.beta) <= 0:  # ONNX Runtime refuses these
        return None
    y = g.LRN(g.channels_first(x, args.order), size=args.size, alpha=args.alpha, beta=args.beta, bias=args.bias)
    return g.in_order(y, x.ndim, args.order)


def _softmax(kind: str, g: Builder, args: Any, x: Value) -> str:
    """Ours spans all the axes from `axis` on, and ONNX's only one."""
    if all(size == 1 for size in x.shape[args.axis :][1:]):
        return g.add(kind, x, axis=args.axis)
    return g.Reshape(g.add(kind, g.matrix(x, args.axis), axis=1), g.Shape(x), allowzero=1)


exports("Softmax", "SoftmaxWithLoss")(lambda g, args, x, *_: _softmax("Softmax", g, args, x))
exports("LogSoftmax")(functools.partial(_softmax, "LogSoftmax"))
