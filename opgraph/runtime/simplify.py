"""The second pass: applies rewrites, merges common subexpressions, folds constants and drops what is not needed."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import TypeAlias

import numpy as np

from opgraph.kernels import reference
from opgraph.kernels.lazy import Tensor, ancestors
from opgraph.kernels.lazy.tensor import ELEMENTWISE, IMPURE
from opgraph.schema import REFERENCE, Array

Rewrite: TypeAlias = Callable[[Tensor], Tensor | None]
"""Gives what should stand for a node, built on its inputs, or None to keep it."""

_LARGEST_FOLDED = 2**16  # a folded tensor is kept by every plan, so large ones are computed by kernels
_LARGEST_COMPARED = 64


def simplify(roots: Sequence[Tensor], rewrite: Rewrite) -> list[Tensor]:
    """Rewires the graph in place, and returns what stands for each root."""
    replacement: dict[Tensor, Tensor] = {}
    first_of: dict[Hashable, Tensor] = {}

    def visit(node: Tensor) -> None:
        node.inputs = tuple(replacement[x] for x in node.inputs)
        node.renumber()  # it must follow any nodes that rewrites have put before it
        if node.op == "marker":
            replacement[node] = node.inputs[0]
        elif (rewritten := rewrite(node)) is not None:
            for new in ancestors([rewritten], stop=replacement.__contains__):
                new.origin = node.origin
                visit(new)
            replacement[node] = replacement[rewritten]
        else:
            if node.inputs and all(x.op == "constant" for x in node.inputs):
                _fold(node)
            replacement[node] = first_of.setdefault(_identity(node), node)

    for node in ancestors(roots):
        visit(node)
    return [replacement[root] for root in roots]


def compact(array: Array) -> Array:
    """Without the repeats of a broadcast."""
    return array[(*(slice(None) if stride else slice(1) for stride in array.strides), ...)]


def _fold(node: Tensor) -> None:
    arrays = [x.attrs[0] for x in node.inputs]
    if node.op in ELEMENTWISE:
        arrays = [compact(array) for array in arrays]
        cheap = math.prod(np.broadcast_shapes(*(array.shape for array in arrays))) <= _LARGEST_FOLDED
    elif node.op in ("transpose", "broadcast", "slice") or (node.op == "reshape" and compact(arrays[0]).size == 1):
        cheap = True
    else:
        cheap = node.op in reference.PRIMITIVES and max(x.size for x in (node, *node.inputs)) <= _LARGEST_FOLDED
    if cheap:
        with node.origin.op.blamed(node.origin.index):
            value = reference.evaluate(node.op, arrays, node.attrs, node.shape, node.dtype)
        node.op, node.inputs, node.attrs = "constant", (), (np.broadcast_to(value, node.shape),)


def _identity(node: Tensor) -> Hashable:
    if node.op in IMPURE or node.op == "unset":
        return node.serial
    if node.op == "constant":
        array = compact(node.attrs[0])
        return (
            (node.shape, node.dtype, array.shape, array.tobytes()) if array.size <= _LARGEST_COMPARED else node.serial
        )
    attrs = node.attrs[:2] if node.op == "check" else node.attrs  # the first message serves
    inputs = tuple(x.serial for x in node.inputs)
    return node.op, inputs, attrs, node.shape, node.dtype, node.origin.engine == REFERENCE
