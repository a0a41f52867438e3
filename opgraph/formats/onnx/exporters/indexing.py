"""Operators that take indices."""

import functools
from typing import Any

import numpy as np

from opgraph.formats.onnx.exporters.builder import LAST, Builder, Value
from opgraph.formats.onnx.exporters.table import exports
from opgraph.operators.subscripts import picked_shape

exports("Gather")(lambda g, args, x, indices: g.Gather(x, g.cast(indices, np.int64), axis=args.axis))
exports("BatchGather")(lambda g, args, x, indices: g.Gather(x, g.cast(indices, np.int64), axis=1))
exports("GatherElements")(lambda g, args, x, indices: g.GatherElements(x, indices, axis=args.axis))
exports("GatherND")(lambda g, args, x, indices: g.GatherND(x, g.cast(indices, np.int64), batch_dims=args.batch_dims))
exports("Filter")(lambda g, args, x, selector: g.Compress(x, g.vector(selector), axis=0))


@exports("ScatterElements")
def scatter_elements(g: Builder, args: Any, x: Value, indices: Value, updates: Value) -> str | None:
    if args.kind == "mean":  # a later opset has it
        return None
    return g.ScatterElements(x, indices, updates, axis=args.axis, reduction=args.kind)


@exports("ScatterND")
def scatter_nd(g: Builder, args: Any, x: Value, indices: Value, updates: Value) -> str | None:
    return None if args.kind == "mean" else g.ScatterND(x, g.cast(indices, np.int64), updates, reduction=args.kind)


@exports("UniqueIndices")
def unique_indices(g: Builder, args: Any, x: Value) -> tuple[str, ...]:
    along = {} if args.axis is None else {"axis": args.axis}
    keys = x if x.dtype.kind == "f" or x.dtype == np.uint64 else g.cast(x, np.int64)  # runtimes compare few dtypes
    return g.add_many(4, "Unique", keys, sorted=int(args.sorted), **along)[1:]


@exports("NonZero")
def non_zero(g: Builder, args: Any, x: Value) -> str:
    flags = g.cast(x, bool)  # runtimes search few dtypes
    # ONNX Runtime takes a scalar for a vector, which leaves a row too many.
    return g.NonZero(flags) if x.ndim else g.Slice(g.NonZero(g.Reshape(flags, [1])), [0], [0], [0])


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


@exports("Index")
def index(g: Builder, args: Any, x: Value, *tensors: Value) -> str:
    subscript, y = args.subscript(x, tensors, g.integers), str(x)
    for axis, cut in enumerate(subscript.slices):
        y = y if cut == slice(None) else _sliced(g, y, axis, cut)
    y = g.Unsqueeze(y, subscript.new_axes) if subscript.new_axes else y
    if not subscript.picks:
        return y
    picks = [np.array(pick) if isinstance(pick, int) else g.cast(pick, np.int64) for pick in subscript.picks.values()]
    if len(picks) == 1:
        return g.Gather(y, picks[0], axis=min(subscript.picks))
    others, picked = subscript.unpicked(range(x.ndim + len(subscript.new_axes))), len(picked_shape(subscript.picks))
    shape = g.Shape(functools.reduce(g.Add, picks))
    addresses = g.Concat(*(g.Unsqueeze(g.Expand(pick, shape), [-1]) for pick in picks), axis=-1)
    y = g.GatherND(g.Transpose(y, perm=[*subscript.picks, *others]), addresses)
    rest = range(picked, picked + len(others))
    return g.Transpose(y, perm=[*rest[: subscript.place], *range(picked), *rest[subscript.place :]]) if rest else y


def _sliced(g: Builder, x: str, axis: int, cut: slice) -> str:
    """ONNX has no open bounds. Going backwards from before the first cell, it gives that cell where we give none."""
    start, stop, step = ([bound] if isinstance(bound, int) else bound for bound in (cut.start, cut.stop, cut.step))
    if step is None or (isinstance(cut.step, int) and cut.step > 0):
        return g.Slice(x, start or [0], stop or [LAST], [axis], step)
    is_backwards, size = g.Less(step, [0]), g.Shape(x, start=axis, end=axis + 1)
    start, stop = start or g.Where(is_backwards, [-1], [0]), stop or g.Where(is_backwards, [-LAST], [LAST - 1])
    is_empty = g.And(is_backwards, g.Less(g.Add(start, size), [0]))
    return g.Slice(x, g.Where(is_empty, [0], start), g.Where(is_empty, [0], stop), [axis], step)
