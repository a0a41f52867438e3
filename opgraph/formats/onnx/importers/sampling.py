"""Converters of operators that read images between their cells."""

from opgraph.formats.onnx.importers.node import Node, converts, require


@converts("GridSample")
def grid_sample(node: Node) -> str:
    x, grid = node.inputs
    wider = max(node.dtype(x), node.dtype(grid), key=lambda dtype: (dtype.kind == "f", dtype.itemsize))
    mode = node["mode"].removeprefix("bi")  # before opset 20, they were bilinear and bicubic
    require(node.dtype(x).kind == "f" or mode == "nearest", f"the {mode} mode needs floats, not {node.spec(x)}")
    wider = wider if node.dtype(x).kind == "f" else "float64"
    args = {"mode": mode, "padding_mode": node["padding_mode"], "align_corners": bool(node["align_corners"])}
    return node.cast(node.op("GridSample", node.cast(x, wider), node.cast(grid, wider), **args), node.dtype(x))


@converts("RoiAlign")
def roi_align(node: Node) -> str:
    x, boxes, images = node.inputs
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
