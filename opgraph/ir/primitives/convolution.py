"""Convolution and its two transposes, on images (batch, *space, C) and filters (M, *kernel, C / groups).

Each means a sum over taps, and decomposes into a product on a view of the padded image's windows.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from opgraph.dtypes import Array, DType, accumulator_of
from opgraph.ir.core import Shape, Shaped, Tensor, add_up
from opgraph.ir.primitives.assembly import Assemble, pad
from opgraph.ir.primitives.products import contract
from opgraph.ir.primitives.sources import full
from opgraph.ir.primitives.windows import Window, fold, windows
from opgraph.ir.regions import Span
from opgraph.sizes import estimate

_MOST_UNROLLED_TAPS = 49
_MOST_WASTE = 1.4  # cells for each pixel. Past that, so much padding is multiplied that adding up patches is quicker
_LARGEST_PATCHES = 8  # times the size of the input and the output together


class Convolution(NamedTuple):
    window: Window
    pads: tuple[tuple[int, int], ...]
    groups: int

    def patches(self, x: Tensor) -> Tensor:
        return windows(pad(x, [(0, 0), *self.pads, (0, 0)]), self.window)

    def padded_space(self, shape: Shape) -> list[int]:
        return [size + sum(pads) for size, pads in zip(shape[1:-1], self.pads, strict=True)]

    def terms(self, x_shape: Shape, y_shape: Shape) -> Iterator[tuple[Any, Any, Any]]:
        """For each group and tap, indices of the cells that it reads, of the results they go to, and of its weights."""
        channels, filters, window = x_shape[-1] // self.groups, y_shape[-1] // self.groups, self.window
        for group, tap in itertools.product(range(self.groups), np.ndindex(window.kernel)):
            cells, pixels = [], []
            for axis, (start, _) in enumerate(self.pads):
                read = np.arange(y_shape[1 + axis]) * window.strides[axis] + tap[axis] * window.dilations[axis] - start
                pixels.append(np.flatnonzero((read >= 0) & (read < x_shape[1 + axis])))
                cells.append(read[pixels[-1]])
            own_channels, own_filters = (slice(group * count, (group + 1) * count) for count in (channels, filters))
            yield (..., *np.ix_(*cells), own_channels), (..., *np.ix_(*pixels), own_filters), (own_filters, *tap)


class Bilinear(Shaped, abstract=True):
    how: Convolution

    def __call__(self, a: Tensor, b: Tensor) -> Tensor:
        return super().__call__(a, b) if a.size and b.size else full(self.shape, 0, self.result_dtype(a, b))

    def result_dtype(self, a: Tensor, b: Tensor) -> DType:
        return accumulator_of(a.dtype)


class Convolve(Bilinear):
    def evaluate(self, x: Array, w: Array) -> Array:
        y = np.zeros(self.shape)
        for cells, pixels, tap in self.how.terms(x.shape, y.shape):
            y[pixels] += x[cells].astype(float) @ w[tap].T.astype(float)
        return y

    def vjp(self, dy: Tensor, y: Tensor, x: Tensor, w: Tensor) -> list[Tensor]:
        return [ConvolveBack(x.shape, self.how)(dy, w), Correlate(w.shape, self.how)(x, dy)]

    def flops(self, y: Tensor, x: Tensor, w: Tensor) -> int:
        return 2 * y.size * math.prod(w.shape[1:])

    def decompose(self, x: Tensor, w: Tensor) -> Tensor:
        how, patches = self.how, self.how.patches(x)
        if _is_depthwise(how, w.shape):  # a product would use one lane, where a map runs along the channels
            by_tap, everywhere = taps_first(w), (slice(None),) * (x.ndim - 1)
            taps = (tuple(slice(i, i + 1) for i in tap) for tap in np.ndindex(how.window.kernel))
            terms = (patches[(*everywhere, *tap)].reshape(*self.shape) * by_tap[tap].reshape(-1) for tap in taps)
            return add_up(terms)
        patch_axes, filter_axes, image_axes = _labels(how)
        images = contract(_grouped(patches, -1, how), patch_axes, _grouped(w, 0, how), filter_axes, image_axes)
        return images.reshape(*self.shape)


class ConvolveBack(Bilinear):
    """The transpose in the images."""

    def evaluate(self, y: Array, w: Array) -> Array:
        x = np.zeros(self.shape)
        for cells, pixels, tap in self.how.terms(x.shape, y.shape):
            x[cells] += y[pixels].astype(float) @ w[tap]
        return x

    def vjp(self, dx: Tensor, x: Tensor, y: Tensor, w: Tensor) -> list[Tensor]:
        return [convolve(dx, w, self.how), Correlate(w.shape, self.how)(dx, y)]

    def flops(self, x: Tensor, y: Tensor, w: Tensor) -> int:
        return 2 * y.size * math.prod(w.shape[1:])

    def decompose(self, y: Tensor, w: Tensor) -> Tensor:
        how, window, shape = self.how, self.how.window, self.shape
        cells, pixels = (estimate(math.prod(each[1:-1])) for each in (shape, y.shape))
        wastes_little = set(window.strides) == {1} and cells <= _MOST_WASTE * pixels
        images = estimate(cells * shape[-1] + pixels * y.shape[-1])
        if wastes_little or estimate(pixels * window.taps * shape[-1]) > _LARGEST_PATCHES * images:
            return _by_phases(y, w, how, shape)
        if _is_depthwise(how, w.shape):
            patches = _over_taps(y) * taps_first(w)
        else:
            patch_axes, filter_axes, image_axes = _labels(how)
            patches = contract(_grouped(y, -1, how), image_axes, _grouped(w, 0, how), filter_axes, patch_axes)
        return _folded(patches.reshape(*y.shape[:-1], *window.kernel, shape[-1]), how, shape)


class Correlate(Bilinear):
    """The transpose in the filters."""

    def evaluate(self, x: Array, y: Array) -> Array:
        w, summed = np.zeros(self.shape), list(range(x.ndim - 1))
        for cells, pixels, tap in self.how.terms(x.shape, y.shape):
            w[tap] = np.tensordot(y[pixels].astype(float), x[cells], (summed, summed))
        return w

    def vjp(self, dw: Tensor, w: Tensor, x: Tensor, y: Tensor) -> list[Tensor]:
        return [ConvolveBack(x.shape, self.how)(y, dw), convolve(x, dw, self.how)]

    def flops(self, w: Tensor, x: Tensor, y: Tensor) -> int:
        return 2 * y.size * math.prod(w.shape[1:])

    def decompose(self, x: Tensor, y: Tensor) -> Tensor:
        how, patches = self.how, self.how.patches(x)
        if _is_depthwise(how, self.shape):
            return (patches * _over_taps(y)).sum(range(y.ndim - 1)).moveaxis(-1, 0).reshape(*self.shape)
        patch_axes, filter_axes, image_axes = _labels(how)
        filters = contract(_grouped(y, -1, how), image_axes, _grouped(patches, -1, how), patch_axes, filter_axes)
        return filters.reshape(*self.shape)


def convolve(x: Tensor, w: Tensor, how: Convolution) -> Tensor:
    return Convolve((x.shape[0], *how.window.positions(how.padded_space(x.shape)), w.shape[0]), how)(x, w)


class _Phase(NamedTuple):
    """Cells of an axis that lie a stride apart. The same taps reach them all, as a convolution of stride 1."""

    cells: Span
    taps: slice
    pads: tuple[int, int]


def _phases(size: int, pixels: int, start: int, kernel: int, stride: int, dilation: int) -> Iterator[_Phase]:
    for first in range(stride):
        if (cells := Span.between(first, size, stride)).size:
            taps = [tap for tap in range(kernel) if (first + start - tap * dilation) % stride == 0]
            if not taps:
                yield _Phase(cells, slice(0), (0, 0))
                continue
            earliest, latest = ((first + start - tap * dilation) // stride for tap in (taps[-1], taps[0]))
            backwards = slice(taps[-1], None, -stride // math.gcd(stride, dilation))
            yield _Phase(cells, backwards, (-earliest, cells.size + latest - pixels))


def _by_phases(y: Tensor, w: Tensor, how: Convolution, shape: Shape) -> Tensor:
    """`ConvolveBack` as a convolution for each phase, by its taps flipped, so that no patch is stored."""
    window, rank = how.window, len(how.pads)
    dilations = tuple(d // math.gcd(s, d) for s, d in zip(window.strides, window.dilations, strict=True))
    starts = [start for start, _ in how.pads]
    regions, pieces = [], []
    for phases in itertools.product(*map(_phases, shape[1:-1], y.shape[1:-1], starts, *window)):
        cells, taps, pads = zip(*phases, strict=True)
        swapped = _grouped(w, 0, how)[(slice(None), slice(None), *taps)].transpose(0, rank + 2, *range(2, rank + 2), 1)
        filters = swapped.reshape(shape[-1], *swapped.shape[2:])
        each = Convolution(Window(filters.shape[1:-1], (1,) * rank, dilations), pads, how.groups)
        regions.append((Span(0, shape[0]), *cells, Span(0, shape[-1])))
        pieces.append(Convolve(tuple(span.size for span in regions[-1]), each)(y, filters))
    return Assemble(shape, tuple(regions))(*pieces)


def _folded(patches: Tensor, how: Convolution, shape: Shape) -> Tensor:
    """Patches added up into images of `shape`, without their padding."""
    window, counts = how.window, patches.shape[1 : len(shape) - 1]
    # The windows may stop short of the padded image's end, or with a large `adj` leave room for one more.
    limits = [n * stride + reach - 1 for n, stride, reach in zip(counts, window.strides, window.reaches, strict=True)]
    space = list(map(min, how.padded_space(shape), limits))
    crops = [(-start, size + start - have) for size, (start, _), have in zip(shape[1:], how.pads, space, strict=False)]
    return pad(fold(patches, window, (shape[0], *space, shape[-1])), [(0, 0), *crops, (0, 0)])


def _is_depthwise(how: Convolution, filters: Shape) -> bool:
    return 1 < how.groups == filters[0] and filters[-1] == 1 and how.window.taps <= _MOST_UNROLLED_TAPS


def taps_first(w: Tensor) -> Tensor:
    """Depthwise filters as (*kernel, channels)."""
    return w.moveaxis(0, -1).row_major().reshape(*w.shape[1:-1], w.shape[0])


def _over_taps(y: Tensor) -> Tensor:
    return y.reshape(*y.shape[:-1], *[1] * (y.ndim - 2), y.shape[-1])


def _labels(how: Convolution) -> tuple[list[str], list[str], list[str]]:
    """The axes of the grouped patches, filters and filtered images."""
    rank = len(how.pads)
    pixels, taps = ["batch", *(f"pixel{i}" for i in range(rank))], [f"tap{i}" for i in range(rank)]
    return [*pixels, *taps, "group", "channel"], ["group", "filter", *taps, "channel"], [*pixels, "group", "filter"]


def _grouped(x: Tensor, axis: int, how: Convolution) -> Tensor:
    axis %= x.ndim
    return x.reshape(*x.shape[:axis], how.groups, x.shape[axis] // how.groups, *x.shape[axis + 1 :])
