"""Distances and similarities between rows, and scalings of rows."""

import functools
from collections.abc import Callable
from typing import Any

from opgraph import math
from opgraph.dtypes import FLOATS
from opgraph.ir import Tensor, math as m
from opgraph.operators import functions, shapes
from opgraph.operators.declare import builtin, require
from opgraph.operators.reductions import norm
from opgraph.schema import Args, TensorSpec
from opgraph.tensor_code import Blob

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


@functions.builtin("linalg", "Normalize", "Unit vectors.", dtypes=FLOATS)
def normalize(x: Blob, *, axis: int = -1) -> Any:
    """Divides by the L2 norm along an axis, or by 1e-12 if that is less."""
    return x / math.maximum(math.norm(x, axis=axis, keepdims=True), _LEAST_NORM)


@functions.builtin("linalg", "ElementwiseLinear", "In the shape of x.", dtypes=FLOATS)
def elementwise_linear(x: Blob, w: Blob, b: Blob, *, axis: int = 1) -> Any:
    """`x * w + b`, with a weight and a bias for each feature. The features are `axis` and all later ones."""
    require(-x.ndim <= axis <= x.ndim, f"axis {axis} is out of range for the {x.ndim} axes of x")
    return x * w.reshape(x.shape[axis:]) + b.reshape(x.shape[axis:])
