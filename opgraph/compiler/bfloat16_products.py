"""Gives products and convolutions bfloat16 operands.

At the precision "bfloat16" all get them. Otherwise only those do whose operands were widened from bfloat16.
"""

from collections.abc import Collection

from opgraph.dtypes import BFLOAT16, FLOAT32
from opgraph.ir import Graph, Tensor
from opgraph.ir.primitives.convolution import Bilinear
from opgraph.ir.primitives.elementwise import Cast
from opgraph.ir.primitives.products import Contract
from opgraph.ir.rewriting import beneath_views, source_of
from opgraph.kernels.device import Device


def bfloat16_products(graph: Graph, device: Device, weights: Collection[Tensor]) -> Graph:
    """Where narrow operands would not be quicker, they are rounded all the same and multiplied as float32."""

    def rule(node: Tensor) -> Tensor | None:
        primitive = node.primitive
        if not isinstance(primitive, Contract | Bilinear) or node.inputs[0].dtype != FLOAT32:
            return None
        are_rounded = all(_is_widened(source_of(x)) for x in node.inputs)
        if not (are_rounded or device.precision == "bfloat16"):
            return None
        if _is_quicker_narrow(node, device, weights):
            return primitive(*(beneath_views(x, _narrowed) for x in node.inputs))
        return None if are_rounded else primitive(*(beneath_views(x, _rounded) for x in node.inputs))

    return graph.rewritten(rule)


def _is_widened(x: Tensor) -> bool:
    return isinstance(x.primitive, Cast) and x.inputs[0].dtype == BFLOAT16


def _narrowed(x: Tensor) -> Tensor:
    return x.inputs[0] if _is_widened(x) else x.astype(BFLOAT16)


def _rounded(x: Tensor) -> Tensor:
    return _narrowed(x).astype(FLOAT32)


def _is_quicker_narrow(node: Tensor, device: Device, weights: Collection[Tensor]) -> bool:
    """Without a bfloat16 instruction, the only gain is that a weight which is packed once takes half the bytes."""
    how = node.primitive.how if isinstance(node.primitive, Bilinear) else None
    if how and how.groups > 1:
        return False
    if device.multiplies_bfloat16:
        return True
    right = source_of(node.inputs[1])
    is_weight = (source_of(right.inputs[0]) if _is_widened(right) else right) in weights
    return device.has_narrow_products and is_weight and (how is None or how.window.taps == 1)
