"""Operators that reshape, join and cut, whose sizes may be free or computed by the net."""

from typing import Any

import numpy as np

from opgraph.formats.onnx.exporters.builder import LAST, Builder, Value
from opgraph.formats.onnx.exporters.table import exports
from opgraph.operators.shapes import axes_of, axis_of


@exports("Reshape")
def reshape(g: Builder, args: Any, x: Value, shape: Value | None = None) -> list[str | None]:
    is_empty = 0 in x.shape  # a 0 in the new shape may then mean 0, which the lowering works out
    return [None if is_empty else g.Reshape(x, g.integers(shape) if shape else args.shape), g.sizes(x.shape)]


exports("Shape")(lambda g, args, x: g.sizes([x.shape[axis] for axis in args.axes or range(x.ndim)]))
exports("Flatten")(lambda g, args, x: g.matrix(x, args.axis))
exports("ExpandDims")(lambda g, args, x: g.Unsqueeze(x, sorted(set(args.dims))) if args.dims else x)
exports("Squeeze")(lambda g, args, x: g.Squeeze(x, axes_of(x.spec, args.dims)) if args.dims else None)
exports("Expand")(lambda g, args, x, shape: g.Expand(x, g.Abs(g.integers(shape))))  # -1, like 1, keeps a size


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
    pieces = g.add_many(outputs, "Split", x, given or None, axis=axis, **({} if given else {"num_outputs": outputs}))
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

    if given:
        return g.Slice(x, *(shifted(g.integers(side)) for side in given))
    if not args.starts:
        return x
    return g.Slice(x, *([LAST if at == -1 else at + (at < 0) for at in side] for side in (args.starts, args.ends)))
