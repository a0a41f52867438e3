"""A product's bfloat16 or 8-bit operands as the 32-bit words that micro-kernels take.

An operand is read in place if each word's elements lie side by side and aligned. Otherwise it is copied.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from opgraph.dtypes import BYTE, INT8, Array, DType, accumulator_of
from opgraph.ir import Origin, Tensor, pad
from opgraph.ir.primitives.convolution import Convolve
from opgraph.ir.primitives.elementwise import Cast, Elementwise
from opgraph.ir.primitives.products import Contract, aligned
from opgraph.ir.regions import Span
from opgraph.ir.rewriting import beneath_views
from opgraph.kernels.buffers import Buffer, View
from opgraph.kernels.cpu import micro_kernels
from opgraph.kernels.cpu.vector import Vector
from opgraph.kernels.instructions import Argument, Gemm, Instruction
from opgraph.sizes import estimate, is_concrete

WORD_BYTES = 4


class NarrowGemm(Gemm):
    """A GEMM whose depth counts words. An operand holds words, or has an extra last axis for each word's elements."""

    operands: tuple[DType, DType]

    def flops(self, y: View, *inputs: View) -> int:
        return super().flops(y) * WORD_BYTES // self.operands[0].itemsize


class Join(Elementwise):
    """Narrow elements as one word."""

    def result_dtype(self, x: Tensor, *_: Tensor) -> DType:
        return accumulator_of(x.dtype)

    def evaluate(self, *arrays: Array) -> Array:
        return np.stack(np.broadcast_arrays(*arrays), -1).view(accumulator_of(arrays[0].dtype))[..., 0]

    @staticmethod
    def code(first: Vector, *others: Vector) -> Vector:
        size = first.dtype.itemsize
        word = first.view(f"u{size}").cast(np.uint32)
        for number, x in enumerate(others, 1):
            word |= x.view(f"u{size}").cast(np.uint32) << 8 * size * number
        return word.view(accumulator_of(first.dtype))


def is_narrow(x: Tensor | View) -> bool:
    return x.dtype.itemsize < WORD_BYTES


