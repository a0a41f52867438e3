"""Lays an einsum out as a batch of matrix products, and fits epilogues to them."""

from __future__ import annotations

import dataclasses
import math
from typing import TYPE_CHECKING

from opgraph.kernels.lazy import Tensor
from opgraph.kernels.lazy.tensor import VIEWS
from opgraph.kernels.storage import View, coalesce
from opgraph.kernels.work import Instruction, Map, Product

if TYPE_CHECKING:
    from opgraph.runtime.layout import Layout

_FEWEST_PIXELS = 48
_SMALL_WEIGHTS = 4096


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
    split = len(batch + depth)
    if not (_is_one_run(right, slice(split, None)) or _is_one_run(right, slice(len(batch), split))):
        right = layout.copy(right)  # once, rather than element by element in each task that packs it
    order = batch + rows + columns
    result = View.allocate([node.shape[result_axes.index(axis)] for axis in order], node.dtype)
    layout.emit("product", [left, right], [result], *Product(len(batch), len(rows), len(columns)))
    return result.transpose([order.index(axis) for axis in result_axes])


def _is_windows(node: Tensor) -> bool:
    while node.op in VIEWS and node.op != "windows":
        node = node.inputs[0]
    return node.op == "windows"


def _is_one_run(view: View, axes: slice) -> bool:
    sizes, (strides,) = coalesce(view.shape[axes], [view.strides[axes]])
    return strides == [1] or sizes == [1]


def with_epilogue(product: Instruction, work: Map, result: View) -> tuple[Instruction, Map] | None:
    """The product, and the map over its (batch, rows, columns), if the map's operands can be walked that way."""
    views = {view for view in [*work.inputs, *work.outputs] if isinstance(view, View)}
    for candidate in (product, _image_by_image(product)):
        if candidate:
            shape = Product(*candidate.attrs).result_shape(candidate.outputs[0])
            flat = {view: each for view in views if (each := view.transpose(result.order).reshape(shape))}
            if len(flat) == len(views):
                return candidate, work.with_views(shape, flat.__getitem__)
    return None


def _image_by_image(product: Instruction) -> Instruction | None:
    """With the first axis of its rows as a batch axis, as writing NCHW needs. B is then packed for each image."""
    (a, b), (batch, rows, columns) = product.reads, product.attrs
    if rows < 2 or (math.prod(a.shape[batch + 1 : batch + rows]) < _FEWEST_PIXELS and b.size > _SMALL_WEIGHTS):
        return None
    shared = b._replace(
        shape=a.shape[: batch + 1] + b.shape[batch:], strides=(*b.strides[:batch], 0, *b.strides[batch:])
    )
    return dataclasses.replace(product, inputs=[a, shared], attrs=Product(batch + 1, rows - 1, columns))
