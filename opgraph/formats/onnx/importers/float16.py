"""Between nodes that do arithmetic, a float16 stays in float32, as it does in ONNX Runtime on a CPU.

Exporters spell norms and softmax out, and their squares and sums would overflow a float16 or lose their digits.
bfloat16 has float32's range, and products of its own, so each node rounds it.
"""

import onnx

from opgraph.dtypes import FLOAT16
from opgraph.formats.onnx.importers.builder import Builder

ARITHMETIC = {
    *("Add", "Sub", "Mul", "Div", "Pow", "Neg", "Abs", "Reciprocal", "Sqrt", "Exp", "Log", "Erf", "Tanh", "Sigmoid"),
    *("Max", "Min", "Sum", "Mean", "Clip", "Relu", "Where", "Softmax", "LogSoftmax", "MatMul", "Gemm"),
    *("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL1", "ReduceL2"),
}


class Unrounded(str):
    """A float32 blob for a value that the file declares as float16."""


def as_declared(builder: Builder, blob: str) -> str:
    if not isinstance(blob, Unrounded):
        return blob
    (rounded,) = builder.add("Cast", [str(blob)], 1, {"to": FLOAT16.name})
    return rounded


def changes_nothing(node: onnx.NodeProto) -> bool:
    """Whether it leaves a float16 as it is. Exporters and ONNX's own functions write many such nodes."""
    casts_to_itself = any(each.name == "to" and each.i == onnx.TensorProto.FLOAT16 for each in node.attribute)
    return node.op_type == "Identity" or (node.op_type == "Cast" and casts_to_itself)
