"""Convolutions, pools and the normalisations of images."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from opgraph.dims import known, number
from opgraph.errors import FormatError
from opgraph.formats.caffe.layer import MANY, Layer, builtin
from opgraph.formats.checks import check_size
from opgraph.formats.protos import Message, enum_name
from opgraph.operators import shapes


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
    return values if len(values) == rank else values * rank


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
    p = layer.message.convolution_param
    _convolve(layer, p.num_output, p.group)


@builtin("ConvolutionDepthwise")
def convolution_depthwise(layer: Layer) -> None:
    """This fork's layer has a filter for each channel, whatever `num_output` and `group` say."""
    channels = layer.shape[layer.axis(1)]
    filters = number(channels) if known(channels) else layer.message.convolution_param.num_output
    _convolve(layer, filters, filters)


@builtin("DepthwiseConvolution", bottoms=(1, MANY), tops=(1, MANY))
def depthwise_convolution(layer: Layer) -> None:
    p, channels = layer.message.convolution_param, layer.shape[layer.axis(1)]
    _convolve(layer, p.num_output, p.group if p.HasField("group") or not known(channels) else number(channels))


def _convolve(layer: Layer, outputs: int, groups: int) -> None:
    p, window, channels = layer.message.convolution_param, _convolution_window(layer), layer.shape[1]
    if not outputs or not groups or outputs % groups or (known(channels) and channels % groups):
        raise FormatError(f"{channels} channels and {outputs} outputs do not form {groups} groups")
    if len(layer.bottoms) != len(layer.tops):
        raise FormatError("it needs a top for each bottom")
    transposed = layer.message.type == "Deconvolution"
    outer, inner = (channels, outputs) if transposed else (outputs, channels)
    weights = [layer.param("w", [outer, inner // groups, *window["kernels"]], p.weight_filler)]
    if p.bias_term:
        weights.append(layer.param("b", [outputs], p.bias_filler))
    kind = "ConvTranspose" if transposed else "Conv"
    for bottom, top in zip(layer.bottoms, layer.tops, strict=True):
        layer.net.add(kind, [bottom, *weights], top, name=layer.name or None, group=groups, **window)


@builtin("Im2col")
def im2col(layer: Layer) -> None:
    """A convolution in which each filter picks one cell of one channel."""
    net, window, channels = layer.net, _convolution_window(layer), layer.shape[1]
    cells = math.prod(window["kernels"])
    check_size("its window", [channels, cells, cells])
    picks = net.Reshape(net.OneHot(net.Range([], stop=cells), size=cells), shape=[cells, 1, *window["kernels"]])
    layer.emit("Conv", [layer.bottom, net.Tile(picks, tiles=number(channels))], group=channels, **window)


def _stochastic_pool(layer: Layer, average: Callable[[str], str]) -> None:
    """In testing, each cell's weight is its own value."""
    net, x = layer.net, layer.bottom
    if not layer.is_test:
        raise FormatError("stochastic pooling is supported in the test phase only")
    layer.emit("Div", [average(net.Sqr(x)), net.Linear(average(x), beta=2.0**-126)])


def _pooling_window(layer: Layer) -> dict[str, Any]:
    p = layer.message.pooling_param
    if p.global_pooling:
        return {"global_pooling": True}
    window = _window(p, max(len(layer.shape) - 2, 1))
    if p.ceil_mode and enum_name(p, "round_mode") == "CEIL" and max(window["strides"]) > 1:
        window["ceil_mode"] = True
        # A last window can begin past the image where windows leave gaps. Caffe drops it only if there are pads.
        if not any(window["pads"]) and any(map(operator.gt, window["strides"], window["kernels"])):
            window["keep_empty_window"] = True
    return window


@builtin("Pooling", tops=(1, 2))
def pooling(layer: Layer) -> None:
    net, window, method = layer.net, _pooling_window(layer), enum_name(layer.message.pooling_param, "pool")
    if len(layer.tops) == 2 and method != "MAX":
        raise FormatError("only a MAX pool has a second top")
    if method == "STOCHASTIC":
        _stochastic_pool(layer, functools.partial(net.AveragePool, **window))
    elif method == "AVE":
        layer.emit("AveragePool", count_include_pad=any(window.get("pads", ())), **window)
    else:
        for mask in layer.tops[1:]:
            net.Cast(net.MaxPoolIndex(layer.bottom, **window), mask, to="float32")
        layer.emit("MaxPool", **window)


@builtin("SPP")
def spatial_pyramid(layer: Layer) -> None:
    levels, method = layer.message.spp_param.pyramid_height, enum_name(layer.message.spp_param, "pool")
    args: dict[str, Any]
    if levels == 1:  # its top keeps four axes
        kind, args = "MaxPool" if method == "MAX" else "AveragePool", {"global_pooling": True}
    else:
        kind, args = "PyramidPool", {"levels": levels, "mode": "max" if method == "MAX" else "average"}
    if method == "STOCHASTIC":
        _stochastic_pool(layer, functools.partial(layer.net.add, kind, **args))
    else:
        layer.emit(kind, **args)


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
    deviations = net.Sub([layer.bottom, net.ReduceMean(layer.bottom, axes=axes)])
    # Centring again removes the rounding error of the first mean, so that a constant gives 0.
    centring = [deviations, net.ReduceMean(deviations, axes=axes)]
    if p.normalize_variance:
        centred = net.Sub(centring)
        layer.emit("Div", [centred, net.Linear(net.Sqrt(net.ReduceMean(net.Sqr(centred), axes=axes)), beta=p.eps)])
    else:
        layer.emit("Sub", centring)
