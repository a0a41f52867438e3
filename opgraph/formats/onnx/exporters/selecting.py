"""Operators whose data says which rows or cells they read."""

from typing import Any

import numpy as np

from opgraph.formats.onnx.exporters.builder import Builder, Value
from opgraph.formats.onnx.exporters.table import exports


def _steps_and_presence(g: Builder, lengths: str, time: str) -> tuple[str, str]:
    steps = g.Range(np.array(0), g.Reshape(time, []), np.array(1))
    return steps, g.Less(steps, g.Unsqueeze(lengths, [1]))


@exports("PackSegments")
def pack_segments(g: Builder, args: Any, given: Value, x: Value) -> list[str]:
    lengths = g.integers(given)
    time = g.sizes([args.max_length]) if args.max_length >= 0 else g.ReduceMax(g.Concat(lengths, [0], axis=0))
    steps, present = _steps_and_presence(g, lengths, time)
    starts = g.Unsqueeze(g.CumSum(lengths, np.array(0), exclusive=1), [1])
    padded = g.Concat(x, g.Expand(x.number(args.padding(x)), [1, *x.shape[1:]]), axis=0)
    return [g.Gather(padded, g.Where(present, g.Add(starts, steps), [-1])), present]


@exports("UnpackSegments")
def unpack_segments(g: Builder, args: Any, lengths: Value, packed: Value) -> str:
    count, time, *row = packed.shape
    _, present = _steps_and_presence(g, g.integers(lengths), g.sizes([time]))
    return g.Compress(g.reshape(packed, [count * time, *row]), g.Reshape(present, [-1]), axis=0)


@exports("BooleanMask")
def boolean_mask(g: Builder, args: Any, x: Value, mask: Value) -> list[str]:
    return [g.Compress(each, g.vector(mask), axis=0) for each in (x, g.counting(x.shape[0]))]


@exports("Unique")
def unique(g: Builder, args: Any, x: Value) -> list[str]:
    distinct, _, remapping = g.add_many(3, "Unique", g.integers(x))
    return [g.cast(distinct, x.dtype), g.cast(remapping, np.int32)]


@exports("RoIPool")
def roi_pool(g: Builder, args: Any, x: Value, rois: Value) -> str:
    return g.MaxRoiPool(x, rois, pooled_shape=[args.pooled_h, args.pooled_w], spatial_scale=args.spatial_scale)
