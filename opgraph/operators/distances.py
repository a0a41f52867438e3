"""Distances and similarities between rows, and scalings of rows."""

import functools
from collections.abc import Callable

from opgraph.dtypes import FLOATS
from opgraph.ir import Tensor, math as m
from opgraph.operators import shapes
from opgraph.operators.declare import builtin
from opgraph.operators.reductions import norm
from opgraph.schema import Args, TensorSpec

declare = functools.partial(builtin, "linalg", dtypes=FLOATS)

_LEAST_NORM = 1e-12


def _pair_shape(args: Args, a: TensorSpec, b: TensorSpec) -> TensorSpec:
    shapes.require_same_shape(a, b)
    return a.with_shape(a.shape[:1] or [1])


def between_rows(name: str, doc: str, function: Callable[[Tensor, Tensor], Tensor]) -> None:
    inputs = {"a": "Rows, along axis 0. A vector is rows of one element.", "b": "Rows of the same shape."}
    schema = declare(name, doc, inputs=inputs, outputs={"y": "A value for each row."})
    schema.shape(_pair_shape)
    schema.lowering(lambda args, a, b: function(a.as_matrix(1), b.as_matrix(1)))


def _direction(rows: Tensor) -> Tensor:
    length = norm(rows, 1, keepdims=True)
    return m.where(length == 0, 0, rows / length)


between_rows("DotProduct", "The dot product of each pair of rows.", lambda a, b: (a * b).sum(1))
between_rows("SquaredL2Distance", "Half the sum of squared differences.", lambda a, b: 0.5 * ((a - b) ** 2).sum(1))
between_rows("L1Distance", "The sum of absolute differences.", lambda a, b: abs(a - b).sum(1))
between_rows(
    "CosineSimilarity",
    "The cosine of the angle, or 0 for a zero row.",
    lambda a, b: (_direction(a) * _direction(b)).sum(1),
)


class NormalizeArgs(Args):
    axis: int = -1


normalize = declare(
    "Normalize",
    "Divides by the L2 norm along an axis, or by 1e-12 if that is less.",
    inputs={"x": "A tensor."},
    outputs={"y": "Unit vectors."},
    args=NormalizeArgs,
)
normalize.shape(shapes.like_first_with_axis)
normalize.lowering(lambda args, x: x / m.maximum(norm(x, args.axis, keepdims=True), _LEAST_NORM))


class ElementwiseLinearArgs(Args):
    axis: int = 1
    """The features are this axis and all later ones."""


elementwise_linear = declare(
    "ElementwiseLinear",
    "`x * w + b`, feature by feature.",
    inputs={"x": "Rows of features.", "w": "A weight for each feature.", "b": "A bias for each feature."},
    outputs={"y": "In the shape of x."},
    args=ElementwiseLinearArgs,
)


@elementwise_linear.shape
def elementwise_linear_shape(args: ElementwiseLinearArgs, x: TensorSpec, *factors: TensorSpec) -> TensorSpec:
    for each in factors:
        shapes.require_size(each, shapes.as_matrix(x, args.axis)[1], f"one for each feature of {x}")
    return x


@elementwise_linear.lowering
def elementwise_linear_lowering(args: ElementwiseLinearArgs, x: Tensor, w: Tensor, b: Tensor) -> Tensor:
    features = x.shape[args.axis :]
    return x * w.reshape(*features) + b.reshape(*features)
