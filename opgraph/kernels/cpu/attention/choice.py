"""Attention and its gradients, written in these kernels."""

import math

from opgraph.ir import Tensor, math as m
from opgraph.ir.attention import BIAS, Attention, AttentionBack, K, Q, V
from opgraph.ir.primitives.calls import Output
from opgraph.ir.primitives.sources import number_in
from opgraph.ir.primitives.views import Transpose
from opgraph.kernels.cpu.attention.backward import AttendBack
from opgraph.kernels.cpu.attention.forward import Attend
from opgraph.sizes import are_same, ceil_divide, estimate

_MOST_FEATURES = 2048  # their offsets are listed on the stack
_LARGEST_FACTOR = 1024  # moving a factor farther from 1 could change what overflows


def specialize(node: Tensor, primitive: Attention | AttentionBack, threads: int) -> Tensor | None:
    """A bias's gradient is left to the decomposition."""
    dy = node.inputs[0]
    q, k, v, key, *biases = node.inputs[1:] if isinstance(primitive, AttentionBack) else node.inputs
    if max(q.shape[-1], v.shape[-1]) > _MOST_FEATURES:
        return None
    shape = Attention(primitive.how).result_shape(q, k, v, key, *biases)
    (q, q_factor), (k, k_factor) = _unscaled(q), _unscaled(k)
    how = primitive.how._replace(scale=primitive.how.scale * q_factor * k_factor)
    operands = q, k, v, key, *(bias.moveaxis(-1, -2).row_major() for bias in biases)
    attended = Attend(shape, how)(*operands)
    y = Output(shape, q.dtype, 0)(attended)
    if not isinstance(primitive, AttentionBack):
        return y
    if primitive.position == BIAS:
        return None
    # One task sums a head's gradients of the keys and values. With too few heads, several each sum a part.
    parts = ceil_divide(threads, estimate(math.prod(shape[:-2])))
    statistics = Output(Attend.statistics_shape(shape), q.dtype, 1)(attended)
    gradients = AttendBack(shape, how, parts)(dy, y, statistics, *operands)
    count, factor = {Q: (1, q_factor), K: (parts, k_factor), V: (parts, 1)}[primitive.position]
    parted = Output((count, *shape[:-2], *node.shape[-2:]), q.dtype, primitive.position)(gradients)
    gradient = parted.sum_to((1, *node.shape)).reshape(*node.shape)
    return gradient if factor == 1 else gradient * (1 / factor)


def _unscaled(x: Tensor) -> tuple[Tensor, float]:
    """x without a constant factor, and that factor. Exporters scale q and k, which the kernel does at no cost."""
    if isinstance(x.primitive, Transpose):
        inner, factor = _unscaled(x.inputs[0])
        return x.primitive(inner), factor
    if x.primitive is m.multiply:
        factor = number_in(x.inputs[1]) or 0
        if 1 / _LARGEST_FACTOR < abs(factor) < _LARGEST_FACTOR and are_same(x.inputs[0].shape, x.shape):
            return x.inputs[0], factor
    return x, 1
