"""Convolution and its two transposes, on images (batch, *space, C) and filters (M, *kernel, C / groups).

They are composite: unless a device has a faster way, `expand` writes each in the primitives.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from opgraph.kernels.lazy.assembly import pad
from opgraph.kernels.lazy.products import contract
from opgraph.kernels.lazy.tensor import Shape, Tensor, full
from opgraph.kernels.lazy.windows import Window, fold, windows

_MOST_UNROLLED_TAPS = 49
_MOST_WASTE = 1.4  # of multiplications by padding, beyond which adding up patches is quicker


class Convolution(NamedTuple):
    window: Window
    pads: tuple[tuple[int, int], ...]
    groups: int

    def padded(self, x: Tensor) -> Tensor:
        return pad(x, [(0, 0), *self.pads, (0, 0)])

    def unpadded(self, images: Tensor, shape: Shape) -> Tensor:
        """Images of `shape`, from padded ones that may end early or late."""
        axes = zip(shape[1:-1], self.pads, images.shape[1:-1], strict=True)
        return pad(images, [(0, 0), *((-start, size + start - have) for size, (start, _), have in axes), (0, 0)])

    def padded_space(self, shape: Shape) -> list[int]:
        return [size + sum(pads) for size, pads in zip(shape[1:-1], self.pads, strict=True)]


def convolve(x: Tensor, w: Tensor, how: Convolution) -> Tensor:
    positions = how.window.positions(how.padded_space(x.shape))
    return _composite("convolve", x, w, (x.shape[0], *positions, w.shape[0]), how)


def convolve_back(y: Tensor, w: Tensor, how: Convolution, shape: Sequence[int]) -> Tensor:
    """The transpose in the images: images of `shape`."""
    return _composite("convolve_back", y, w, shape, how)


def correlate(x: Tensor, y: Tensor, how: Convolution, shape: Sequence[int]) -> Tensor:
    """The transpose in the filters: filters of `shape`."""
    return _composite("correlate", x, y, shape, how)


def _composite(op: str, a: Tensor, b: Tensor, shape: Sequence[int], how: Convolution) -> Tensor:
    return Tensor(op, [a, b], shape, a.dtype, how) if a.size and b.size else full(shape, 0, a.dtype)


def expand(node: Tensor) -> Tensor | None:
    expansion = _EXPANSIONS.get(node.op)
    return expansion(*node.inputs, *node.attrs, node.shape) if expansion else None


def _convolve(x: Tensor, w: Tensor, how: Convolution, shape: Shape) -> Tensor:
    patches = windows(how.padded(x), how.window)
    if _is_depthwise(how, w.shape):  # a product would use one lane, where a map runs along the channels
        by_tap, everywhere = _channels_last(w), (slice(None),) * (x.ndim - 1)
        taps = (tuple(slice(i, i + 1) for i in tap) for tap in np.ndindex(how.window.kernel))
        terms = (patches[(*everywhere, *tap)].reshape(*shape) * by_tap[tap].reshape(shape[-1]) for tap in taps)
        total: Tensor = functools.reduce(operator.add, terms)
        return total
    patch_axes, filter_axes, image_axes = _labels(how)
    images = contract(_grouped(patches, -1, how), patch_axes, _grouped(w, 0, how), filter_axes, image_axes)
    return images.reshape(*shape)


def _transposes_to_convolution(how: Convolution, y_shape: Shape, x_shape: Shape) -> bool:
    """Whether the transpose in the images is quickest as a convolution by flipped filters."""
    return set(how.window.strides) == {1} and math.prod(x_shape[1:-1]) <= _MOST_WASTE * math.prod(y_shape[1:-1])


def _convolve_back(y: Tensor, w: Tensor, how: Convolution, shape: Shape) -> Tensor:
    window, rank = how.window, y.ndim - 2
    if _transposes_to_convolution(how, y.shape, shape):
        flipped = _grouped(w, 0, how)[(slice(None), slice(None), *[slice(None, None, -1)] * rank)]
        swapped = flipped.transpose(0, rank + 2, *range(2, rank + 2), 1)
        pads = tuple(
            (reach - 1 - start, reach - 1 - end) for reach, (start, end) in zip(window.reaches, how.pads, strict=True)
        )
        return convolve(y, swapped.reshape(shape[-1], *swapped.shape[2:]), how._replace(pads=pads))
    if _is_depthwise(how, w.shape):
        patches = _over_taps(y) * _channels_last(w)
    else:
        patch_axes, filter_axes, image_axes = _labels(how)
        patches = contract(_grouped(y, -1, how), image_axes, _grouped(w, 0, how), filter_axes, patch_axes)
    return _folded(patches.reshape(*y.shape[:-1], *window.kernel, shape[-1]), how, shape)


def _folded(patches: Tensor, how: Convolution, shape: Shape) -> Tensor:
    """Patches added up into images of `shape`, without their padding."""
    window, counts = how.window, patches.shape[1 : len(shape) - 1]
    # The windows may stop short of the padded image's end, or with a large `adj` leave room for one more.
    limits = [n * stride + reach - 1 for n, stride, reach in zip(counts, window.strides, window.reaches, strict=True)]
    space = list(map(min, how.padded_space(shape), limits))
    return how.unpadded(fold(patches, window, (shape[0], *space, shape[-1])), shape)


def _correlate(x: Tensor, y: Tensor, how: Convolution, shape: Shape) -> Tensor:
    patches = windows(how.padded(x), how.window)
    if _is_depthwise(how, shape):
        return (patches * _over_taps(y)).sum(range(y.ndim - 1)).moveaxis(-1, 0).reshape(*shape)
    patch_axes, filter_axes, image_axes = _labels(how)
    filters = contract(_grouped(y, -1, how), image_axes, _grouped(patches, -1, how), patch_axes, filter_axes)
    return filters.reshape(*shape)


_EXPANSIONS: dict[str, Callable[..., Tensor]] = {
    "convolve": _convolve,
    "convolve_back": _convolve_back,
    "correlate": _correlate,
}


def _is_depthwise(how: Convolution, filters: Shape) -> bool:
    return 1 < how.groups == filters[0] and filters[-1] == 1 and math.prod(how.window.kernel) <= _MOST_UNROLLED_TAPS


def _channels_last(w: Tensor) -> Tensor:
    """Depthwise filters as (*kernel, channels). Flattening makes the planner copy them into that order."""
    return w.moveaxis(0, -1).reshape(w.size).reshape(*w.shape[1:-1], w.shape[0])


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
