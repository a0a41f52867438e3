"""Converters of operators that read images between their cells."""

import numpy as np

from opgraph.dims import differ
from opgraph.dtypes import is_float
from opgraph.formats.onnx.importers.node import Node, converts, require


@converts("GridSample")
def grid_sample(node: Node) -> str:
    x, grid = node.inputs
    require(is_float(node.dtype(x)), f"input {node.spec(x)} must hold floats")
    wider = np.promote_types(node.dtype(x), node.dtype(grid))
    mode = node["mode"].removeprefix("bi")  # before opset 20, they were bilinear and bicubic
    args = {"mode": mode, "padding_mode": node["padding_mode"], "align_corners": bool(node["align_corners"])}
    return node.cast(node.op("GridSample", node.cast(x, wider), node.cast(grid, wider), **args), node.dtype(x))


@converts("MaxRoiPool")
def max_roi_pool(node: Node) -> str:
    require(len(node["pooled_shape"]) == 2, "`pooled_shape` must be a height and a width")
    height, width = node["pooled_shape"]
    return node.op("RoIPool", *node.inputs, pooled_h=height, pooled_w=width, spatial_scale=node["spatial_scale"])


@converts("RoiAlign")
def roi_align(node: Node) -> str:
    x, boxes, images = node.inputs
    require(node.ndim(boxes) == 2 and not differ(node.shape(boxes)[1], 4), f"{node.spec(boxes)} must have 4 columns")
    column = node.op("ExpandDims", node.cast(images, node.dtype(x)), dims=[1])
    coordinates = node.choice("coordinate_transformation_mode", None, "half_pixel", "output_half_pixel")
    return node.op(
        "RoIAlign",
        x,
        node.op("Concat", column, boxes, axis=1),
        pooled_h=node["output_height"],
        pooled_w=node["output_width"],
        aligned=coordinates == "half_pixel",
        **{name: node[name] for name in ("mode", "sampling_ratio", "spatial_scale")},
    )
