"""Converters of operators that read or write by index."""

from opgraph.formats.onnx.importers.node import Node, converts, require


@converts("Gather")
def gather(node: Node) -> str:
    return node.op("Gather", *node.inputs, axis=node.axis(node.x, node["axis"]))


@converts("GatherElements")
def gather_elements(node: Node) -> str:
    return node.op("GatherElements", *node.inputs, axis=node["axis"])


@converts("GatherND")
def gather_nd(node: Node) -> str:
    return node.op("GatherND", *node.inputs, batch_dims=node["batch_dims"])


def _adds(node: Node) -> bool:
    return bool(node.choice("reduction", None, "none", "add") == "add")


@converts("Scatter", "ScatterElements")
def scatter_elements(node: Node) -> str:
    return node.op("ScatterElements", *node.inputs, axis=node["axis"], add=_adds(node))


@converts("ScatterND")
def scatter_nd(node: Node) -> str:
    return node.op("ScatterND", *node.inputs, add=_adds(node))


def positions_along(node: Node, count: str, later_axes: int) -> str:
    """0 to count - 1, shaped to broadcast along the axis that has this many after it."""
    return node.op("ExpandDims", node.op("Range", count), dims=list(range(1, later_axes + 1)))


@converts("OneHot")
def one_hot(node: Node) -> str:
    indices, depth = (node.cast(blob, "int64") for blob in node.inputs[:2])
    require(node.shape(node.inputs[2]) == (2,), "it needs two values, for off and on")
    indices, depth = node.op("ExpandDims", indices, dims=[node["axis"]]), node.scalar(depth)
    if node.version >= 11:
        indices = node.op("Where", node.op("LT", indices, 0), node.op("Add", indices, depth), indices)
    classes = positions_along(node, depth, node.ndim(indices) - 1 - node.axis(indices, node["axis"]))
    node.builder.frozen.add(node.inputs[2])
    off, on = node.ops("Split", 2, node.inputs[2], axis=0)
    return node.op("Where", node.op("EQ", indices, classes), on, off)
