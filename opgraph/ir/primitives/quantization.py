"""Integers that stand for floats."""

from typing import Any

from opgraph.dtypes import INT64, Array, DType
from opgraph.ir.core import Primitive, Tensor
from opgraph.ir.primitives.sources import number_in


class Dequantize(Primitive):
    """`(x - zero_point) * scale`, where the others have the rank of x and the zero point may be left out.

    It is a primitive so that a product of two can be found, and made in integers.
    """

    def result_dtype(self, x: Tensor, scale: Tensor, *_: Tensor) -> DType:
        return scale.dtype

    def evaluate(self, x: Array, scale: Array, zero_point: Any = 0) -> Array:
        return (x.astype(INT64) - zero_point).astype(scale.dtype) * scale  # type: ignore[no-any-return]

    def vjp(self, dy: Tensor, y: Tensor, x: Tensor, scale: Tensor, *zero_point: Tensor) -> list[Any]:
        return [None, (dy * _steps(x, scale.dtype, *zero_point)).sum_to(scale.shape)]

    def flops(self, y: Tensor, *inputs: Tensor) -> int:
        return y.size

    def decompose(self, x: Tensor, scale: Tensor, *zero_point: Tensor) -> Tensor:
        return _steps(x, scale.dtype, *zero_point) * scale


def _steps(x: Tensor, dtype: DType, zero_point: Tensor | None = None) -> Tensor:
    if zero_point is None or number_in(zero_point) == 0:
        return x.astype(dtype)
    exact = dtype if x.dtype.itemsize <= 2 else INT64
    return (x.astype(exact) - zero_point.astype(exact)).astype(dtype)
