"""Converters of quantised operators.

A product of integers is written as a product of floats that hold them exactly. The compiler turns it back into one of
integers.
"""

import onnx

from opgraph.dtypes import DType
from opgraph.formats.onnx.importers import tensors
from opgraph.formats.onnx.importers.node import Node, converts, require
from opgraph.formats.onnx.importers.products import matrix_product
from opgraph.formats.onnx.importers.windows import convolve


def _along(node: Node, values: str, x: str, axis: int | None) -> str:
    """One value, or one for each index along an axis of x, shaped to broadcast with it."""
    if node["block_size"] and axis is not None:
        return _by_block(node, values, x, node.axis(x, axis))
    require(node.ndim(values) <= 1, "scales and zero points by batch are not supported")
    if node.spec(values).size == 1 or axis is None:
        return node.scalar(values)
    return node.op("ExpandDims", values, dims=list(range(1, node.ndim(x) - node.axis(x, axis))))


def _by_block(node: Node, values: str, x: str, axis: int) -> str:
    """Each value, repeated for all of its block."""
    require(node["block_size"] > 0 and node.ndim(values) == node.ndim(x), f"{node.spec(values)} does not give blocks")
    blocks = node.op("Div", node.op("Range", node.sizes(x, [axis])), node["block_size"])
    return node.op("Gather", values, blocks, axis=axis)


def _scale(node: Node) -> str:
    node.builder.frozen.add(node.inputs[1])
    return _along(node, node.inputs[1], node.x, node["axis"])


def _zero_point(node: Node, blob: str) -> list[str]:
    """The zero point as an operand, or no operand if it is all zeros. The compiler cannot see that of a stored one."""
    value = node.builder.fixed(blob)
    return [blob] if blob and (value is None or value.any()) else []


def _centred(node: Node, x: str, zero_point: str, axis: int | None) -> str:
    """x less its zero point, as float64, which holds sums of products of 8-bit integers exactly."""
    require(not zero_point or node.ndim(zero_point) <= 1, "zero points by batch are not supported")
    return node.op("DequantizeLinear", x, node.constant(1, "float64"), *_zero_point(node, zero_point), axis=axis)


def _accumulated(node: Node, sums: str) -> str:
    """As int32, which wraps around. Rounding removes the noise of a fast convolution."""
    return node.cast(node.cast(node.op("Round", sums), "int64"), "int32")


def _quantized(node: Node, steps: str, zero_point: str, dtype: DType) -> str:
    whole = node.op("Round", steps)
    shifted = node.op("Add", whole, node.cast(zero_point, node.dtype(whole))) if zero_point else whole
    return node.cast(shifted, dtype)  # which saturates


@converts("QuantizeLinear")
def quantize(node: Node) -> str:
    node.ignore("saturate")  # it concerns 8-bit floats
    zero_point, code = node.input(2), node["output_dtype"]
    dtype = node.dtype(zero_point) if zero_point else tensors.dtype_of(code or onnx.TensorProto.UINT8, "its result")
    if node["block_size"]:
        scale = _scale(node)
        steps = node.op("Div", node.cast(node.x, node.dtype(scale)), scale)
        return _quantized(node, steps, zero_point and _along(node, zero_point, node.x, node["axis"]), dtype)
    scale = node.inputs[1]
    node.builder.frozen.add(scale)
    x = node.cast(node.x, node.dtype(scale))
    return node.op("QuantizeLinear", x, scale, zero_point or node.constant(0, dtype), axis=node["axis"])


@converts("DequantizeLinear")
def dequantize(node: Node) -> str:
    if node["block_size"]:
        scale, steps = _scale(node), node.cast(node.x, "float64")
        for zero_point in _zero_point(node, node.input(2)):
            steps = node.op("Sub", steps, node.cast(_along(node, zero_point, node.x, node["axis"]), "float64"))
        return node.op("Mul", node.cast(steps, node.dtype(scale)), scale)
    node.builder.frozen.add(node.inputs[1])
    return node.op("DequantizeLinear", *node.inputs[:2], *_zero_point(node, node.input(2)), axis=node["axis"])


@converts("MatMulInteger")
def matmul_integer(node: Node) -> str:
    a = _centred(node, node.inputs[0], node.input(2), axis=-2)
    b = _centred(node, node.inputs[1], node.input(3), axis=-1)
    return _accumulated(node, matrix_product(node, a, b))


@converts("ConvInteger")
def conv_integer(node: Node) -> str:
    x = _centred(node, node.inputs[0], node.input(2), axis=0)
    w = _centred(node, node.inputs[1], node.input(3), axis=0)
    return _accumulated(node, convolve(node, x, w))


def _requantized(node: Node, sums: str, axes: tuple[int | None, int]) -> str:
    """The result of a QLinear operator from its sums. The scales of its two operands lie along these axes of them."""
    scales = [node.inputs[position] for position in (1, 4, 6)]
    node.builder.frozen.update(scales)
    a, b, y = (_along(node, scale, sums, axis) for scale, axis in zip(scales, (*axes, None), strict=True))
    steps = node.op("Mul", node.cast(sums, node.dtype(y)), node.op("Div", node.op("Mul", a, b), y))
    return _quantized(node, steps, node.scalar(node.inputs[7]), node.dtype(node.inputs[7]))


@converts("QLinearMatMul")
def quantized_matmul(node: Node) -> str:
    a = _centred(node, node.inputs[0], node.inputs[2], axis=-2)
    b = _centred(node, node.inputs[3], node.inputs[5], axis=-1)
    return _requantized(node, _accumulated(node, matrix_product(node, a, b)), (-2, -1))


@converts("QLinearConv")
def quantized_conv(node: Node) -> str:
    x = _centred(node, node.inputs[0], node.inputs[2], axis=None)
    w = _centred(node, node.inputs[3], node.inputs[5], axis=0)
    sums = _accumulated(node, convolve(node, x, w))
    if bias := node.input(8):
        sums = node.op("Add", sums, _along(node, bias, sums, 1))
    return _requantized(node, sums, (None, 1))
