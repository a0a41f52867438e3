"""The settings of forks' layers in a binary net, where fields have numbers and no names.

Each fork took whatever number was free: `upsample_param` is 137, 149, 150, 152 or 160, and Caffe later gave 137 to
`embed_param`. But a layer has the settings of its own type alone, so its type tells what they are.
"""

from pathlib import Path
from typing import Any

from google.protobuf import unknown_fields
from google.protobuf.message import DecodeError

from opgraph.errors import FormatError
from opgraph.formats import protos
from opgraph.formats.caffe.layer import CONVERTERS
from opgraph.formats.caffe.messages import SegNetBN, UnnumberedNet
from opgraph.formats.checks import blaming
from opgraph.formats.protos import Message

_SETTINGS = {
    "BN": "bn_param",
    "Interp": "interp_param",
    "ROIPooling": "roi_pooling_param",
    "ShuffleChannel": "shuffle_channel_param",
    "Upsample": "upsample_param",
}
_LATE_NUMBERS = {*range(137, 146), 147, 148}  # which forks used before Caffe itself did
# Fields whose number means one thing in Caffe and another in some fork.
_CONTESTED = [("convolution_param", "force_nd_im2col", "hole"), ("pooling_param", "round_mode", "ceil_mode")]
_LEAST_MOMENTUM = 0.1  # a smaller number in that field is an epsilon
_ADVICE = "Load its `.prototxt`, with this file as the weights"


def resolve(net: Message, path: Path) -> None:
    """Puts the settings of forks' layers where a text file has them, and refuses numbers that are in doubt."""
    if any(layer.type in _SETTINGS for layer in net.layer):
        for layer, raw in zip(net.layer, protos.read(path, UnnumberedNet).message.layer, strict=True):
            with blaming(f"{layer.type} layer {layer.name!r}"):
                _check_uncontested(layer)
                if layer.type in _SETTINGS:
                    _move_settings(layer, raw)
    for layer in net.layer:
        if layer.type not in CONVERTERS or not CONVERTERS[layer.type].checks_fields:
            continue
        for field, _ in layer.ListFields():
            if field.number in _LATE_NUMBERS and field.name.replace("_", "") != f"{layer.type.lower()}param":
                raise FormatError(
                    f"{layer.type} layer {layer.name!r} has field {field.number}, which is `{field.name}` in Caffe, "
                    f"so a fork numbered it. {_ADVICE}"
                )


def _check_uncontested(layer: Message) -> None:
    for settings, ours, theirs in _CONTESTED:
        if getattr(layer, settings).HasField(ours):
            raise FormatError(f"in a fork's binary file, its `{ours}` may be `{theirs}`. {_ADVICE}")


def _move_settings(layer: Message, raw: Message) -> None:
    unnumbered: Any = unknown_fields.UnknownFieldSet(raw)
    found = [field.data for field in unnumbered]
    if len(found) > 1 or not all(isinstance(data, bytes) for data in found):
        raise FormatError(f"it is not clear which of its fields is `{_SETTINGS[layer.type]}`. {_ADVICE}")
    for field, _ in layer.ListFields():
        if field.name not in raw.DESCRIPTOR.fields_by_name:
            layer.ClearField(field.name)
    layer.DiscardUnknownFields()
    settings, data = getattr(layer, _SETTINGS[layer.type]), b"".join(found)
    try:
        settings.MergeFrom(_batch_norm_settings(layer, data) if layer.type == "BN" else settings.FromString(data))
    except DecodeError:
        raise FormatError(f"its settings are damaged, or are no `{_SETTINGS[layer.type]}`") from None


def _batch_norm_settings(layer: Message, data: bytes) -> Message:
    segnets, pspnets = SegNetBN.FromString(data), layer.bn_param.FromString(data)
    if (len(layer.blobs) == 2 or segnets.HasField("bn_mode")) and not protos.undeclared(segnets, None):
        return type(pspnets)(**{field.name: value for field, value in segnets.ListFields()})
    # A third BN has four blobs and the same fillers as PSPNet's, and its epsilon has the number of `momentum`.
    has_momentum = pspnets.HasField("momentum") and pspnets.momentum >= _LEAST_MOMENTUM
    if not (has_momentum or pspnets.HasField("eps") or pspnets.HasField("frozen")):
        raise FormatError(f"its fields do not tell which fork's BN it is. {_ADVICE}")
    return pspnets
