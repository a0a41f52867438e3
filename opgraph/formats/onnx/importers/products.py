"""Converters of matrix products."""

from opgraph.dtypes import is_float
from opgraph.formats.onnx.importers.node import Node, converts, require


def matrix_product(node: Node, a: str, b: str) -> str:
    y = node.op("BatchMatMul", a, b)
    return node.scalar(y) if node.ndim(a) == node.ndim(b) == 1 else y


@converts("MatMul")
def matmul(node: Node) -> str:
    return matrix_product(node, *node.inputs)


@converts("Gemm")
def gemm(node: Node) -> str:
    (a, b), c = node.inputs[:2], node.input(2)
    require(node.ndim(b) == 2, f"input {node.spec(b)} must be a matrix")
    trans_a, trans_b, alpha, beta = bool(node["transA"]), bool(node["transB"]), node["alpha"], node["beta"]
    is_layer = trans_b and not trans_a and alpha == beta == 1 and (not c or node.shape(c) == node.shape(b)[:1])
    if is_layer and is_float(node.dtype(a)):
        return node.op("FC", *node.inputs, axis=node.ndim(a) - 1)
    y = node.op("MatMul" if node.ndim(a) == 2 else "BatchMatMul", a, b, trans_a=trans_a, trans_b=trans_b)
    y = _scaled(node, y, alpha)
    return node.op("Add", y, _scaled(node, c, beta)) if c and beta else y


def _scaled(node: Node, x: str, factor: float) -> str:
    if factor == 1:
        return x
    if is_float(node.dtype(x)):
        return node.op("Scale", x, scale=factor)
    require(factor.is_integer() and abs(factor) < 2**63, f"integers cannot be scaled by {factor}")
    return node.op("Mul", x, node.cast(node.constant(int(factor), "int64"), node.dtype(x)))


@converts("Einsum")
def einsum(node: Node) -> str:
    return node.op("Einsum", *node.inputs, equation=node["equation"])
