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


@converts("Scatter", "ScatterElements")
def scatter_elements(node: Node) -> str:
    return node.op("ScatterElements", *node.inputs, axis=node["axis"], reduction=node["reduction"])


@converts("ScatterND")
def scatter_nd(node: Node) -> str:
    return node.op("ScatterND", *node.inputs, reduction=node["reduction"])


def positions_along(node: Node, count: str, later_axes: int) -> str:
    """0 to count - 1, shaped to broadcast along the axis that has this many after it."""
    return node.op("ExpandDims", node.op("Range", count), dims=list(range(1, later_axes + 1)))


def _steps_of(node: Node, blob: str, axis: int) -> str:
    """The indices along one of its axes, shaped to broadcast with it."""
    return positions_along(node, node.scalar(node.sizes(blob, [axis])), node.ndim(blob) - 1 - axis)


def _for_each_example(node: Node, vector: str, later_axes: int) -> str:
    require(node.ndim(vector) == 1, f"input {node.spec(vector)} must be a vector")
    return node.op("ExpandDims", vector, dims=list(range(1, later_axes + 1)))


def _stretched(node: Node, indices: str, like: str) -> str:
    return node.op("Expand", indices, node.sizes(like, range(node.ndim(like))))


@converts("ReverseSequence")
def reverse_sequence(node: Node) -> str:
    (x, lengths), time, batch = node.inputs, node["time_axis"], node["batch_axis"]
    require({time, batch} == {0, 1} and node.ndim(x) > 1, "its time and its batch must be the axes 0 and 1")
    steps, ends = _steps_of(node, x, time), _for_each_example(node, lengths, node.ndim(x) - 1 - batch)
    sources = node.op("Where", node.op("LT", steps, ends), node.op("Sub", node.op("Sub", ends, 1), steps), steps)
    return node.op("GatherElements", x, _stretched(node, sources, x), axis=time)


@converts("TensorScatter")
def tensor_scatter(node: Node) -> str:
    (cache, update), axis = node.inputs[:2], node.axis(node.x, node["axis"])
    require(axis > 0, "its axis must not be the batch's")
    places = _steps_of(node, update, axis)
    if node.input(2):
        places = node.op("Add", places, _for_each_example(node, node.input(2), node.ndim(cache) - 1))
    if node.choice("mode", "linear", "circular") == "circular":
        places = node.op("Remainder", places, node.sizes(cache, [axis]), sign_follow_divisor=True)
    return node.op("ScatterElements", cache, _stretched(node, places, update), update, axis=axis)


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
