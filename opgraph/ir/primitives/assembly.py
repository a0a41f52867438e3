"""Tensors put together from pieces."""

import itertools
from collections.abc import Sequence

import numpy as np

from opgraph.dtypes import Array
from opgraph.ir.core import Shaped, Tensor
from opgraph.ir.primitives.sources import full, number_in
from opgraph.ir.regions import Region, Span, as_slices, whole
from opgraph.sizes import are_same


class Assemble(Shaped):
    """Pieces that tile the result without overlap, so each can be computed straight into its region."""

    regions: tuple[Region, ...]

    def __call__(self, *pieces: Tensor) -> Tensor:
        return pieces[0] if are_same(pieces[0].shape, self.shape) else super().__call__(*pieces)

    def evaluate(self, *pieces: Array) -> Array:
        result = np.empty(self.shape, pieces[0].dtype)
        for piece, region in zip(pieces, self.regions, strict=True):
            result[as_slices(region)] = piece
        return result

    def vjp(self, dy: Tensor, y: Tensor, *pieces: Tensor) -> list[Tensor]:
        return [dy[as_slices(region)] for region in self.regions]


class Spread(Assemble):
    """The gradient of a slice. Its zeros mean no gradient at all, so a pass may drop them even from `0 * NaN`."""

    @property
    def kind(self) -> object:
        return Assemble


def concatenate(pieces: Sequence[Tensor], axis: int) -> Tensor:
    first, axis = pieces[0], axis % pieces[0].ndim
    edges = list(itertools.accumulate((piece.shape[axis] for piece in pieces), initial=0))
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    regions = tuple((*whole(before), Span.between(*ends), *whole(after)) for ends in itertools.pairwise(edges))
    return Assemble((*before, edges[-1], *after), regions)(*pieces)


def pad(x: Tensor, widths: Sequence[tuple[int, int]], value: float | Tensor = 0) -> Tensor:
    """Adds (before, after) cells of `value` to each axis. A negative width crops."""
    axes = zip(widths, x.shape, strict=True)
    x = x[tuple(slice(max(-before, 0), max(size + min(after, 0), 0)) for (before, after), size in axes)]
    inner = [Span(max(before, 0), size) for (before, _), size in zip(widths, x.shape, strict=True)]
    shape = [span.stop + max(after, 0) for span, (_, after) in zip(inner, widths, strict=True)]
    borders = [
        (*inner[:axis], strip, *whole(shape[axis + 1 :]))
        for axis, span in enumerate(inner)
        for strip in (Span.between(0, span.start), Span.between(span.stop, shape[axis]))
        if strip.size
    ]
    shapes = [[span.size for span in border] for border in borders]
    fills = [value.broadcast_to(each) if isinstance(value, Tensor) else full(each, value, x.dtype) for each in shapes]
    return Assemble(tuple(shape), (tuple(inner), *borders))(x, *fills)


def is_zero_padding(node: Tensor) -> bool:
    """Whether it is assembled from its first input, in a solid block, and zeros."""
    if not isinstance(node.primitive, Assemble) or any(span.step != 1 for span in node.primitive.regions[0]):
        return False
    return all(number_in(x) == 0 for x in node.inputs[1:])


def spread(x: Tensor, region: Region, shape: Sequence[int]) -> Tensor:
    """Zeros of `shape` with x in `region`: the transpose of slicing."""
    if not x.size:
        return full(shape, 0, x.dtype)
    for axis, span in enumerate(region):
        if span.step < 0:
            x = x.cut(axis, None, None, -1)
        if abs(span.step) > 1:
            before, after = x.shape[:axis], x.shape[axis + 1 :]
            gaps = [(0, 0)] * (axis + 1) + [(0, abs(span.step) - 1)] + [(0, 0)] * len(after)
            x = pad(x.reshape(*before, span.size, 1, *after), gaps).reshape(*before, -1, *after)
    starts = [min(span.start, span.stop - span.step) for span in region]
    y = pad(x, [(start, size - start - have) for start, size, have in zip(starts, shape, x.shape, strict=True)])
    return Spread(y.shape, y.primitive.regions)(*y.inputs) if y is not x and isinstance(y.primitive, Assemble) else y
