"""The language that operators are lowered to: NumPy-like code on tensors that are computed later.

A back end that implements or decomposes its primitives runs every operator.
"""

from opgraph.ir import attention
from opgraph.ir.core import PRIMITIVES, Operand, Primitive, Shape, Tensor, add_up
from opgraph.ir.derivatives import gradients
from opgraph.ir.graph import Graph, ancestors
from opgraph.ir.interpreter import interpret, value_of
from opgraph.ir.origin import Origin
from opgraph.ir.primitives import collectives, math, running, views
from opgraph.ir.primitives.assembly import concatenate, pad
from opgraph.ir.primitives.calls import stop_gradient, with_gradient
from opgraph.ir.primitives.checks import checked
from opgraph.ir.primitives.convolution import Convolution, ConvolveBack, convolve
from opgraph.ir.primitives.elementwise import as_tensor
from opgraph.ir.primitives.indexing import last_occurrence, scatter, segments_of, sum_by_segment, take, top_k
from opgraph.ir.primitives.products import contract
from opgraph.ir.primitives.reductions import first_position
from opgraph.ir.primitives.sources import NotYetKnown, constant, full, iota, table
from opgraph.ir.primitives.windows import Window, pool_max, pool_sum, windows
from opgraph.ir.size_arithmetic import sizes_in