def specialize(node: Tensor) -> Tensor | None:
    """For a product or convolution of narrow operands."""
    (a, b), primitive = node.inputs, node.primitive
    if isinstance(primitive, Convolve) and (lacking := -a.shape[-1] % (WORD_BYTES // a.dtype.itemsize)):
        # The channels are padded to whole words now. Later, each window would need padding of its own.
        widths = [*[(0, 0)] * (a.ndim - 1), (0, lacking)]
        return primitive(pad(a, widths), pad(b, widths))
    if isinstance(primitive, Contract) and a.dtype == BYTE and micro_kernels.has_instruction(INT8, INT8):
        # The processor multiplies only signed bytes, and a b = (a - 128) b + 128 sum(b).
        depth = [label for label in primitive.b_axes if label not in primitive.result_axes]
        sums = b.astype(np.int32).sum(map(primitive.b_axes.index, depth)) * 128
        labels = [label for label in primitive.b_axes if label not in depth]
        signed = beneath_views(a, lambda x: (x ^ 128).astype(INT8))
        return primitive(signed, b) + aligned(sums, labels, primitive.result_axes)
    return None


def as_words(x: View) -> View:
    """A `NarrowGemm`'s operand as a view of words. A view that is not narrow stays as it is."""
    if not is_narrow(x):
        return x
    count = x.shape[-1]
    buffer = Buffer(x.buffer.size // count, accumulator_of(x.dtype), alias_of=x.buffer)
    return View(buffer, x.shape[:-1], tuple(stride // count for stride in x.strides[:-1]), x.offset // count)


def in_words(product: Instruction[Gemm]) -> list[Instruction]:
    """Any copies that its operands need, and then the product as a `NarrowGemm`."""
    (a, b), gemm = product.reads, product.primitive
    a_depth, b_depth = gemm.batch + gemm.rows, gemm.batch  # where each operand's depth axes begin
    if a.ndim == a_depth:  # an outer product
        a, b = _with_axis(a, a_depth), _with_axis(b, b_depth)

    def cost(axis: int) -> tuple[Any, ...]:
        """Of making words along this depth axis: first the padding, then the copies."""
        size, steps = a.shape[a_depth + axis], (a.strides[a_depth + axis], b.strides[b_depth + axis])
        waste = -estimate(size) % (WORD_BYTES // a.dtype.itemsize) / estimate(size)
        return waste, *(estimate(step) != 1 for step in steps), not is_concrete(size)

    axis, copies = min(range(a.ndim - a_depth), key=cost), _Copies(product.origin)
    a_words, b_words = copies.words(a, a_depth + axis), copies.words(b, b_depth + axis)
    depth = math.prod(as_words(a_words).shape[a_depth:])
    narrow = NarrowGemm(gemm.batch, gemm.rows, gemm.columns, depth, (a.dtype, b.dtype))
    return [*copies.instructions, replace(product, primitive=narrow, inputs=[a_words, b_words])]


def _with_axis(x: View, axis: int) -> View:
    return x._replace(shape=(*x.shape[:axis], 1, *x.shape[axis:]), strides=(*x.strides[:axis], 0, *x.strides[axis:]))


def _resized(x: View, axis: int, size: int) -> list[int]:
    return [*x.shape[:axis], size, *x.shape[axis + 1 :]]


class _Copies:
    def __init__(self, origin: Origin) -> None:
        self.instructions: list[Instruction] = []
        self._origin = origin

    def words(self, x: View, axis: int) -> View:
        """x as an operand of a `NarrowGemm`, whose words join neighbours along this axis."""
        count = WORD_BYTES // x.dtype.itemsize
        steps = [step for each, step in enumerate(x.strides) if each != axis and x.shape[each] != 1]
        is_misaligned = x.strides[axis] == 1 and any(step % count > 0 for step in [*steps, x.offset])
        if x.shape[axis] % count > 0 or is_misaligned:
            x = self._padded(x, axis, count)
        size, step = x.shape[axis] // count, x.strides[axis]
        firsts = x.cut(axis, Span(0, size, count))
        if step == 1:
            return firsts._replace(shape=(*firsts.shape, count), strides=(*firsts.strides, 1))
        if estimate(x.size) > count * estimate(x.buffer.size) and step >= 0:
            # Windows overlap, so it is less work to make the word that begins at every element.
            length, words = x.buffer.size - (count - 1) * step, Buffer(x.buffer.size, accumulator_of(x.dtype))
            shifted = [View(x.buffer, (length,), (1,), number * step) for number in range(count)]
            self._emit(Join(), shifted, View(words, (length,), (1,)))
            return firsts._replace(buffer=words)
        joined = View.allocate(firsts.shape, accumulator_of(x.dtype), x.order)
        self._emit(Join(), [firsts._replace(offset=x.offset + number * step) for number in range(count)], joined)
        return joined

    def _padded(self, x: View, axis: int, count: int) -> View:
        """A copy with zeros up to a whole word along the axis. If that is the innermost, its words are then aligned."""
        size, lacking = x.shape[axis], -x.shape[axis] % count
        if x.strides[axis] == 1:
            order = sorted(x.order, key=lambda each: each == axis)
        else:
            order = sorted(x.order, key=lambda each: x.shape[each] != 1)
        padded = View.allocate(_resized(x, axis, size + lacking), x.dtype, order)
        self._emit(Cast(x.dtype), [x], padded.cut(axis, Span(0, size)))
        if lacking > 0:
            self._emit(Cast(x.dtype), [x.dtype.type(0)], padded.cut(axis, Span(size, lacking)))
        return padded

    def _emit(self, primitive: Elementwise, inputs: list[Any], y: View) -> None:
        arguments: list[Argument] = [x.transpose(y.order) if isinstance(x, View) else x for x in inputs]
        self.instructions.append(Instruction(primitive, arguments, [y.transpose(y.order)], self._origin))
