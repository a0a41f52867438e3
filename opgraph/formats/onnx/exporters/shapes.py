"""Operators that reshape, join and cut, whose sizes may be free or computed by the net."""

from typing import Any

import numpy as np

from opgraph.dims import known
from opgraph.formats.onnx.exporters.builder import LAST, Builder, Value
from opgraph.formats.onnx.exporters.table import exports
from opgraph.operators.reshaping import reshape_shape
from opgraph.operators.shapes import axes_of, axis_of
from opgraph.schema import TensorSpec


@exports("Reshape")
def reshape(g: Builder, args: Any, x: Value, shape: Value | None = None) -> list[str | None]:
    given = Value(g.sizes(args.shape), TensorSpec.of(np.array(args.shape, np.int64))) if shape is None else shape
    wanted, listed, old_shape = g.integers(given), given.spec.value, g.sizes(x.shape)
    if args.allowzero or (listed is not None and listed.all()):
        return [g.Reshape(x, wanted, allowzero=1), old_shape]
    if known(*x.shape) and listed is not None:
        y, _ = reshape_shape(args, x.spec, shape.spec if shape else None)
        return [g.Reshape(x, y.shape, allowzero=1), old_shape]
    return [g.Reshape(x, _resolved(g, args, x, wanted, int(given.spec.size)), allowzero=1), old_shape]


def _resolved(g: Builder, args: Any, x: Value, wanted: str, length: int) -> str:
    """The sizes that 0 and -1 stand for. ONNX has no rule like our default, and infers no -1 beside a copied 0."""
    ones = [1] * max(length - x.ndim, 0)
    zero, one = np.array(0), np.array(1)
    own, copied = g.sizes([*x.shape, *ones]), g.sizes([*x.shape[:length], *ones])
    copies, inferred = g.Equal(wanted, zero), g.Equal(wanted, np.array(-1))
    if args.allowzero is None:
        has_inferred = g.cast(g.ReduceMax(g.cast(inferred, np.int32)), bool)
        copies = g.And(copies, g.Or(has_inferred, g.Greater(g.Size(x), zero)))
    cancelled = g.Concat(copies, np.zeros(max(x.ndim - length, 0), bool), axis=0)
    rest = g.Div(g.ReduceProd(g.Where(cancelled, one, own)), g.ReduceProd(g.Max(wanted, one)))
    return g.Where(copies, copied, g.Where(inferred, rest, wanted))


exports("Shape")(lambda g, args, x: g.sizes([x.shape[axis] for axis in args.axes or range(x.ndim)]))
exports("Flatten")(lambda g, args, x: g.matrix(x, args.axis))
exports("ExpandDims")(lambda g, args, x: g.Unsqueeze(x, sorted(set(args.dims))) if args.dims else x)
exports("Expand")(lambda g, args, x, shape: g.Expand(x, g.Abs(g.integers(shape))))  # -1, like 1, keeps a size


@exports("Sizes")
def sizes_of(g: Builder, args: Any, *inputs: Value) -> str:
    sizes = args.of(inputs)
    return g.sizes(sizes) if isinstance(sizes, list) else g.Squeeze(g.sizes([sizes]))


@exports("Squeeze")
def squeeze(g: Builder, args: Any, x: Value) -> str | None:
    if args.dims is None and not known(*x.shape):
        y = g.Squeeze(x)
        g.unranked.add(y)
        return y
    return g.Squeeze(x, axes_of(x.spec, args.dims)) if args.dims else None


@exports("Tile")
def tile(g: Builder, args: Any, x: Value, tiles: Value | None = None, axis: Value | None = None) -> str:
    along, count = g.integers(axis) if axis else [args.axis], g.integers(tiles) if tiles else [args.tiles]
    return g.Tile(x, g.ScatterElements([1] * x.ndim, along, count))


@exports("Concat")
def concat(g: Builder, args: Any, *pieces: Value) -> str:
    return g.Concat(*(g.Unsqueeze(x, [args.along]) if args.add_axis else x for x in pieces), axis=args.along)


@exports("Split")
def split(g: Builder, args: Any, x: Value, sizes: Value | None = None, *, outputs: int) -> list[str]:
    axis = axis_of(x.spec, args.along)
    given = g.integers(sizes) if sizes and sizes.spec.size else args.split
    if given:
        pieces = g.add_many(outputs, "Split", x, given, axis=axis)
    else:
        pieces = g.add_many(outputs, "Split", x, axis=axis, num_outputs=outputs)
    return [g.Squeeze(piece, [axis]) if args.add_axis else piece for piece in pieces]


exports("StridedSlice")(lambda g, args, x, *bounds: g.Slice(x, *map(g.integers, bounds)))


@exports("Crop")
def crop(g: Builder, args: Any, x: Value, like: Value) -> str:
    starts, axes = args.starts(x.ndim), range(args.axis % x.ndim, x.ndim)
    return g.Slice(x, starts, [start + like.shape[axis] for start, axis in zip(starts, axes, strict=True)], axes)


@exports("Slice")
def slice_(g: Builder, args: Any, x: Value, *given: Value) -> str:
    """Our negative bounds count from one past the end, and ONNX's from the end."""

    def shifted(bounds: str) -> str:
        from_end = g.Where(g.Less(bounds, np.array(0)), g.Add(bounds, np.array(1)), bounds)
        return g.Where(g.Equal(bounds, np.array(-1)), np.array(LAST), from_end)

    def shifted_number(bound: int) -> int:
        if bound == -1:
            return LAST
        return bound + 1 if bound < 0 else bound

    if given:
        return g.Slice(x, *(shifted(g.integers(side)) for side in given))
    if not args.starts:
        return x
    return g.Slice(x, list(map(shifted_number, args.starts)), list(map(shifted_number, args.ends)))
