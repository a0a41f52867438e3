"""Convolution, pooling and padding. ONNX has images with their channels first."""

import math
from typing import Any

import numpy as np

from opgraph.dims import Shape, known
from opgraph.dtypes import Array
from opgraph.formats.onnx.exporters.builder import Builder, Value
from opgraph.formats.onnx.exporters.table import exports
from opgraph.ir import Window
from opgraph.operators.window_args import PAD_CEIL, PAD_SAME


def window_attributes(window: Window) -> dict[str, Any]:
    return {"kernel_shape": window.kernel, "strides": window.strides, "dilations": window.dilations}


def _starts_then_ends(pairs: Any) -> list[int]:
    return [size for side in zip(*pairs, strict=True) for size in side]


def _pads(args: Any, space: Shape, window: Window) -> list[int] | None:
    """The pads that give our windows in ONNX, which rounds down. None if they depend on a free size."""
    pads = args.geometry(space, window.kernel).pads
    for axis, (size, reach, stride) in enumerate(zip(space, window.reaches, window.strides, strict=True)):
        start, _ = pads[axis]
        if known(size):
            continue
        if args.legacy_pad == PAD_CEIL:  # the last window goes if it would begin after the image
            pads[axis] = start, min(start + stride - 1, max(reach, start) - 1)
        elif args.legacy_pad == PAD_SAME:
            if stride > 1 and reach > 1:
                return None
            pads[axis] = (reach - 1) // 2, reach // 2
    return _starts_then_ends(pads)


def _placement(pads: list[int] | None, window: Window) -> dict[str, Any] | None:
    """The attributes that place the windows. None if no attribute can, so that a Pad must come first."""
    if pads is not None:
        return {"pads": pads}
    # ONNX Runtime ignores a dilation in SAME_UPPER, and shifts windows that are shorter than their stride.
    is_plain = max(window.dilations) == 1 and all(k >= s for k, s in zip(window.kernel, window.strides, strict=True))
    return {"auto_pad": "SAME_UPPER"} if is_plain else None


def _same_pads(g: Builder, space: Shape, window: Window) -> str:
    """The pads of SAME_UPPER, computed as the model runs."""
    sizes, one, two = g.sizes(space), np.array(1), np.array(2)
    last_steps = g.Add(g.Mod(g.Sub(sizes, one), window.strides), one)
    totals = g.Max(g.Sub(window.reaches, last_steps), np.array(0))
    return g.Concat(g.Div(totals, two), g.Sub(totals, g.Div(totals, two)), axis=0)


def _padded_images(g: Builder, images: str, rank: int, pads: list[int] | str, value: Array) -> str:
    return g.Pad(images, pads, value, range(2, 2 + rank))


@exports("Conv")
def conv(g: Builder, args: Any, x: Value, w: Value, b: Value | None = None) -> str:
    space = args.split(x.shape)[1]
    window = args.window(len(space), args.split(w.shape)[1])
    images, filters = (g.channels_first(each, args.order) for each in (x, w))
    placement = _placement(_pads(args, space, window), window)
    if placement is None:
        images, placement = _padded_images(g, images, len(space), _same_pads(g, space, window), x.number(0)), {}
    y = g.Conv(images, filters, b and g.vector(b), group=args.group, **window_attributes(window), **placement)
    return g.in_order(y, x.ndim, args.order)


@exports("ConvTranspose")
def conv_transpose(g: Builder, args: Any, x: Value, w: Value, b: Value | None = None) -> str:
    (window, pads, group), _ = args.spread(args.split(x.shape)[1], args.split(w.shape)[1])
    y = g.ConvTranspose(
        *(g.channels_first(each, args.order) for each in (x, w)),
        b and g.vector(b),
        group=group,
        pads=_starts_then_ends((start, max(end, 0)) for start, end in pads),
        output_padding=[max(-end, 0) for _, end in pads],
        **window_attributes(window),
    )
    return g.in_order(y, x.ndim, args.order)


def _pool_placement(pads: list[int] | None, window: Window) -> dict[str, Any] | None:
    """ONNX Runtime refuses a pad as large as the kernel, even if that is dilated."""
    fits = all(pad < size for pad, size in zip(pads or (), window.kernel * 2, strict=False))
    return _placement(pads, window) if fits else None


def _with_empty_windows(g: Builder, args: Any, x: Value, y: str, window: Window, empty: float) -> str:
    """The pooled images y, with what `keep_empty_window` adds, in the operator's order."""
    space = args.split(x.shape)[1]
    rank, explicit = len(space), args.explicit_pads(len(space))
    axes = list(zip(explicit, window.reaches, window.strides, strict=True))
    if args.keep_empty_window and any(end + stride > reach for (_, end), reach, stride in axes):
        margins = [sum(pads) - reach + 2 * stride - 1 for pads, reach, stride in axes]
        lacking = g.Sub(g.Div(g.Add(space, margins), window.strides), g.Shape(y, start=2))
        y = _padded_images(g, y, rank, g.Concat([0] * rank, lacking, axis=0), x.number(empty))
    return g.in_order(y, x.ndim, args.order)


