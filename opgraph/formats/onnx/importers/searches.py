"""Converters of operators whose results have sizes that depend on data."""

import numpy as np

from opgraph.formats.onnx.importers.node import Node, converts, require


def _non_zero(node: Node, x: str) -> str:
    value = node.builder.fixed(x)
    return node.op("NonZero", x) if value is None else node.constant(np.argwhere(value).T, np.int64)


def _gathered(node: Node, indices: str) -> str:
    """From the first input along the node's axis, or without one from its elements."""
    if node["axis"] is None:
        return node.op("Gather", node.op("FlattenToVec", node.x), indices)
    return node.op("Gather", node.x, indices, axis=node.axis(node.x, node["axis"]))


@converts("NonZero")
def non_zero(node: Node) -> str:
    return _non_zero(node, node.x)


@converts("Compress")
def compress(node: Node) -> str:
    condition = node.inputs[1]
    require(node.ndim(condition) == 1, f"the condition {node.spec(condition)} must be a vector")
    return _gathered(node, node.op("Squeeze", _non_zero(node, condition), dims=[0]))


@converts("Unique")
def unique(node: Node) -> list[str]:
    firsts, *others = node.ops("UniqueIndices", 3, node.x, axis=node["axis"], sorted=bool(node["sorted"]))
    return [_gathered(node, firsts), firsts, *others]


@converts("NonMaxSuppression")
def non_max_suppression(node: Node) -> str:
    limit, overlap = node.input(2) or [0], node.input(3) or np.zeros((), np.float32)
    operands = [*node.inputs[:2], limit, overlap, *node.inputs[4:]]
    return node.op("NonMaxSuppression", *operands, center_point_box=bool(node.choice("center_point_box", 0, 1)))
