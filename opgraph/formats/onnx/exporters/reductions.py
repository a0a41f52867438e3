"""Reductions, running sums and rankings."""

import functools
from typing import Any

import numpy as np

from opgraph.dims import known
from opgraph.formats.onnx.exporters.builder import Builder, Operand, Value
from opgraph.formats.onnx.exporters.table import exports


def passing_nan(g: Builder, kind: str, x: Value, axes: Operand, **attributes: int) -> str:
    """A maximum or minimum of floats that is NaN if any of them is, which ONNX leaves open."""
    nans = g.ReduceSum(g.Where(g.IsNaN(x), x, x.number(0)), axes, **attributes)
    return g.Add(g.add(kind, x, axes, **attributes), nans)


@exports("ReduceMean")
def reduce_mean(g: Builder, args: Any, x: Value) -> str | None:
    if x.ndim == 0 or 0 in x.shape:  # ONNX leaves the mean of nothing open
        return None
    return g.ReduceMean(x, args.axes_of(x.ndim), keepdims=int(args.keepdims))


@exports("ReduceAlong")
def reduce_along(g: Builder, args: Any, x: Value, axes: Value) -> str | None:
    kind, is_extremum = f"Reduce{args.kind.title()}", args.kind in ("max", "min")
    if axes.spec.value is not None and (0 in x.shape or x.dtype.kind != "f"):
        return None  # the lowering covers what ONNX leaves open, and the dtypes that runtimes lack
    if x.dtype.kind != "f" and not is_extremum:
        return None  # ONNX Runtime would add or multiply them as floats
    attributes = {"keepdims": int(args.keepdims), "noop_with_empty_axes": 1}
    if is_extremum and x.dtype.kind == "f":
        return passing_nan(g, kind, x, g.integers(axes), **attributes)
    return g.add(kind, x, g.integers(axes), **attributes)


@exports("Cumulative")
def cumulative(g: Builder, args: Any, x: Value, axis: Value) -> str | None:
    if args.kind != "sum":
        return None
    return g.CumSum(x, g.reshape(axis, []), exclusive=int(args.exclusive), reverse=int(args.reverse))


def _position(kind: str, g: Builder, args: Any, x: Value) -> str | None:
    if x.dtype.kind != "f":
        return None
    # Ours gives the first NaN if there is one, which ONNX leaves open.
    is_nan, keepdims = g.cast(g.IsNaN(x), np.float32), int(args.keepdims)
    any_nan = g.cast(g.ReduceMax(is_nan, [args.axis], keepdims=keepdims), bool)
    along = {"axis": args.axis, "keepdims": keepdims}
    return g.Where(any_nan, g.ArgMax(is_nan, **along), g.add(kind, x, **along))


exports("ArgMax")(functools.partial(_position, "ArgMax"))
exports("ArgMin")(functools.partial(_position, "ArgMin"))
exports("TopKIndices")(lambda g, args, x, k: g.add_many(2, "TopK", x, g.integers(k), axis=args.axis)[1])


@exports("TopK")
def top_k(g: Builder, args: Any, x: Value) -> tuple[str, ...]:
    size = x.shape[args.axis]
    if known(size) and size >= args.k:
        return g.add_many(2, "TopK", x, [args.k], axis=args.axis)
    found = g.Min([args.k], [size])  # ours pads where there are too few, and ONNX's refuses
    padding, axes = g.Concat([0], g.Sub([args.k], found), axis=0), [args.axis]
    values, indices = g.add_many(2, "TopK", x, found, axis=args.axis)
    return g.Pad(values, padding, x.number(0), axes), g.Pad(indices, padding, np.array(-1), axes)
