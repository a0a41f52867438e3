"""The language that operators are lowered to: NumPy-like code on tensors that are computed later.

Its primitives are the kernel families. An engine that implements them runs every operator.
"""

from opgraph.kernels.lazy.assembly import concatenate, pad, spread
from opgraph.kernels.lazy.derivative import gradients, stop_gradient, with_gradient
from opgraph.kernels.lazy.indexing import checked, iota
from opgraph.kernels.lazy.products import contract
from opgraph.kernels.lazy.tensor import Operand, Tensor, ancestors, as_tensor, constant, full
from opgraph.kernels.lazy.windows import Window, fold, pool_pick, pool_sum, windows

__all__ = [
    "Operand",
    "Tensor",
    "Window",
    "ancestors",
    "as_tensor",
    "checked",
    "concatenate",
    "constant",
    "contract",
    "fold",
    "full",
    "gradients",
    "iota",
    "pad",
    "pool_pick",
    "pool_sum",
    "spread",
    "stop_gradient",
    "windows",
    "with_gradient",
]
