"""Matrix products."""

from typing import Any

from opgraph.formats.onnx.exporters.builder import Builder, Value
from opgraph.formats.onnx.exporters.table import exports
from opgraph.operators.shapes import as_matrix, axis_of


@exports("FC")
def fc(g: Builder, args: Any, x: Value, w: Value, b: Value | None = None) -> str:
    y = g.Gemm(g.matrix(x, args.axis), g.matrix(w, args.axis_w), b and g.vector(b), transB=1)
    leading = x.shape[: axis_of(x.spec, args.axis, gaps=True)]
    return y if len(leading) == 1 else g.reshape(y, [*leading, as_matrix(w.spec, args.axis_w)[0]])


@exports("MatMul")
def matmul(g: Builder, args: Any, a: Value, b: Value) -> str:
    left, right = g.matrix(a, args.axis_a), g.matrix(b, args.axis_b)
    if a.dtype.kind != "f":  # runtimes have Gemm for floats only
        sides = (left, args.trans_a), (right, args.trans_b)
        return g.MatMul(*(g.Transpose(x) if transposed else x for x, transposed in sides))
    return g.Gemm(left, right, transA=int(args.trans_a), transB=int(args.trans_b))


@exports("BatchMatMul")
def batch_matmul(g: Builder, args: Any, a: Value, b: Value) -> str:
    left, right = (
        g.Transpose(x, perm=[*range(x.ndim - 2), x.ndim - 1, x.ndim - 2]) if transposed and x.ndim > 1 else x
        for x, transposed in ((a, args.trans_a), (b, args.trans_b))
    )
    y = g.MatMul(left, right)
    return g.Reshape(y, [1]) if a.ndim == b.ndim == 1 else y
