"""Convolutions, pools and the normalisations of images."""

import math
from typing import Any

from opgraph.errors import FormatError
from opgraph.formats.caffe.layer import MANY, Layer, builtin
from opgraph.formats.protos import Message, check_size, enum_name
from opgraph.operators import shapes
from opgraph.operators.window_args import PAD_CEIL
from opgraph.schema.dims import known


def _per_axis(settings: Message, field: str, rank: int, default: int) -> list[int]:
    """From `pad`, which may be one value or one for each axis, or else from `pad_h` and `pad_w`."""
    sides = [f"{field.removesuffix('_size')}_{side}" for side in "hw"]
    given = getattr(settings, field)
    if any(hasattr(settings, side) and settings.HasField(side) for side in sides):
        values = [getattr(settings, side) for side in sides]
    else:
        values = [given] if isinstance(given, int) else list(given) or [default]
    if len(values) not in (1, rank):
        raise FormatError(f"`{field}` has {len(values)} values, but the images have {rank} axes")
    return values * (rank // len(values))


def _window(settings: Message, rank: int) -> dict[str, Any]:
    return {
        "kernels": _per_axis(settings, "kernel_size", rank, 0),
        "strides": _per_axis(settings, "stride", rank, 1),
        "pads": _per_axis(settings, "pad", rank, 0) * 2,
    }


def _convolution_window(layer: Layer) -> dict[str, Any]:
    p = layer.message.convolution_param
    shapes.require_rank(layer.spec(layer.bottom), 3)
    if layer.axis(p.axis) != 1:
        raise FormatError(f"its channels are on axis {p.axis}, and only axis 1 is supported")
    rank = len(layer.shape) - 2
    return _window(p, rank) | {"dilations": _per_axis(p, "dilation", rank, 1)}


@builtin("Convolution", "Deconvolution", bottoms=(1, MANY), tops=(1, MANY))
def convolution(layer: Layer) -> None:
    p, window, channels = layer.message.convolution_param, _convolution_window(layer), layer.shape[1]
    if not p.num_output or not p.group or p.num_output % p.group or (known(channels) and channels % p.group):
        raise FormatError(f"{channels} channels and {p.num_output} outputs do not form {p.group} groups")
    if len(layer.bottoms) != len(layer.tops):
        raise FormatError("it needs a top for each bottom")
    transposed = layer.message.type == "Deconvolution"
    outer, inner = (channels, p.num_output) if transposed else (p.num_output, channels)
    weights = [layer.param("w", [outer, inner // p.group, *window["kernels"]], p.weight_filler)]
    weights += [layer.param("b", [p.num_output], p.bias_filler)] if p.bias_term else []
    for bottom, top in zip(layer.bottoms, layer.tops, strict=True):
        operator = "ConvTranspose" if transposed else "Conv"
        layer.net.add(operator, [bottom, *weights], top, name=layer.name or None, group=p.group, **window)


@builtin("Im2col")
def im2col(layer: Layer) -> None:
    """A convolution in which each filter picks one cell of one channel."""
    net, window, channels = layer.net, _convolution_window(layer), layer.shape[1]
    cells = math.prod(window["kernels"])
    check_size("its window", [channels, cells, cells])
    picks = net.Reshape(net.OneHot(net.Range([], stop=cells), size=cells), shape=[cells, 1, *window["kernels"]])
    layer.emit("Conv", [layer.bottom, net.Tile(picks, tiles=channels)], group=channels, **window)


def _pool(layer: Layer, method: str, top: str | None, **window: Any) -> str:
    net, x, name = layer.net, layer.bottom, layer.name or None
    pads = window.get("pads", [0])
    if method == "MAX":
        return str(net.MaxPool(x, top, name=name, **window))
    if method == "STOCHASTIC":
        if not layer.is_test:
            raise FormatError("stochastic pooling is supported in the test phase only")
        squares, total = (net.AveragePool(each, **window) for each in (net.Sqr(x), x))
        return str(net.Div([squares, net.Linear(total, beta=2.0**-126)], top, name=name))
    # Caffe's divisor counts the padding, but not the cells by which a last window hangs over it.
    if not any(pads):
        return str(net.AveragePool(x, top, name=name, **window))
    if "legacy_pad" not in window:
        return str(net.AveragePool(x, top, name=name, count_include_pad=True, **window))
    padded, unpadded = net.PadImage(x, pads=pads), window | {"pads": [0] * len(pads)}
    if all(pad + stride <= size for pad, stride, size in zip(pads, window["strides"], window["kernels"], strict=False)):
        return str(net.AveragePool(padded, top, name=name, **unpadded))
    # Here a last window may begin in the padding. Caffe drops it, as MaxPool does.
    return str(net.Crop([net.AveragePool(padded, name=name, **unpadded), net.MaxPool(x, **window)], top))


@builtin("Pooling")
def pooling(layer: Layer) -> None:
    p, rank = layer.message.pooling_param, max(len(layer.shape) - 2, 1)
    window: dict[str, Any] = {"global_pooling": True}
    if not p.global_pooling:
        window = _window(p, rank)
        if p.ceil_mode and enum_name(p, "round_mode") == "CEIL" and max(window["strides"]) > 1:
            window["legacy_pad"] = PAD_CEIL
    _pool(layer, enum_name(p, "pool"), layer.tops[0], **window)


@builtin("SPP")
def spatial_pyramid(layer: Layer) -> None:
    p = layer.message.spp_param
    method = enum_name(p, "pool")
    if p.pyramid_height == 1:
        _pool(layer, method, layer.tops[0], global_pooling=True)
        return
    levels, sizes = [], layer.fixed(layer.shape[2:])
    for level in range(p.pyramid_height):
        kernels = [math.ceil(size / 2**level) for size in sizes]
        pads = [(kernel * 2**level - size + 1) // 2 for kernel, size in zip(kernels, sizes, strict=True)]
        pooled = _pool(layer, method, None, kernels=kernels, strides=kernels, pads=pads * 2, legacy_pad=PAD_CEIL)
        levels.append(layer.net.Flatten(pooled))
    layer.emit("Concat", levels, axis=1)


@builtin("LRN")
def lrn(layer: Layer) -> None:
    p, net = layer.message.lrn_param, layer.net
    if p.local_size % 2 == 0:
        raise FormatError(f"`local_size` must be odd, but is {p.local_size}")
    if enum_name(p, "norm_region") == "ACROSS_CHANNELS":
        layer.emit("LRN", size=p.local_size, alpha=p.alpha, beta=p.beta, bias=p.k)
    else:  # within a channel, Caffe ignores k
        squares = net.Sqr(layer.bottom)
        mean = net.AveragePool(squares, kernel=p.local_size, pad=p.local_size // 2, count_include_pad=True)
        layer.emit("Mul", [layer.bottom, net.Pow(net.Linear(mean, alpha=p.alpha, beta=1.0), exponent=-p.beta)])


@builtin("MVN")
def mean_variance_normalization(layer: Layer) -> None:
    p, net = layer.message.mvn_param, layer.net
    axes = range(layer.axis(1 if p.across_channels else 2), len(layer.shape))
    centring = [layer.bottom, net.ReduceMean(layer.bottom, axes=axes)]
    if p.normalize_variance:
        centred = net.Sub(centring)
        layer.emit("Div", [centred, net.Linear(net.Sqrt(net.ReduceMean(net.Sqr(centred), axes=axes)), beta=p.eps)])
    else:
        layer.emit("Sub", centring)
