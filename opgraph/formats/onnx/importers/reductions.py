"""Converters of reductions, running totals and rankings."""

import numpy as np

from opgraph.dims import known
from opgraph.dtypes import is_float
from opgraph.formats.onnx.importers.elementwise import flipped_bits
from opgraph.formats.onnx.importers.indexing import positions_along
from opgraph.formats.onnx.importers.node import TO_THE_END, Node, converts, require

_DEDICATED = {"sum": "ReduceSum", "mean": "ReduceMean", "max": "ReduceMax", "min": "ReduceMin"}


def _axes(node: Node) -> str:
    axes, none_means_none = node.argument("axes", 1), node["noop_with_empty_axes"]
    if axes and node.length(axes):
        return axes
    return node.constant([] if none_means_none else range(node.ndim(node.x)), np.int64)


def _reduce(node: Node, kind: str, x: str, keepdims: bool | None = None) -> str:
    axes, dtype = _axes(node), node.dtype(x)
    keepdims = bool(node["keepdims"]) if keepdims is None else keepdims
    if dtype.kind == "b":  # the minimum of no elements, 255, turns back into true
        return node.cast(_reduce(node, kind, node.cast(x, "uint8"), keepdims), dtype)
    if kind == "mean" and not is_float(dtype) and dtype.itemsize < 8:  # the mean fits where the sum does not
        return node.cast(_reduce(node, kind, node.cast(x, "int64"), keepdims), dtype)
    listed = node.integers(axes)
    if listed and kind in _DEDICATED and is_float(dtype) and 0 not in node.shape(x):
        sizes = [node.shape(x)[node.axis(x, axis)] for axis in listed]
        if known(*sizes) or kind in ("sum", "mean"):  # a free axis may be empty, which ReduceMax and ReduceMin refuse
            return node.op(_DEDICATED[kind], x, axes=listed, keepdims=keepdims)
    return node.op("ReduceAlong", x, axes, kind=kind, keepdims=keepdims)


@converts("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd")
def reduce(node: Node) -> str:
    return _reduce(node, node.schema.name.removeprefix("Reduce").lower(), node.x)


@converts("ReduceL1")
def reduce_l1(node: Node) -> str:
    return _reduce(node, "sum", node.op("Abs", node.x))


@converts("ReduceSumSquare", in_float32=True)
def reduce_sum_square(node: Node) -> str:
    return _reduce(node, "sum", node.op("Sqr", node.x))


@converts("ReduceL2")
def reduce_l2(node: Node) -> str:
    listed, dtype = node.integers(_axes(node)), node.dtype(node.x)
    if listed and is_float(dtype):
        return node.op("ReduceL2", node.x, axes=listed, keepdims=bool(node["keepdims"]))
    root = node.op("Sqrt", _reduce(node, "sum", node.op("Sqr", node.cast(node.x, "float64"))))
    if is_float(dtype):
        return node.cast(root, dtype)
    # Floats may miss the whole root by one. What its square leaves over is small, so it survives wrapping around.
    whole = node.cast(root, "int64")
    rest = node.op("Sub", _reduce(node, "sum", node.op("Sqr", node.cast(node.x, "int64"))), node.op("Sqr", whole))
    low = node.cast(node.op("GT", rest, node.op("Mul", whole, 2)), "int64")
    high = node.cast(node.op("LT", rest, 0), "int64")
    return node.cast(node.op("Sub", node.op("Add", whole, low), high), dtype)


@converts("ReduceLogSum", in_float32=True)
def reduce_log_sum(node: Node) -> str:
    return node.op("Log", _reduce(node, "sum", node.x))


@converts("ReduceLogSumExp", in_float32=True)
def reduce_log_sum_exp(node: Node) -> str:
    require(is_float(node.dtype(node.x)), f"input {node.spec(node.x)} must hold floats")
    peak = node.op("StopGradient", _reduce(node, "max", node.x, keepdims=True))
    shift = node.op("Where", node.op("LT", node.op("Abs", peak), np.inf), peak, 0)
    total = _reduce(node, "sum", node.op("Exp", node.op("Sub", node.x, shift)), keepdims=True)
    return _reduce(node, "sum", node.op("Add", node.op("Log", total), shift))  # this only drops the axes


@converts("CumSum", "CumProd")
def cumulative(node: Node) -> str:
    kind = node.schema.name.removeprefix("Cum").lower()
    exclusive, reverse = bool(node["exclusive"]), bool(node["reverse"])
    return node.op("Cumulative", *node.inputs, kind=kind, exclusive=exclusive, reverse=reverse)


@converts("ArgMax", "ArgMin")
def position(node: Node) -> str:
    axis, keepdims = node.axis(node.x, node["axis"]), bool(node["keepdims"])
    if not node["select_last_index"]:
        return node.op(node.schema.name, node.x, axis=axis, keepdims=keepdims)
    from_end = node.op(node.schema.name, node.cut(node.x, axis, -1, -TO_THE_END, -1), axis=axis, keepdims=keepdims)
    return node.op("Sub", node.op("Sub", node.scalar(node.sizes(node.x, [axis])), 1), from_end)


@converts("Hardmax")
def hardmax(node: Node) -> str:
    x, axis = node.x, node.axis(node.x, node["axis"])
    if node.version < 13:  # the axis and all later ones count as one
        x, axis = node.op("Flatten", x, axis=axis), 1
    positions = positions_along(node, node.sizes(x, [axis]), node.ndim(x) - 1 - axis)
    y = node.cast(node.op("EQ", node.op("ArgMax", x, axis=axis), positions), node.dtype(x))
    return y if x == node.x else node.reshaped(y, node.sizes(node.x, range(node.ndim(node.x))))


@converts("TopK")
def top_k(node: Node) -> list[str]:
    node.ignore("sorted")  # an unsorted result may be in any order
    x, axis, k = node.x, node.axis(node.x, node["axis"]), node.argument("k", 1)
    keys = x
    if node["largest"] == 0:  # unlike negation, flipping the bits reverses the order of all integers
        keys = node.op("Negative", x) if is_float(node.dtype(x)) else flipped_bits(node, x)
    indices = node.op("TopKIndices", keys, k, axis=axis)
    return [node.op("GatherElements", x, indices, axis=axis), indices]
