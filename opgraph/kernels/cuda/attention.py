"""Attention whose scores are never stored. A warp takes a query or a key, and its lanes the features.

It uses no tensor cores, so it serves only where products and a softmax would need too much memory, or cuBLAS is off.
"""

import math
from typing import Any

import numpy as np

from opgraph.dtypes import DType
from opgraph.ir import Shape, Tensor
from opgraph.ir.attention import BIAS, Attending, Attention, AttentionBack, ZeroRows
from opgraph.ir.core import Shaped
from opgraph.ir.primitives.calls import Output
from opgraph.kernels.buffers import View
from opgraph.kernels.cuda.launching import Function, Piece, offsets_of
from opgraph.kernels.cuda.machine import (
    BLOCK,
    WARP,
    device_function,
    from_bits,
    libdevice,
    load,
    local_arrays,
    shuffle_xor,
    store,
    thread_index,
)
from opgraph.kernels.instructions import Instruction, OnRows
from opgraph.kernels.launches import DeviceLaunch, bits_of
from opgraph.schema import TUNED
from opgraph.sizes import ceil_divide, estimate

_MOST_STORED_BYTES = 2**28
_MOST_FEATURES = 256
_FORWARD, _BY_QUERIES, _BY_KEYS = range(3)


class AttendOnWarps(Shaped, OnRows):
    """Gives the result, and for each query the greatest score and the reciprocal of the weights' sum."""

    how: Attending

    def results(self, q: View, *_: View) -> list[View]:
        return [View.allocate(shape, q.dtype) for shape in (self.shape, (*self.shape[:-1], 2))]


class AttendBackOnWarps(Shaped, OnRows):
    """Takes the result's gradient, its dot product with the result, and those statistics, before the inputs."""

    how: Attending

    def results(self, dy: View, dots: View, statistics: View, *inputs: View) -> list[View]:
        return [View.allocate((*self.shape[:-2], *x.shape[-2:]), x.dtype) for x in inputs[:3]]


def specialize(node: Tensor, primitive: Attention | AttentionBack) -> Tensor | None:
    """Dropout, and a bias's gradient, are left to the decomposition."""
    if isinstance(primitive, AttentionBack) and primitive.position == BIAS:
        return None
    how = primitive.how
    q, k, v, key, *biases = node.inputs[1:] if isinstance(primitive, AttentionBack) else node.inputs
    shape = Attention(how).result_shape(q, k, v, key, *biases)
    is_large = estimate(math.prod(shape[:-1]) * k.shape[-2]) * q.dtype.itemsize > _MOST_STORED_BYTES
    suits = not how.dropout and max(q.shape[-1], v.shape[-1]) <= _MOST_FEATURES
    if not (suits and (is_large or node.origin.engine == TUNED)):
        return None
    attended = AttendOnWarps(shape, how)(q, k, v, *biases)
    y, statistics = (Output(each, q.dtype, i)(attended) for i, each in enumerate([shape, (*shape[:-1], 2)]))
    if not isinstance(primitive, AttentionBack):
        return y
    dy = node.inputs[0]
    gradients = AttendBackOnWarps(shape, how)(dy, (dy * y).sum(-1, keepdims=True), statistics, q, k, v, *biases)
    return Output((*shape[:-2], *node.shape[-2:]), q.dtype, primitive.position)(gradients).sum_to(node.shape)


def launches(instruction: Instruction) -> list[DeviceLaunch]:
    primitive, reads = instruction.primitive, instruction.reads
    shape, how = primitive.shape, primitive.how
    if isinstance(primitive, AttendOnWarps):
        y, statistics = instruction.outputs
        return [_launch(_FORWARD, shape, how, reads, [y, y, statistics], [y, y])]
    saved, inputs, (dq, dk, dv) = reads[:3], reads[3:], instruction.outputs
    return [
        _launch(_BY_QUERIES, shape, how, inputs, saved, [dq, dq]),
        _launch(_BY_KEYS, shape, how, inputs, saved, [dk, dv]),
    ]


