"""The layers that Caffe's common forks add, other than SSD's and the convolutions."""

from typing import Any

import numpy as np

from opgraph.dims import product, shapes_differ
from opgraph.errors import FormatError, listing
from opgraph.formats.caffe.layer import Layer, builtin
from opgraph.formats.protos import Message, enum_name
from opgraph.operators import shapes

_SEGNET_FIELDS = {"scale_filler", "shift_filler", "bn_mode"}
_SEGNET_EPSILON = 1e-9


def _given(settings: Message) -> set[str]:
    return {field.name for field, _ in settings.ListFields()}


@builtin("ShuffleChannel")
def shuffle_channel(layer: Layer) -> None:
    layer.emit("ChannelShuffle", group=layer.message.shuffle_channel_param.group)


@builtin("Axpy", bottoms=(3, 3))
def axpy(layer: Layer) -> None:
    """SENet's `a * x + y`, with a factor for each channel of each image."""
    net, (a, x, y) = layer.net, map(layer.spec, layer.bottoms)
    shapes.require_same_shape(x, y)
    if x.ndim < 2 or shapes_differ((*a.shape[:2], product(a.shape[2:])), (*x.shape[:2], 1)):
        raise FormatError(f"its first bottom, of shape {a.shape}, must have a factor for each channel of {x.shape}")
    scaled = net.Mul([layer.bottoms[1], net.Flatten(layer.bottom)], broadcast=True, axis=0)
    layer.emit("Add", [scaled, layer.bottoms[2]])


@builtin("ROIPooling", bottoms=(2, 2))
def roi_pooling(layer: Layer) -> None:
    p, rois = layer.message.roi_pooling_param, layer.net.Flatten(layer.bottoms[1])
    layer.emit("RoIPool", [layer.bottom, rois], pooled_h=p.pooled_h, pooled_w=p.pooled_w, spatial_scale=p.spatial_scale)


@builtin("Upsample", bottoms=(1, 2))
def upsample(layer: Layer) -> None:
    """With one bottom it repeats cells, as in the ports of YOLO. With a pool's mask too, it is SegNet's."""
    p = layer.message.upsample_param
    if len(layer.bottoms) == 2:
        layer.emit("MaxUnpool", [layer.bottom, layer.net.Cast(layer.bottoms[1], to="int64")], **_unpooled_size(p))
    elif _given(p) == {"scale"}:
        layer.emit("ResizeNearest", height_scale=p.scale, width_scale=p.scale)
    else:
        raise FormatError("without a mask it needs `scale` and no other setting, as forks differ on the rest")


def _unpooled_size(p: Message) -> dict[str, Any]:
    given = _given(p)
    if {"upsample_h", "upsample_w"} <= given:
        return {"sizes": [p.upsample_h, p.upsample_w]}
    if given & {"scale", "scale_h", "scale_w"} not in (set(), {"scale"}, {"scale_h", "scale_w"}):
        raise FormatError("it needs `upsample_h` and `upsample_w`, or `scale_h` and `scale_w`, or `scale`")
    scales = [p.scale_h, p.scale_w] if "scale_h" in given else [p.scale] * 2
    return {"scales": scales, "trims": [int(p.pad_out_h), int(p.pad_out_w)]}


@builtin("Interp", bottoms=(1, 2))
def interp(layer: Layer) -> None:
    """DeepLab's and PSPNet's bilinear resizing."""
    p, x = layer.message.interp_param, layer.bottom
    for bottom in layer.bottoms:
        shapes.require_rank(layer.spec(bottom), 4, 4)
    if max(p.pad_beg, p.pad_end) > 0:
        raise FormatError("`pad_beg` and `pad_end` crop, so they must not be positive")
    if p.pad_beg or p.pad_end:
        x = layer.net.Slice(x, starts=[0, 0, -p.pad_beg, -p.pad_beg], ends=[-1, -1, p.pad_end - 1, p.pad_end - 1])
    layer.emit("Resample", [x, _interpolated_size(layer, x)], mode="linear", axes=[2, 3], coordinates="align_corners")


def _interpolated_size(layer: Layer, x: str) -> Any:
    p, net = layer.message.interp_param, layer.net
    given = _given(p) - {"pad_beg", "pad_end"}
    factors = given & {"zoom_factor", "shrink_factor"}
    if len(layer.bottoms) == 2:
        if given:
            raise FormatError(f"forks differ on whether its second bottom or {listing(sorted(given))} gives the size")
        return net.Shape(layer.bottoms[1], axes=[2, 3])
    if {"height", "width"} <= given and len(factors) != 1:  # a lone factor overrides them
        return net.constant(np.array([p.height, p.width], np.int64))
    if not factors or min(p.zoom_factor, p.shrink_factor) < 1:
        raise FormatError("it needs `height` and `width`, or a positive `zoom_factor` or `shrink_factor`")
    return (net.Shape(x, axes=[2, 3]) - np.int64(1)) // p.shrink_factor * p.zoom_factor + 1


@builtin("BN", tops=(1, 3))
def batch_norm(layer: Layer) -> None:
    """Two layers have this name. Their fields tell which it is, or else the number of its blobs."""
    given = _given(layer.message.bn_param) - {"engine"}
    if given & _SEGNET_FIELDS and given - _SEGNET_FIELDS:
        raise FormatError(f"it mixes SegNet's fields with PSPNet's: {listing(sorted(given))}")
    if not given and not layer.stored:
        raise FormatError("without a `bn_param` or weights, nothing tells whether it is SegNet's or PSPNet's")
    is_segnets = given <= _SEGNET_FIELDS if given else len(layer.stored or ()) == 2
    if is_segnets:
        _segnet_norm(layer)
    else:
        _pspnet_norm(layer)


def _segnet_norm(layer: Layer) -> None:
    """It keeps no statistics. It uses the batch's in either phase, until they are folded into its weights."""
    p, net, channels = layer.message.bn_param, layer.net, layer.shape[layer.axis(1)]
    weights = [layer.param("w", [channels], p.scale_filler), layer.param("b", [channels], p.shift_filler)]
    if enum_name(p, "bn_mode") == "INFERENCE":
        if len(layer.tops) > 1:
            raise FormatError("only in the LEARN mode does it have tops for its statistics")
        layer.emit("AffineChannel", [layer.bottom, *weights])
        return
    axes = [0, *range(2, len(layer.shape))]
    mean = net.ReduceMean(layer.bottom, axes=axes)
    centred = net.Sub([layer.bottom, mean])
    variance = net.ReduceMean(net.Sqr(centred), axes=axes)
    layer.emit("AffineChannel", [centred * net.Rsqrt(variance + _SEGNET_EPSILON), *weights])
    for top, statistic in zip(layer.tops[1:], [mean, variance], strict=False):
        net.StopGradient(statistic, top)


def _pspnet_norm(layer: Layer) -> None:
    p, channels = layer.message.bn_param, layer.shape[layer.axis(1)]
    if len(layer.tops) > 1:
        raise FormatError(f"it has {len(layer.tops)} tops, but takes at most 1")
    blobs = [
        layer.param("w", [channels], p.slope_filler, trainable=not p.frozen),
        layer.param("b", [channels], p.bias_filler, trainable=not p.frozen),
        layer.param("mean", [channels], 0, trainable=False),
        layer.param("var", [channels], float(p.frozen), trainable=False),
    ]
    if p.frozen or layer.is_test:
        layer.emit("SpatialBN", [layer.bottom, *blobs], is_test=True, epsilon=p.eps)
    else:
        layer.emit("SpatialBN", [layer.bottom, *blobs], epsilon=p.eps, momentum=p.momentum, unbiased=False)
