"""Converters of quantised operators. They compute in floats, so they are exact but save no time."""

import onnx

from opgraph.formats.onnx.importers import tensors
from opgraph.formats.onnx.importers.node import Node, converts, require
from opgraph.formats.onnx.importers.products import matrix_product
from opgraph.formats.onnx.importers.windows import convolve


def _along(node: Node, values: str, x: str, axis: int | None) -> str:
    """One value, or one for each index along an axis of x, shaped to broadcast with it."""
    require(node.ndim(values) <= 1, "scales and zero points by block or by batch are not supported")
    if node.spec(values).size == 1 or axis is None:
        return node.scalar(values)
    return node.op("ExpandDims", values, dims=list(range(1, node.ndim(x) - node.axis(x, axis))))


def _scale(node: Node) -> str:
    node.builder.frozen.add(node.inputs[1])
    return _along(node, node.inputs[1], node.x, node["axis"])


def _centred(node: Node, x: str, zero_point: str, axis: int | None) -> str:
    wide = node.cast(x, "float64")  # which holds sums of products of 8-bit integers exactly
    return node.op("Sub", wide, node.cast(_along(node, zero_point, x, axis), "float64")) if zero_point else wide


def _accumulated(node: Node, sums: str) -> str:
    """As int32, which wraps around. Rounding removes the noise of a fast convolution."""
    return node.cast(node.cast(node.op("Round", sums), "int64"), "int32")


@converts("QuantizeLinear")
def quantize(node: Node) -> str:
    node.ignore("saturate")  # it concerns 8-bit floats
    zero_point, code = node.input(2), node["output_dtype"]
    dtype = node.dtype(zero_point) if zero_point else tensors.dtype_of(code or onnx.TensorProto.UINT8, "its result")
    scale = _scale(node)
    steps = node.op("Round", node.op("Div", node.cast(node.x, node.dtype(scale)), scale))
    if zero_point:
        steps = node.op("Add", steps, node.cast(_along(node, zero_point, node.x, node["axis"]), node.dtype(scale)))
    return node.cast(steps, dtype)  # which saturates


@converts("DequantizeLinear")
def dequantize(node: Node) -> str:
    scale = _scale(node)
    return node.op("Mul", node.cast(_centred(node, node.x, node.input(2), node["axis"]), node.dtype(scale)), scale)


@converts("MatMulInteger")
def matmul_integer(node: Node) -> str:
    a, b = (_centred(node, node.inputs[side], node.input(side + 2), axis) for side, axis in enumerate((-2, -1)))
    return _accumulated(node, matrix_product(node, a, b))


@converts("ConvInteger")
def conv_integer(node: Node) -> str:
    x, w = (_centred(node, node.inputs[side], node.input(side + 2), 0) for side in range(2))
    return _accumulated(node, convolve(node, x, w))