def _launch(role: int, shape: Shape, how: Attending, inputs: list[View], saved: list[View], outputs: list[View]) -> Any:
    """`saved` are dy, the dots and the statistics. There are always two outputs. Any view stands for an unused one."""
    (q, k, v, *biases), batch = inputs, shape[:-2]
    queries, keys = shape[-2], k.shape[-2]
    bias = biases[0].broadcast_to((*batch, queries, keys)) if biases else q
    words: list[Any] = []
    for x in (q, k, v, bias, *saved, *outputs):
        spread = x.broadcast_to((*batch, *x.shape[-2:]))
        words += [spread, offsets_of(spread, slice(-2)), spread.strides[-2]]
    rows = math.prod(batch) * (keys if role == _BY_KEYS else queries)
    sizes = rows, queries, keys, q.shape[-1], v.shape[-1], keys if how.diagonal is None else how.diagonal
    with np.errstate(over="ignore"):
        numbers = [bits_of(q.dtype.type(each)) for each in (how.scale, how.hidden_score)]
    slots = int(ceil_divide(max(q.shape[-1], v.shape[-1]), WARP))
    piece = Piece(_attending, (q.dtype, role, slots, bool(biases), how.zero_rows))
    return piece.launch(*sizes, *numbers, bias.strides[-1], *words, blocks=ceil_divide(rows, BLOCK // WARP))


@device_function
def _row(matrix: int, row: int, data: int, offsets: int, stride: int) -> Any:
    return data, load(np.int64, offsets, matrix) + row * stride


def _attending(dtype: DType, role: int, slots: int, has_bias: bool, zero_rows: ZeroRows) -> Function:
    """Each lane holds `slots` features. All warps of a block make the same shuffles, so one past the end idles."""
    number, exp = dtype.type, libdevice.expf if dtype.itemsize == 4 else libdevice.exp
    zero, one, lowest = number(0), number(1), number(-np.inf)
    registers = local_arrays(slots, number)
    clears_hidden, clears_nan = zero_rows != "none", zero_rows == "undefined"

    @device_function
    def dot(a: Any, b: Any, count: int, lane: int) -> Any:
        total, mask = zero, 1
        for feature in range(lane, count, WARP):
            total += load(number, a[0], a[1] + feature) * load(number, b[0], b[1] + feature)
        while mask < WARP:
            total, mask = total + shuffle_xor(total, mask), 2 * mask
        return total

    @device_function
    def add(totals: Any, kept: Any, weight: Any, x: Any, count: int, lane: int) -> None:
        for slot in range(slots):
            if lane + slot * WARP < count:
                totals[slot] = totals[slot] * kept + weight * load(number, x[0], x[1] + lane + slot * WARP)

    @device_function
    def write(y: Any, totals: Any, factor: Any, count: int, lane: int) -> None:
        for slot in range(slots):
            if lane + slot * WARP < count:
                store(number, y[0], y[1] + lane + slot * WARP, zero if factor == zero else totals[slot] * factor)

    def attend(block: int, _: int, *words: int) -> None:
        rows, queries, keys, features, values, diagonal, scale_bits, hidden_bits, bias_step = words[:9]
        # Then come three words for each tensor, which `_row` takes.
        of_q, of_k, of_v, of_bias = words[9:12], words[12:15], words[15:18], words[18:21]
        of_dy, of_dots, of_statistics = words[21:24], words[24:27], words[27:30]
        of_first, of_second = words[30:33], words[33:36]
        scale, (warp, lane) = from_bits(number, scale_bits), divmod(thread_index(), WARP)
        row = block * (BLOCK // WARP) + warp
        matrix, own = divmod(min(row, rows - 1), keys if role == _BY_KEYS else queries)
        first, second = registers(), registers()
        for slot in range(slots):
            first[slot] = second[slot] = zero
        top, total = lowest, zero
        for other in range(queries if role == _BY_KEYS else keys):
            i, j = (other, own) if role == _BY_KEYS else (own, other)
            q, k, v = _row(matrix, i, *of_q), _row(matrix, j, *of_k), _row(matrix, j, *of_v)
            score, slope = dot(q, k, features, lane) * scale, scale
            if has_bias:
                bias, cell = _row(matrix, i, *of_bias)
                term = load(number, bias, cell + j * bias_step)
                score, slope = (from_bits(number, hidden_bits), zero) if term == lowest else (score + term, scale)
            is_seen = j - i <= diagonal and score != lowest
            if role == _FORWARD:
                if is_seen:
                    higher = top if score <= top else score
                    kept, weight, top = exp(top - higher), exp(score - higher), higher
                    total = total * kept + weight
                    add(first, kept, weight, v, values, lane)
                continue
            dy, dots, saved = _row(matrix, i, *of_dy), _row(matrix, i, *of_dots), _row(matrix, i, *of_statistics)
            change = dot(dy, v, values, lane) - load(number, dots[0], dots[1])
            top, inverse = load(number, saved[0], saved[1]), load(number, saved[0], saved[1] + 1)
            if is_seen and inverse != zero:
                weight = exp(score - top) * inverse
                add(first, one, weight * change * slope, q if role == _BY_KEYS else k, features, lane)
                if role == _BY_KEYS:
                    add(second, one, weight, dy, values, lane)
        if row >= rows:
            return
        if role == _FORWARD:
            is_zero = (clears_hidden and total == zero) or (clears_nan and total != total)
            inverse = zero if is_zero else one / total
            write(_row(matrix, own, *of_first), first, inverse, values, lane)
            statistics, cell = _row(matrix, own, *of_statistics)
            if lane == 0:
                store(number, statistics, cell, top)
                store(number, statistics, cell + 1, inverse)
        else:
            write(_row(matrix, own, *of_first), first, one, features, lane)
            if role == _BY_KEYS:
                write(_row(matrix, own, *of_second), second, one, values, lane)

    return attend
