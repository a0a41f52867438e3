"""The casts around work on float16 and bfloat16, which is done in float32."""

from opgraph.dtypes import FLOAT32, HALVES, DType
from opgraph.ir.core import Tensor


def widened(x: Tensor) -> Tensor:
    return x.astype(FLOAT32) if x.dtype in HALVES else x


def rounded(y: Tensor, dtype: DType) -> Tensor:
    """Rounds a result that was computed from widened inputs, if the `dtype` that it should have is a 16-bit one."""
    return y.astype(dtype) if dtype in HALVES else y
