"""Layers that bring data in, which become inputs, and layers that only take it away."""

import itertools
from collections.abc import Iterable
from typing import Any

from opgraph.errors import FormatError
from opgraph.formats.caffe import fillers
from opgraph.formats.caffe.layer import MANY, Layer, builtin
from opgraph.formats.protos import check_size
from opgraph.schema.dims import Dim


def _for_each_top(layer: Layer, values: list[Any], what: str) -> Iterable[tuple[str, Any]]:
    if len(values) not in (1, len(layer.tops)):
        raise FormatError(f"it needs one {what}, or one for each top, but has {len(values)}")
    return zip(layer.tops, itertools.cycle(values))


@builtin("Input", bottoms=(0, 0), tops=(1, MANY))
def declared_input(layer: Layer) -> None:
    for top, shape in _for_each_top(layer, layer.message.input_param.shape, "shape"):
        layer.draft.add_input(top, shape.dim)


@builtin("Data", "ImageData", "WindowData", "MemoryData", bottoms=(0, 0), tops=(1, 2), checks_fields=False)
def images_and_labels(layer: Layer) -> None:
    message, top = layer.message, layer.tops[0]
    transform, listed, memory = message.transform_param, message.image_data_param, message.memory_data_param
    crop = transform.crop_size or message.data_param.crop_size or listed.crop_size
    channels = memory.channels or (3 if transform.force_color or message.type == "WindowData" else transform.force_gray)
    if message.type == "ImageData":
        channels = 3 if listed.is_color else 1
    height, width = crop or memory.height or listed.new_height, crop or memory.width or listed.new_width
    shape = ["batch", int(channels) or f"{top}_channels", height or f"{top}_height", width or f"{top}_width"]
    layer.draft.add_input(top, shape)
    for label in layer.tops[1:]:
        layer.draft.add_input(label, ["batch"])


@builtin("HDF5Data", bottoms=(0, 0), tops=(1, MANY), checks_fields=False)
def arrays(layer: Layer) -> None:
    """The file tells nothing of these, so their use decides: class labels, images or rows of features."""
    for index, top in enumerate(layer.tops):
        axes = ["channels", "height", "width"] if layer.draft.has_images and index == 0 else ["features"]
        sizes: list[Dim] = [] if top in layer.draft.class_labels else [f"{top}_{axis}" for axis in axes]
        layer.draft.add_input(top, ["batch", *sizes])


@builtin("DummyData", bottoms=(0, 0), tops=(1, MANY))
def dummy_data(layer: Layer) -> None:
    """Without a filler it only holds the place of an input."""
    p = layer.message.dummy_data_param
    shapes = {top: list(shape.dim) for top, shape in _for_each_top(layer, p.shape, "shape")} if p.shape else {}
    for axis in () if p.shape else ("num", "channels", "height", "width"):
        for top, size in _for_each_top(layer, getattr(p, axis), axis):
            shapes.setdefault(top, []).append(size)
    for top, filler in _for_each_top(layer, p.data_filler or [None], "filler"):
        if filler is None:
            layer.draft.add_input(top, shapes[top])
        else:
            check_size(f"top {top!r}", shapes[top])
            fillers.fill(layer.net, top, shapes[top], filler)


@builtin("Silence", "HDF5Output", bottoms=(1, MANY), tops=(0, 0))
def sink(layer: Layer) -> None:
    """It computes nothing. Its bottoms count as read, and so are not among the net's outputs."""
