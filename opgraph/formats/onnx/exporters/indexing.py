"""Operators that take or give indices."""

from typing import Any

import numpy as np

from opgraph.formats.onnx.exporters.builder import Builder, Value
from opgraph.formats.onnx.exporters.table import exports
from opgraph.schema.dims import known

exports("Gather")(lambda g, args, x, indices: g.Gather(x, g.cast(indices, np.int64), axis=args.axis))
exports("BatchGather")(lambda g, args, x, indices: g.Gather(x, g.cast(indices, np.int64), axis=1))


def _position(kind: str) -> None:
    @exports(kind)
    def exporter(g: Builder, args: Any, x: Value) -> str | None:
        return g.add(kind, x, axis=args.axis, keepdims=int(args.keepdims)) if x.dtype.kind == "f" else None


_position("ArgMax")
_position("ArgMin")


@exports("TopK")
def top_k(g: Builder, args: Any, x: Value) -> tuple[str, ...] | None:
    size = x.shape[args.axis]
    if known(size) and size >= args.k:
        return g.add_many(2, "TopK", x, [args.k], axis=args.axis)
    found = g.Min([args.k], [size])
    padding, axes = g.Concat([0], g.Sub([args.k], found), axis=0), [args.axis]
    values, indices = g.add_many(2, "TopK", x, found, axis=args.axis)
    return g.Pad(values, padding, x.number(0), axes), g.Pad(indices, padding, np.array(-1), axes)


@exports("OneHot")
def one_hot(g: Builder, args: Any, indices: Value, size: Value | None = None) -> str:
    classes = g.Range(np.array(0), g.Reshape(g.integers(size), []) if size else np.array(args.size), np.array(1))
    return g.cast(g.Equal(g.Unsqueeze(g.cast(indices, np.int64), [-1]), classes), np.float32)


@exports("UnsortedSegmentSum")
def unsorted_segment_sum(g: Builder, args: Any, x: Value, ids: Value) -> str:
    rows = g.integers(ids)
    implied = g.Add(g.ReduceMax(g.Concat(rows, [-1], axis=0)), [1])
    count = implied if args.num_segments is None else [args.num_segments]
    zeros = g.Expand(x.number(0), g.Concat(count, x.shape[1:], axis=0))
    places = g.Expand(g.Reshape(rows, [-1] + [1] * (x.ndim - 1)), g.Shape(x))
    return g.ScatterElements(zeros, places, x, reduction="add")
