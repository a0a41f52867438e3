"""Lays an einsum out as a batch of matrix products."""

from __future__ import annotations

from typing import TYPE_CHECKING

from opgraph.kernels.lazy import Tensor
from opgraph.kernels.lazy.tensor import VIEWS
from opgraph.kernels.storage import View
from opgraph.kernels.work import Product

if TYPE_CHECKING:
    from opgraph.runtime.layout import Layout


def place(layout: Layout, node: Tensor, a: View, b: View) -> View:
    a_axes, b_axes, result_axes = node.attrs
    a_slides, b_slides = map(_is_windows, node.inputs)
    # The right operand gets packed, which would multiply the size of overlapping windows. Otherwise the result's
    # last axis should come from it, to make the result row-major.
    last = [axis for axis in result_axes if (axis in a_axes) != (axis in b_axes)][-1:]
    if b_slides > a_slides or (a_slides == b_slides and last and last[0] in a_axes):
        a, a_axes, b, b_axes = b, b_axes, a, a_axes
    batch = [axis for axis in result_axes if axis in a_axes and axis in b_axes]
    rows = [axis for axis in result_axes if axis not in b_axes]
    columns = [axis for axis in result_axes if axis not in a_axes]
    depth = [a_axes[position] for position in a.order if a_axes[position] not in result_axes]

    left = a.transpose([a_axes.index(axis) for axis in batch + rows + depth])
    right = b.transpose([b_axes.index(axis) for axis in batch + depth + columns])
    order = batch + rows + columns
    # A grouped convolution's batch axis lies between its pixels and its filters.
    interleaved = layout.epilogues and list(result_axes) == rows + batch + columns
    in_memory = [order.index(axis) for axis in result_axes] if interleaved else None
    result = View.allocate([node.shape[result_axes.index(axis)] for axis in order], node.dtype, in_memory)
    layout.emit("product", [left, right], [result], *Product(len(batch), len(rows), len(columns)))
    return result.transpose([order.index(axis) for axis in result_axes])


def _is_windows(node: Tensor) -> bool:
    while node.op in VIEWS and node.op != "windows":
        node = node.inputs[0]
    return node.op == "windows"
