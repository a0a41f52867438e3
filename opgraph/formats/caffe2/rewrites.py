"""The operators of Caffe2 that become others here, or several."""

import functools
from collections.abc import Callable
from typing import Any

from opgraph.errors import FormatError
from opgraph.formats.caffe2 import backward
from opgraph.schema import OperatorDef, registry
from opgraph.schema.names import Names


class _Rewrite:
    """Collects the operators that replace one of Caffe2's."""

    def __init__(self, op: OperatorDef, names: Names) -> None:
        self.op, self.ops, self._names = op, list[OperatorDef](), names

    def inputs(self, count: int) -> tuple[str, ...]:
        if len(self.op.inputs) != count:
            raise FormatError(f"it is supported with {count} inputs, but has {len(self.op.inputs)}")
        return self.op.inputs

    def step(self, type: str, *inputs: str, **args: Any) -> str:
        """Adds an operator, and gives its output."""
        output = self._names.fresh(type)
        self.ops.append(OperatorDef(type=type, inputs=inputs, outputs=(output,), args=args, role=self.op.role))
        return output

    def finish(self, type: str, *inputs: str, **args: Any) -> None:
        """Adds the operator that writes the original's outputs."""
        self.ops.append(self.op.model_copy(update={"type": type, "inputs": inputs, "args": args}))


def _dropout_gradient(r: _Rewrite) -> None:
    if r.op.args.get("is_test"):
        r.finish("Copy", *r.op.inputs[:1])
        return
    dy, mask = r.inputs(2)
    ratio = registry["Dropout"].parse_args({"ratio": r.op.args.get("ratio", 0.5)}).ratio
    r.finish("Where", mask, r.step("Scale", dy, scale=1 / (1 - ratio)), r.step("FillLike", dy, scalar=True))


def _resize_like(r: _Rewrite) -> None:
    x, like = r.inputs(2)
    r.finish("Reshape", x, r.step("Shape", like))


def _matrix_product(r: _Rewrite) -> None:
    """As a gradient it has a third input, whose shape the result takes."""
    if len(r.op.inputs) == 3:
        a, b, like = r.op.inputs
        r.finish("Reshape", r.step("MatMul", a, b, **r.op.args), r.step("Shape", like))
    else:
        r.ops.append(r.op)


def _sparse_to_dense(r: _Rewrite) -> None:
    indices, rows, like = r.inputs(3)
    r.finish("ScatterAdd", r.step("FillLike", like), indices, rows)


def _fill_and_cast(dtype: str, fill: str, r: _Rewrite) -> None:
    r.finish("Cast", r.step(fill, *r.op.inputs, **r.op.args), to=dtype)


REWRITES: dict[str, Callable[[_Rewrite], None]] = {
    "AtomicIter": lambda r: r.finish("Iter", r.inputs(2)[1]),  # a step runs alone, so it needs no mutex
    "CopyOnDeviceLike": lambda r: r.finish("Copy", r.inputs(2)[0]),
    "DropoutGrad": _dropout_gradient,
    "GivenTensorBoolFill": functools.partial(_fill_and_cast, "bool", "GivenTensorIntFill"),
    "GivenTensorDoubleFill": functools.partial(_fill_and_cast, "float64", "GivenTensorFill"),
    "MatMul": _matrix_product,
    "ResizeLike": _resize_like,
    "SparseToDense": _sparse_to_dense,
    **dict.fromkeys(backward.SWAPPED, lambda r: r.finish(r.op.type, *r.inputs(2)[::-1], **r.op.args)),
}


def rewritten(op: OperatorDef, names: Names) -> list[OperatorDef]:
    rewrite = _Rewrite(op, names)
    REWRITES[op.type](rewrite)
    return rewrite.ops
