"""The blobs of a `.caffemodel`, as arrays."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from opgraph.dims import Dim, shapes_differ
from opgraph.dtypes import Array
from opgraph.errors import FormatError
from opgraph.formats import protos
from opgraph.formats.caffe.messages import WeightsMessage
from opgraph.formats.checks import blaming, check_size
from opgraph.formats.protos import Message, enum_name

_LEGACY_AXES = ("num", "channels", "height", "width")
_MOST_AXES = 32
_RAW_DTYPES = {"FLOAT16": "<f2", "FLOAT": "<f4", "DOUBLE": "<f8"}


def read(path: Path) -> dict[str, list[Array]]:
    with blaming(path):
        file = protos.read(path, WeightsMessage).message
        layers = [*file.layer, *(old.layer if old.HasField("layer") else old for old in file.layers)]
        if not layers:
            raise FormatError("it holds no Caffe layers")
        protos.check_strings(file)
        return by_layer(layers)


def by_layer(layers: Iterable[Message]) -> dict[str, list[Array]]:
    stored = {}
    for layer in layers:
        if layer.blobs:
            with blaming(f"layer {layer.name!r}"):
                stored[layer.name] = [as_array(blob) for blob in layer.blobs]
    return stored


def as_array(blob: Message) -> Array:
    is_legacy = any(map(blob.HasField, _LEGACY_AXES))
    shape = [getattr(blob, axis) for axis in _LEGACY_AXES] if is_legacy else list(blob.shape.dim)
    check_size("a stored blob", shape)
    values = _raw_values(blob) if blob.raw_data else blob.double_data or blob.data
    if len(values) != math.prod(shape) or len(shape) > _MOST_AXES:
        raise FormatError(f"a stored blob of shape {tuple(shape)} has {len(values)} values")
    return np.array(values, np.float32).reshape(shape)


def _raw_values(blob: Message) -> Array:
    """NVIDIA's fork and OpenCV store a blob as bytes, which may be half-precision."""
    kind = enum_name(blob, "raw_data_type")
    if not blob.HasField("raw_data_type") or kind not in _RAW_DTYPES:
        raise FormatError(f"a stored blob's `raw_data_type` must be one of {', '.join(_RAW_DTYPES)}")
    if len(blob.raw_data) % np.dtype(_RAW_DTYPES[kind]).itemsize:
        raise FormatError(f"a stored blob's {len(blob.raw_data)} bytes are no whole number of {kind} values")
    return np.frombuffer(blob.raw_data, _RAW_DTYPES[kind])


def fitted(stored: Array, shape: Sequence[Dim]) -> Array | None:
    """The array in this shape, or None. Older files give every blob four axes, by adding axes of size 1."""
    sizes = [size for size in stored.shape if size != 1] if len(shape) == 1 else list(stored.shape)
    while len(sizes) > len(shape) and sizes[0] == 1:
        del sizes[0]
    sizes[:0] = [1] * (len(shape) - len(sizes))
    return None if shapes_differ(tuple(sizes), tuple(shape)) else stored.reshape(sizes)
