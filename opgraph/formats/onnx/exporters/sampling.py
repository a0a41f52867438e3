"""Operators that read images between their cells."""

from typing import Any

import numpy as np

from opgraph.dims import known
from opgraph.formats.onnx.exporters.builder import LAST, Builder, Inexpressible, Value
from opgraph.formats.onnx.exporters.table import exports


@exports("GridSample")
def grid_sample(g: Builder, args: Any, x: Value, grid: Value) -> str | None:
    if x.ndim != 4:  # other ranks came with opset 20
        return None
    mode = args.mode if args.mode == "nearest" else f"bi{args.mode}"
    return g.GridSample(x, grid, mode=mode, padding_mode=args.padding_mode, align_corners=int(args.align_corners))


@exports("RoIAlign")
def roi_align(g: Builder, args: Any, x: Value, rois: Value) -> str:
    if not known(rois.shape[1]):
        raise Inexpressible("its regions need a fixed number of columns; give their shape in `shapes`")
    first_column = g.cast(g.Gather(rois, np.array(0), axis=1), np.int64)
    y = g.RoiAlign(
        g.channels_first(x, args.order),
        g.Slice(rois, [-4], [LAST], [1]),
        first_column if rois.shape[1] == 5 else g.Expand(np.array(0), rois.shape[:1]),
        mode=args.mode,
        output_height=args.pooled_h,
        output_width=args.pooled_w,
        sampling_ratio=max(args.sampling_ratio, 0),
        spatial_scale=float(args.spatial_scale),
        coordinate_transformation_mode="half_pixel" if args.aligned else "output_half_pixel",
    )
    return g.in_order(y, 4, args.order)
