"""Operators that take indices."""

from typing import Any

import numpy as np

from opgraph.formats.onnx.exporters.builder import Builder, Value
from opgraph.formats.onnx.exporters.table import exports

exports("Gather")(lambda g, args, x, indices: g.Gather(x, g.cast(indices, np.int64), axis=args.axis))
exports("BatchGather")(lambda g, args, x, indices: g.Gather(x, g.cast(indices, np.int64), axis=1))
exports("GatherElements")(lambda g, args, x, indices: g.GatherElements(x, indices, axis=args.axis))
exports("GatherND")(lambda g, args, x, indices: g.GatherND(x, g.cast(indices, np.int64), batch_dims=args.batch_dims))
exports("Filter")(lambda g, args, x, selector: g.Compress(x, g.vector(selector), axis=0))


@exports("ScatterElements")
def scatter_elements(g: Builder, args: Any, x: Value, indices: Value, updates: Value) -> str:
    return g.ScatterElements(x, indices, updates, axis=args.axis, reduction="add" if args.add else "none")


@exports("ScatterND")
def scatter_nd(g: Builder, args: Any, x: Value, indices: Value, updates: Value) -> str:
    return g.ScatterND(x, g.cast(indices, np.int64), updates, reduction="add" if args.add else "none")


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
