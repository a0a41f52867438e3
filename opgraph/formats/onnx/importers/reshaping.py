"""Converters of operators that rearrange, join, cut or pad tensors."""

import numpy as np

from opgraph.dims import known
from opgraph.formats.onnx.importers.node import Node, Operand, converts, require


@converts("Reshape")
def reshape(node: Node) -> str:
    return node.reshaped(node.x, node.inputs[1], allowzero=bool(node["allowzero"]))


@converts("Flatten")
def flatten(node: Node) -> str:
    return node.op("Flatten", node.x, axis=node["axis"])


def _kept_axes(node: Node, ndim: int, axes: str) -> str:
    """For each of `ndim` axes, 1 unless it is listed."""
    return node.op("ScatterElements", [1] * ndim, axes, [0] * node.length(axes))


@converts("Squeeze")
def squeeze(node: Node) -> str:
    axes, ndim = node.argument("axes", 1), node.ndim(node.x)
    if not axes:
        require(known(*node.shape(node.x)), f"it needs `axes`, as any free dimension of {node.spec(node.x)} may be 1")
        return node.op("Squeeze", node.x)
    if (listed := node.integers(axes)) is not None:
        return node.op("Squeeze", node.x, dims=listed) if listed else node.x
    kept = node.ops("TopK", 2, _kept_axes(node, ndim, axes), k=ndim - node.length(axes))[1]
    return node.reshaped(node.x, node.op("Gather", node.sizes(node.x, range(ndim)), kept))


@converts("Unsqueeze")
def unsqueeze(node: Node) -> str:
    axes, ndim = node.argument("axes", 1), node.ndim(node.x)
    if (listed := node.integers(axes)) is not None:
        return node.op("ExpandDims", node.x, dims=listed)
    new_ndim = ndim + node.length(axes)
    kept = node.ops("TopK", 2, _kept_axes(node, new_ndim, axes), k=ndim)[1]
    return node.reshaped(node.x, node.op("ScatterElements", [1] * new_ndim, kept, node.sizes(node.x, range(ndim))))


@converts("Transpose")
def transpose(node: Node) -> str:
    return node.op("Transpose", node.x, axes=node["perm"])


@converts("Expand")
def expand(node: Node) -> str:
    return node.op("Expand", *node.inputs)


@converts("Tile")
def tile(node: Node) -> str:
    y, repeats = node.inputs
    require(node.length(repeats) == node.ndim(y), "it needs a repeat for each axis")
    listed = node.integers(repeats)
    for axis in range(node.ndim(y)):
        if listed is None:
            y = node.op("Tile", y, node.op("Gather", repeats, [axis]), axis=axis)
        elif listed[axis] != 1:
            y = node.op("Tile", y, tiles=listed[axis], axis=axis)
    return y


@converts("Concat")
def concat(node: Node) -> str:
    return node.op("Concat", *node.inputs, axis=node["axis"])


@converts("Split")
def split(node: Node) -> list[str]:
    axis, sizes, count = node.axis(node.x, node["axis"]), node.argument("split", 1), node.output_count
    if node.choice("num_outputs", None, count) and not sizes:  # the last pieces may be shorter
        whole = node.sizes(node.x, [axis])
        piece = node.op("Div", node.op("Add", whole, count - 1), count)
        left = node.op("Sub", whole, node.op("Mul", piece, list(range(count))))
        sizes = node.op("Min", piece, node.op("Relu", left))
    listed = node.integers(sizes) if sizes else []
    if listed is None:
        return node.ops("Split", count, node.x, sizes, axis=axis)
    return node.ops("Split", count, node.x, axis=axis, split=listed)


@converts("Slice")
def slice_(node: Node) -> str:
    starts, ends, axes = (node.argument(name, position) for position, name in enumerate(("starts", "ends", "axes"), 1))
    count = node.length(starts)
    return node.op("StridedSlice", node.x, starts, ends, axes or list(range(count)), node.input(4) or [1] * count)


def _pads_of_all_axes(node: Node) -> str:
    pads, axes = node.argument("pads", 1), node.input(3)
    if not axes:
        return pads
    places = node.op("Tile", node.op("ExpandDims", axes, dims=[0]), tiles=2)
    zeros = np.zeros((2, node.ndim(node.x)), np.int64)
    by_side = node.op("ScatterElements", zeros, places, node.op("Reshape", pads, shape=[2, -1]), axis=1)
    return node.op("FlattenToVec", by_side)


@converts("Pad")
def pad(node: Node) -> str:
    pads, mode, filler = _pads_of_all_axes(node), node["mode"], node.input(2)
    listed, value = node.integers(pads), node.builder.fixed(filler)

    def padded(x: str, value: float | None) -> str:
        operands = [x, pads] if listed is None else [x]
        return node.op("Pad", *operands, pads=listed, mode=mode, value=value)

    if not filler or mode != "constant":
        return padded(node.x, node["value"])
    if value is not None and value.size == 1:
        return padded(node.x, value.item())
    inside = padded(node.op("ConstantFill", node.x, value=True), 0)
    return node.op("Where", inside, padded(node.x, 0), node.scalar(filler))


@converts("Trilu")
def triangle(node: Node) -> str:
    offset = node.integers(node.input(1)) if node.input(1) else [0]
    if offset is not None and len(offset) == 1:
        return node.op("Triangle", node.x, upper=bool(node["upper"]), k=offset[0])
    rows, columns = (node.op("Range", node.sizes(node.x, [node.axis(node.x, axis)])) for axis in (-2, -1))
    diagonal = node.op("Sub", columns, node.op("ExpandDims", rows, dims=[1]))
    return node.op("Where", node.op("GE" if node["upper"] else "LE", diagonal, node.scalar(node.input(1))), node.x, 0)


def _image_sizes(node: Node) -> list[str]:
    """The four sizes of the images. The batch is -1 if that makes all of them constant."""
    batch, *rest = (node.sizes(node.x, [node.axis(node.x, axis)]) for axis in range(4))
    image = node.shape(node.x)[1:]
    return [node.constant([-1], np.int64) if known(*image) and 0 not in image else batch, *rest]


def _rearranged(node: Node, split: list[Operand], order: list[int], joined: list[Operand]) -> str:
    blocks = node.reshaped(node.x, node.op("Concat", *split, axis=0))
    return node.reshaped(node.op("Transpose", blocks, axes=order), node.op("Concat", *joined, axis=0))


@converts("DepthToSpace")
def depth_to_space(node: Node) -> str:
    (batch, channels, height, width), block = _image_sizes(node), node["blocksize"]
    depth = node.op("Div", channels, block * block)
    joined: list[Operand] = [batch, depth, node.op("Mul", height, block), node.op("Mul", width, block)]
    if node.choice("mode", None, "DCR", "CRD") == "CRD":
        return _rearranged(node, [batch, depth, [block, block], height, width], [0, 1, 4, 2, 5, 3], joined)
    return _rearranged(node, [batch, [block, block], depth, height, width], [0, 3, 4, 1, 5, 2], joined)


@converts("SpaceToDepth")
def space_to_depth(node: Node) -> str:
    (batch, channels, *space), block = _image_sizes(node), node["blocksize"]
    height, width = (node.op("Div", size, block) for size in space)
    order = [0, 1, 3, 5, 2, 4] if node.choice("mode", None, "DCR", "CRD") == "CRD" else [0, 3, 5, 1, 2, 4]
    depth = node.op("Mul", channels, block * block)
    return _rearranged(node, [batch, channels, height, [block], width, [block]], order, [batch, depth, height, width])