@exports("MaxPool")
def max_pool(g: Builder, args: Any, x: Value) -> str:
    images, space = g.channels_first(x, args.order), args.split(x.shape)[1]
    if args.global_pooling:
        return g.in_order(g.GlobalMaxPool(images), x.ndim, args.order)
    window = args.window(len(space))
    pads = _pads(args, space, window)
    placement = _pool_placement(pads, window)
    if placement is None:
        images, placement = (
            _padded_images(g, images, len(space), pads or _same_pads(g, space, window), x.number(-np.inf)),
            {},
        )
    y = g.MaxPool(images, **window_attributes(window), **placement)
    return _with_empty_windows(g, args, x, y, window, float(np.finfo(x.dtype).min))


def _plain_pool_attributes(args: Any, x: Value) -> dict[str, Any] | None:
    """None unless one of ONNX's pools has just these windows."""
    if args.global_pooling or args.keep_empty_window:
        return None
    space = args.split(x.shape)[1]
    window = args.window(len(space))
    placement = _pool_placement(_pads(args, space, window), window)
    return placement and window_attributes(window) | placement


@exports("MaxPoolIndices")
def max_pool_indices(g: Builder, args: Any, x: Value) -> str | None:
    attributes = _plain_pool_attributes(args, x)
    if attributes is None or args.order != "NCHW":
        return None
    return g.add_many(2, "MaxPool", x, storage_order=int(args.column_major), **attributes)[1]


@exports("LpPool")
def lp_pool(g: Builder, args: Any, x: Value) -> str | None:
    attributes = {} if args.global_pooling else _plain_pool_attributes(args, x)
    if attributes is None or args.p % 1:
        return None
    kind = "GlobalLpPool" if args.global_pooling else "LpPool"
    return g.in_order(g.add(kind, g.channels_first(x, args.order), p=int(args.p), **attributes), x.ndim, args.order)


@exports("Fold")
def fold(g: Builder, args: Any, x: Value, sizes: Value, kernel: Value) -> str:
    given = {name: values for name, values in args if values is not None}
    return g.Col2Im(x, g.integers(sizes), g.integers(kernel), **given)


@exports("AveragePool")
def average_pool(g: Builder, args: Any, x: Value) -> str:
    images, space = g.channels_first(x, args.order), args.split(x.shape)[1]
    if args.global_pooling:
        return g.in_order(g.GlobalAveragePool(images), x.ndim, args.order)
    rank, window, zero = len(space), args.window(len(space)), x.number(0)
    pads, counts_pads, attributes = _pads(args, space, window), args.count_include_pad, window_attributes(window)
    if pads and counts_pads and args.ceil_mode:  # the given pads count, and the overhang does not
        given = _starts_then_ends(args.explicit_pads(rank))
        images = _padded_images(g, images, rank, given, zero) if any(given) else images
        pads, counts_pads = [whole - part for whole, part in zip(pads, given, strict=True)], False
    placement = _pool_placement(pads, window)
    if placement is not None:
        y = g.AveragePool(images, count_include_pad=int(counts_pads), **attributes, **placement)
        return _with_empty_windows(g, args, x, y, window, 0)

    def averaged(cells: str) -> str:
        padded = _padded_images(g, cells, rank, pads or _same_pads(g, space, window), zero)
        return g.AveragePool(padded, count_include_pad=1, **attributes)

    y = averaged(images)
    if not counts_pads:
        share = averaged(g.Expand(x.number(1), g.Concat([1, 1], g.Shape(images, start=2), axis=0)))
        y = g.Div(y, g.Max(share, x.number(1 / math.prod(window.kernel))))
    return _with_empty_windows(g, args, x, y, window, 0)


def _padded(g: Builder, args: Any, x: Value, pads: list[int] | str) -> str | None:
    if isinstance(pads, list) and args.mode != "constant":
        fits = (pad >= 0 and (not known(size) or pad < size) for size, pad in zip(x.shape * 2, pads, strict=True))
        if not all(fits):
            return None  # unlike runtimes, the lowering can crop first, and go round an axis more than once
    return g.Pad(x, pads, x.number(args.value) if args.mode == "constant" else None, mode=args.mode)


exports("PadImage")(lambda g, args, x: _padded(g, args, x, _starts_then_ends(args.widths(x.ndim))))
exports("Pad")(lambda g, args, x, pads=None: _padded(g, args, x, g.integers(pads) if pads else args.pads))
