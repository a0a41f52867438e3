"""The layers that the SSD fork of Caffe adds."""

from opgraph.errors import FormatError
from opgraph.formats.caffe.layer import Layer, builtin
from opgraph.formats.caffe.weighted import filler_or
from opgraph.formats.protos import enum_name


@builtin("Permute")
def permute(layer: Layer) -> None:
    order = list(layer.message.permute_param.order)
    layer.emit("Transpose", axes=order + [axis for axis in range(len(layer.shape)) if axis not in order])


@builtin("Normalize")
def normalize(layer: Layer) -> None:
    p, net, channels = layer.message.norm_param, layer.net, layer.shape[layer.axis(1)]
    squares = net.ReduceSum(net.Sqr(layer.bottom), axes=range(1, len(layer.shape) if p.across_spatial else 2))
    unit = net.Div([layer.bottom, net.Sqrt(net.Linear(squares, beta=p.eps))])
    scale = layer.param("w", [1 if p.channel_shared else channels], filler_or(p, "scale_filler", 1))
    layer.emit("Mul", [unit, scale], broadcast=True, axis=1)


@builtin("PriorBox", bottoms=(2, 2))
def prior_box(layer: Layer) -> None:
    p = layer.message.prior_box_param
    layer.emit(
        "PriorBox",
        min_sizes=[int(size) for size in p.min_size],  # SSD drops the fraction of a pixel
        max_sizes=[int(size) for size in p.max_size],
        aspect_ratios=list(p.aspect_ratio),
        flip=p.flip,
        clip=p.clip,
        variances=list(p.variance) or [0.1],
        image_h=p.img_h or p.img_size,
        image_w=p.img_w or p.img_size,
        step_h=p.step_h or p.step,
        step_w=p.step_w or p.step,
        offset=p.offset,
    )


@builtin("DetectionOutput", bottoms=(3, 4))
def detection_output(layer: Layer) -> None:
    p = layer.message.detection_output_param
    if not p.normalized_bbox:
        raise FormatError("boxes in pixels, which `normalized_bbox: false` asks for, are not supported")
    layer.emit(
        "DetectionOutput",
        layer.bottoms[:3],  # a fourth is the image, for drawing on
        num_classes=p.num_classes,
        share_location=p.share_location,
        background_label_id=p.background_label_id,
        code_type=enum_name(p, "code_type"),
        variance_encoded_in_target=p.variance_encoded_in_target,
        confidence_threshold=p.confidence_threshold if p.HasField("confidence_threshold") else None,
        top_k=p.nms_param.top_k,
        nms_threshold=p.nms_param.nms_threshold,
        eta=p.nms_param.eta,
        keep_top_k=p.keep_top_k,
        clip=p.clip,
        fill_empty=True,
    )
