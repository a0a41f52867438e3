"""Brings the two older layer formats, V1 (`layers`) and V0 (`layers { layer }`), to today's."""

from typing import NamedTuple

from opgraph.errors import FormatError
from opgraph.formats import protos
from opgraph.formats.caffe.layer import CONVERTERS
from opgraph.formats.caffe.messages import LayerMessage
from opgraph.formats.protos import Message, Parsed

_RENAMED = {"softmaxloss": "SoftmaxWithLoss", "conv": "Convolution", "pool": "Pooling", "images": "ImageData"}
_V0_SETTINGS = {
    "Convolution": "convolution_param",
    "InnerProduct": "inner_product_param",
    "Pooling": "pooling_param",
    "Dropout": "dropout_param",
    "LRN": "lrn_param",
    "Concat": "concat_param",
    "InfogainLoss": "infogain_loss_param",
    "Data": "transform_param",
    "ImageData": "transform_param",
    "WindowData": "transform_param",
}
_V0_FIELDS = {"biasterm": "bias_term", "kernelsize": "kernel_size", "cropsize": "crop_size"}


class Upgraded(NamedTuple):
    """A layer in today's format, and as it is written."""

    message: Message
    written: Parsed


def layers_of(net: Parsed) -> list[Upgraded]:
    if net.message.layer and net.message.layers:
        raise FormatError("it mixes `layer` with the older `layers`")
    if net.message.layer:
        return [Upgraded(written.message, written) for written in protos.children(net, "layer")]
    layers = []
    padded: dict[str, Message] = {}  # V0 pads in a layer of its own, which later became a field of the next one
    for written in protos.children(net, "layers"):
        old = written.message
        if old.layer.type == "padding":
            padded.update(dict.fromkeys(old.top, old))
            continue
        if old.bottom and (padding := padded.get(old.bottom[0])):
            old.layer.pad, old.bottom[:1] = padding.layer.pad, padding.bottom[:1]
        padded = {top: padding for top, padding in padded.items() if top not in old.top}
        layers.append(Upgraded(_from_v0(old) if old.HasField("layer") else _from_v1(old), written))
    return layers


def _todays_type(old: str) -> str:
    plain = old.replace("_", "").lower()
    return _RENAMED.get(plain) or next((name for name in CONVERTERS if name.lower() == plain), old)


def _from_v1(old: Message) -> Message:
    shared = {
        field.name: value for field, value in old.ListFields() if field.name in LayerMessage.DESCRIPTOR.fields_by_name
    }
    shared.update(type=_todays_type(protos.enum_name(old, "type")), param=[{"name": name} for name in old.param])
    layer = LayerMessage(**shared)
    _set_each_param(layer, "lr_mult", old.blobs_lr)
    _set_each_param(layer, "decay_mult", old.weight_decay)
    _set_each_param(layer, "share_mode", old.blob_share_mode)
    return layer


def _from_v0(connection: Message) -> Message:
    old = connection.layer
    layer = LayerMessage(
        name=old.name, type=_todays_type(old.type), bottom=connection.bottom, top=connection.top, blobs=old.blobs
    )
    _set_each_param(layer, "lr_mult", old.blobs_lr)
    _set_each_param(layer, "decay_mult", old.weight_decay)
    if layer.type in _V0_SETTINGS:
        settings = getattr(layer, _V0_SETTINGS[layer.type])
        for field, value in old.ListFields():
            name = _V0_FIELDS.get(field.name, field.name)
            if hasattr(settings, name):  # Caffe too ignores a V0 field that the layer's type has no use for
                is_list = hasattr(getattr(settings, name), "append")
                settings.MergeFrom(type(settings)(**{name: [value] if is_list else value}))
    return layer


def _set_each_param(layer: Message, field: str, values: list[float]) -> None:
    for index, value in enumerate(values):
        setattr(layer.param[index] if index < len(layer.param) else layer.param.add(), field, value)
