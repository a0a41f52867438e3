"""The language that operators are lowered to: NumPy-like code on tensors that are computed later.

Its primitives are the kernel families. An engine that implements them runs every operator.
"""

from opgraph.kernels.lazy.assembly import concatenate, pad, spread
from opgraph.kernels.lazy.convolution import Convolution, convolve, convolve_back
from opgraph.kernels.lazy.derivative import gradients, stop_gradient, with_gradient
from opgraph.kernels.lazy.indexing import (
    checked,
    first_position,
    iota,
    last_occurrence,
    scatter,
    segments_of,
    sum_by_segment,
    take,
    top_k,
)
from opgraph.kernels.lazy.products import contract
from opgraph.kernels.lazy.tensor import Operand, Tensor, ancestors, as_tensor, constant, full
from opgraph.kernels.lazy.windows import Window, fold, pool_pick, pool_sum, windows

__all__ = [
    "Convolution",
    "Operand",
    "Tensor",
    "Window",
    "ancestors",
    "as_tensor",
    "checked",
    "concatenate",
    "constant",
    "contract",
    "convolve",
    "convolve_back",
    "first_position",
    "fold",
    "full",
    "gradients",
    "iota",
    "last_occurrence",
    "pad",
    "pool_pick",
    "pool_sum",
    "scatter",
    "segments_of",
    "spread",
    "stop_gradient",
    "sum_by_segment",
    "take",
    "top_k",
    "windows",
    "with_gradient",
]
