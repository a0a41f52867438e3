"""Matrix products."""

import functools
import math

from opgraph import ir
from opgraph.dims import Shape, differ, number
from opgraph.dtypes import FLOATS, NUMBERS
from opgraph.ir import Tensor
from opgraph.operators import shapes
from opgraph.operators.declare import builtin, require
from opgraph.schema import Args, Port, TensorSpec

declare = functools.partial(builtin, "linalg", dtypes=FLOATS)


class FCArgs(Args):
    axis: int = 1
    """x is a matrix of (the axes before this one, the rest)."""
    axis_w: int = 1
    """The same for w."""


fc = declare(
    "FC",
    "A fully connected layer: `x @ w.T + b`.",
    inputs={
        "x": "Rows of features.",
        "w": "Weights of shape (units, features).",
        "b": Port("A bias for each unit.", optional=True),
    },
    outputs={"y": "Of shape `x.shape[:axis] + (units,)`."},
    args=FCArgs,
)


@fc.shape
def fc_shape(args: FCArgs, x: TensorSpec, w: TensorSpec, b: TensorSpec | None = None) -> TensorSpec:
    (_, features), (units, needed) = shapes.as_matrix(x, args.axis), shapes.as_matrix(w, args.axis_w)
    require(not differ(features, needed), f"input {x} has {features} features, but weight {w} needs {needed}")
    if b is not None:
        shapes.require_size(b, units, f"one for each row of {w}")
    return x.with_shape((*x.shape[: args.axis], units))


@fc.lowering
def fc_lowering(args: FCArgs, x: Tensor, w: Tensor, b: Tensor | None = None) -> Tensor:
    leading = x.shape[: args.axis]
    rows, axes = x.reshape(*leading, math.prod(x.shape[args.axis :])), range(len(leading))
    y = ir.contract(rows, [*axes, "k"], w.as_matrix(args.axis_w), "nk", [*axes, "n"])
    return y if b is None else y + b.reshape(b.size)


class TransposeArgs(Args):
    trans_a: bool = False
    trans_b: bool = False

    @property
    def labels(self) -> tuple[str, str]:
        return "km" if self.trans_a else "mk", "nk" if self.trans_b else "kn"


def _kept_sizes(a: TensorSpec, b: TensorSpec, labels: tuple[str, str], matrices: tuple[Shape, Shape]) -> Shape:
    """The product's (m, n), less the one that a vector lacks. Its operands must agree on k."""
    left, right = (dict(zip(*pair, strict=True)) for pair in zip(labels, matrices, strict=True))
    require(not differ(left["k"], right["k"]), f"input {a} gives {left['k']} columns, but {b} gives {right['k']} rows")
    return tuple(size for label, size in (left | right).items() if label != "k")


class MatMulArgs(TransposeArgs):
    axis_a: int = 1
    """a is a matrix of (the axes before this one, the rest), before any transposing."""
    axis_b: int = 1
    """The same for b."""


matmul = declare(
    "MatMul",
    "The product of two matrices.",
    inputs={"a": "The left one.", "b": "The right one."},
    outputs={"y": "A matrix."},
    args=MatMulArgs,
    dtypes=NUMBERS,
)


@matmul.shape
def matmul_shape(args: MatMulArgs, a: TensorSpec, b: TensorSpec) -> TensorSpec:
    matrices = shapes.as_matrix(a, args.axis_a), shapes.as_matrix(b, args.axis_b)
    return a.with_shape(_kept_sizes(a, b, args.labels, matrices))


@matmul.lowering
def matmul_lowering(args: MatMulArgs, a: Tensor, b: Tensor) -> Tensor:
    return ir.contract(a.as_matrix(args.axis_a), args.labels[0], b.as_matrix(args.axis_b), args.labels[1], "mn")


class BatchMatMulArgs(TransposeArgs):
    broadcast: bool = False
    """Ignored: the batch axes always broadcast."""

    def labels_for(self, a_ndim: int, b_ndim: int) -> tuple[str, str]:
        return self.labels[0] if a_ndim > 1 else "k", self.labels[1] if b_ndim > 1 else "k"


batch_matmul = declare(
    "BatchMatMul",
    "`numpy.matmul`, except that two vectors give shape (1,). A vector is never transposed.",
    inputs={"a": "The left matrices, in the last two axes.", "b": "The right ones."},
    outputs={"y": "Their products."},
    args=BatchMatMulArgs,
    dtypes=NUMBERS,
)


@batch_matmul.shape
def batch_matmul_shape(args: BatchMatMulArgs, a: TensorSpec, b: TensorSpec) -> TensorSpec:
    for x in (a, b):
        shapes.require_rank(x, 1)
    kept = _kept_sizes(a, b, args.labels_for(a.ndim, b.ndim), (a.shape[-2:], b.shape[-2:]))
    return a.with_shape((*shapes.broadcast([a.shape[:-2], b.shape[:-2]], [a, b]), *kept) or (1,))


@batch_matmul.lowering
def batch_matmul_lowering(args: BatchMatMulArgs, a: Tensor, b: Tensor) -> Tensor:
    batch = shapes.broadcast([a.shape[:-2], b.shape[:-2]], [])

    def without_stretched_axes(x: Tensor, matrix: str) -> tuple[Tensor, list[int | str]]:
        # An axis that only the other operand has joins its rows, so one large product replaces many small ones.
        own = [axis for axis in range(2 - x.ndim, 0) if x.shape[axis - 2] == batch[axis]]
        return x.reshape(*(number(batch[axis]) for axis in own), *x.shape[-2:]), [*own, *matrix]

    left, right = args.labels_for(a.ndim, b.ndim)
    result = [*range(-len(batch), 0), *(left + right).replace("k", "")]
    y = ir.contract(*without_stretched_axes(a, left), *without_stretched_axes(b, right), result)
    return y if y.ndim else y.reshape(1)
