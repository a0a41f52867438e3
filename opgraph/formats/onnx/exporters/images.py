"""Convolution, pooling and padding. ONNX has images with their channels first."""

from typing import Any

from opgraph.formats.onnx.exporters.builder import Builder, Value
from opgraph.formats.onnx.exporters.table import exports
from opgraph.kernels.lazy import Window
from opgraph.operators.window_args import PAD_CEIL, PAD_SAME
from opgraph.schema.dims import known


def window_attributes(window: Window) -> dict[str, Any]:
    return {"kernel_shape": window.kernel, "strides": window.strides, "dilations": window.dilations}


def _starts_then_ends(pairs: Any) -> list[int]:
    return [size for side in zip(*pairs, strict=True) for size in side]


def _placement(args: Any, x: Value, kernel: Any = None) -> dict[str, Any]:
    """The attributes that place the windows. Padding that depends on a free size is left to the runtime."""
    space = args.split(x.shape)[1]
    geometry = args.geometry(space, kernel)
    window = window_attributes(geometry.window)
    if known(*space) or args.legacy_pad not in (PAD_SAME, PAD_CEIL):
        return window | {"pads": _starts_then_ends(geometry.pads)}
    if args.legacy_pad == PAD_SAME:
        return window | {"auto_pad": "SAME_UPPER"}
    starts = [start for start, _ in args.explicit_pads(len(space))]
    return window | {"pads": starts * 2, "ceil_mode": 1}


@exports("Conv")
def conv(g: Builder, args: Any, x: Value, w: Value, b: Value | None = None) -> str | None:
    placement = _placement(args, x, args.split(w.shape)[1])
    if "ceil_mode" in placement:
        return None
    images, filters = (g.channels_first(each, args.order) for each in (x, w))
    return g.in_order(g.Conv(images, filters, b and g.vector(b), group=args.group, **placement), x.ndim, args.order)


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


def _pool(kind: str, g: Builder, args: Any, x: Value, **attributes: int) -> str | None:
    images = g.channels_first(x, args.order)
    if args.global_pooling:
        return g.in_order(g.add(f"Global{kind}", images), x.ndim, args.order)
    placement = _placement(args, x)
    if "ceil_mode" in placement and attributes.get("count_include_pad"):  # ONNX would not count the overhang
        return None
    if any(pad >= size for pad, size in zip(placement.get("pads", ()), placement["kernel_shape"] * 2, strict=False)):
        return None  # ONNX Runtime refuses this, even if the window is dilated
    return g.in_order(g.add(kind, images, **placement, **attributes), x.ndim, args.order)


@exports("MaxPool")
def max_pool(g: Builder, args: Any, x: Value) -> str | None:
    return _pool("MaxPool", g, args, x)


@exports("AveragePool")
def average_pool(g: Builder, args: Any, x: Value) -> str | None:
    return _pool("AveragePool", g, args, x, count_include_pad=int(args.count_include_pad))


def _padded(g: Builder, args: Any, x: Value, pads: list[int] | str) -> str | None:
    if isinstance(pads, list) and args.mode != "constant":
        fits = (pad >= 0 and (not known(size) or pad < size) for size, pad in zip(x.shape * 2, pads, strict=True))
        if not all(fits):
            return None  # unlike runtimes, the lowering can crop first, and go round an axis more than once
    return g.Pad(x, pads, x.number(args.value) if args.mode == "constant" else None, mode=args.mode)


exports("PadImage")(lambda g, args, x: _padded(g, args, x, _starts_then_ends(args.widths(x.ndim))))
exports("Pad")(lambda g, args, x, pads=None: _padded(g, args, x, g.integers(pads) if pads else args.pads))
