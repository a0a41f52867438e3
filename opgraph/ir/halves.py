"""The casts around work on float16 and bfloat16, which is done in float32."""

from opgraph.dtypes import FLOAT32, HALVES, DType
from opgraph.ir.core import Tensor


def widened(x: Tensor) -> Tensor:
    return x.astype(FLOAT32) if x.dtype in HALVES else x


def rounded(y: Tensor, dtype: DType) -> Tensor:
    """A result of widened inputs, where the inputs themselves would give `dtype`."""
    return y.astype(dtype) if dtype in HALVES else y
