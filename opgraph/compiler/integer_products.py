"""A product or convolution of dequantised bytes is computed exactly in integers, and then scaled.

Its operands become uint8 and int8, which is the pair that processors multiply.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from opgraph import ir
from opgraph.dtypes import BYTE, INT8, DType
from opgraph.ir import Graph, Shape, Tensor, math as m
from opgraph.ir.primitives.convolution import Convolve
from opgraph.ir.primitives.elementwise import Cast
from opgraph.ir.primitives.products import Contract, aligned
from opgraph.ir.primitives.quantization import Dequantize
from opgraph.ir.primitives.sources import number_in
from opgraph.ir.primitives.views import Reshape, Slice, Transpose
from opgraph.ir.regions import Region, Span
from opgraph.ir.rewriting import beneath_views, source_of
from opgraph.kernels.device import Device

_DEEPEST = 2**31 // (255 * 255)  # no sum of so many products overflows


class _Quantized(NamedTuple):
    bytes: Tensor
    scale: Tensor
    zero: Tensor
    """The zero point, as int32. It and the scale have the rank of the bytes."""

    @property
    def has_zero(self) -> bool:
        return number_in(self.zero) != 0

    def varies_along(self, axis: int) -> bool:
        return self.scale.shape[axis] != 1 or self.zero.shape[axis] != 1

    def as_type(self, dtype: DType) -> "_Quantized":
        """The same values in the other kind of byte. Flipping the top bit shifts each by 128."""
        if self.bytes.dtype == dtype:
            return self
        shift = 128 if dtype == BYTE else -128
        flipped = beneath_views(self.bytes, lambda x: x.astype(dtype) ^ shift)
        return _Quantized(flipped, self.scale, self.zero + shift)


def integer_products(graph: Graph, device: Device) -> Graph:
    if not device.has_narrow_products or not any(isinstance(node.primitive, Dequantize) for node in graph.nodes):
        return graph

    def rule(node: Tensor) -> Tensor | None:
        if node.primitive is m.round and _holds_integers(node.inputs[0]):
            return node.inputs[0]
        if not isinstance(node.primitive, Contract | Convolve):
            return None
        a, b = map(_quantized, node.inputs)
        if a is None or b is None:
            return None
        multiply = _contracted if isinstance(node.primitive, Contract) else _convolved
        return multiply(node, a.as_type(BYTE), b.as_type(INT8))

    return graph.rewritten(rule)


def _holds_integers(x: Tensor) -> bool:
    source = source_of(x)
    return isinstance(source.primitive, Cast) and source.inputs[0].dtype.kind in "iu"


def _quantized(x: Tensor) -> _Quantized | None:
    if isinstance(x.primitive, Dequantize) and x.inputs[0].dtype.itemsize == 1:
        values, scale, *given = x.inputs
        has_zero = given and number_in(given[0]) != 0
        return _Quantized(values, scale, given[0].astype(np.int32) if has_zero else ir.full([1] * x.ndim, 0, np.int32))
    if not (isinstance(x.primitive, Transpose | Reshape | Slice) and (inner := _quantized(x.inputs[0]))):
        return None
    if isinstance(x.primitive, Transpose):
        return _Quantized(*map(x.primitive, inner))
    if isinstance(x.primitive, Slice):
        return _Quantized(x.primitive(inner.bytes), *(_sliced(each, x.primitive.region) for each in inner[1:]))
    scales, zeros = (_reshaped(each, inner.bytes.shape, x.shape) for each in inner[1:])
    return None if scales is None or zeros is None else _Quantized(x.primitive(inner.bytes), scales, zeros)


def _sliced(factors: Tensor, region: Region) -> Tensor:
    spans = tuple(Span(0, 1) if size == 1 else span for size, span in zip(factors.shape, region, strict=True))
    return factors if factors.size == 1 else Slice(spans)(factors)


def _reshaped(factors: Tensor, old: Shape, new: Shape) -> Tensor | None:
    """The scales or zero points of a tensor that is reshaped. None if that merges or splits an axis they vary on."""
    varying = [(math.prod(old[:axis]), size) for axis, size in enumerate(factors.shape) if size != 1]
    sizes = [size if (math.prod(new[:axis]), size) in varying else 1 for axis, size in enumerate(new)]
    return factors.reshape(*sizes) if math.prod(sizes) == factors.size else None


def _contracted(node: Tensor, a: _Quantized, b: _Quantized) -> Tensor | None:
    contract = node.primitive
    assert isinstance(contract, Contract)
    labels, kept = (contract.a_axes, contract.b_axes), contract.result_axes
    depths = [[axis for axis, label in enumerate(each) if label not in kept] for each in labels]
    depth = math.prod(a.bytes.shape[axis] for axis in depths[0])
    if depth > _DEEPEST or any(map(a.varies_along, depths[0])) or any(map(b.varies_along, depths[1])):
        return None

    def placed(side: int) -> Callable[[Tensor], Tensor]:
        """From an operand's axes to the result's, by a sum over the depth."""
        return lambda x: aligned(_summed(x, depths[side]), [label for label in labels[side] if label in kept], kept)

    return _scaled(contract(a.bytes, b.bytes), a, b, placed(0), placed(1), depth)


def _convolved(node: Tensor, x: _Quantized, w: _Quantized) -> Tensor | None:
    assert isinstance(node.primitive, Convolve)
    how, depth = node.primitive.how, math.prod(w.bytes.shape[1:])
    varies = any(map(x.varies_along, range(node.ndim))) or any(map(w.varies_along, range(1, node.ndim)))
    if how.groups > 1 or depth > _DEEPEST or varies:
        return None
    x = x._replace(bytes=ir.pad(x.bytes, [(0, 0), *how.pads, (0, 0)], x.zero.reshape().astype(BYTE)))
    how = how._replace(pads=((0, 0),) * len(how.pads))

    def of_images(images: Tensor) -> Tensor:
        if images.size == 1:
            return images
        return ir.windows(images.sum(-1, keepdims=True), how.window).sum(range(node.ndim - 1, 2 * node.ndim - 3))

    def of_filters(filters: Tensor) -> Tensor:
        return _summed(filters, range(1, node.ndim))

    return _scaled(ir.convolve(x.bytes, w.bytes, how), x, w, of_images, of_filters, depth)


def _summed(x: Tensor, axes: Sequence[int]) -> Tensor:
    kept = [size for axis, size in enumerate(x.shape) if axis not in axes]
    return x.reshape(*kept) if math.prod(kept) == x.size else x.sum(axes)


def _scaled(
    sums: Tensor, a: _Quantized, b: _Quantized, of_a: Callable[..., Tensor], of_b: Callable[..., Tensor], depth: int
) -> Tensor:
    """The result in floats, from the sums of the bytes' products, which still lack the zero points' share.

    `of_a` and `of_b` sum a tensor with that operand's axes over the depth, and line it up with the result.
    """
    if a.has_zero:
        b_sums = of_b(b.bytes.astype(np.int32))
        sums -= of_a(a.zero) * (b_sums - of_b(b.zero) * depth if b.has_zero else b_sums)
    if b.has_zero:
        sums -= of_a(a.bytes.astype(np.int32)) * of_b(b.zero)
    y = sums.astype(a.scale.dtype)
    return y if number_in(a.scale) == number_in(b.scale) == 1 else y * (of_a(a.scale) * of_b(b.scale))
