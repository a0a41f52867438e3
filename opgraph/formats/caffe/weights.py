"""The blobs of a `.caffemodel`, as arrays."""

import math
from collections.abc import Sequence

import numpy as np

from opgraph.errors import FormatError
from opgraph.formats.protos import Message, check_size
from opgraph.schema.dims import Dim, shapes_differ
from opgraph.schema.tensor_spec import Array

_LEGACY_AXES = ("num", "channels", "height", "width")
_MOST_AXES = 32


def as_array(blob: Message) -> Array:
    is_legacy = any(map(blob.HasField, _LEGACY_AXES))
    shape = [getattr(blob, axis) for axis in _LEGACY_AXES] if is_legacy else list(blob.shape.dim)
    check_size("a stored blob", shape)
    values = blob.double_data or blob.data
    if len(values) != math.prod(shape) or len(shape) > _MOST_AXES:
        raise FormatError(f"a stored blob of shape {tuple(shape)} has {len(values)} values")
    return np.array(values, np.float32).reshape(shape)


def fitted(stored: Array, shape: Sequence[Dim]) -> Array | None:
    """The array in this shape, or None. Older files give every blob four axes, by adding axes of size 1."""
    sizes = [size for size in stored.shape if size != 1] if len(shape) == 1 else list(stored.shape)
    while len(sizes) > len(shape) and sizes[0] == 1:
        del sizes[0]
    sizes[:0] = [1] * (len(shape) - len(sizes))
    return None if shapes_differ(tuple(sizes), tuple(shape)) else stored.reshape(sizes)
