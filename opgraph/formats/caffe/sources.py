"""Layers that bring data in, which become inputs, and layers that only take it away."""

import itertools
from collections.abc import Iterable
from typing import Any

from opgraph.errors import FormatError
from opgraph.formats.caffe import fillers
from opgraph.formats.caffe.draft import Draft
from opgraph.formats.caffe.layer import MANY, Layer, builtin
from opgraph.formats.caffe.messages import Filler
from opgraph.formats.checks import check_size
from opgraph.formats.protos import Message

_CLASSIFIERS = {"SoftmaxWithLoss", "Accuracy", "HingeLoss", "MultinomialLogisticLoss", "InfogainLoss"}
_ON_IMAGES = {"Convolution", "Deconvolution", "Pooling", "SPP", "Im2col", "LRN", "MVN", "Crop", "PriorBox"}
_ELEMENTWISE = {
    *("AbsVal", "BNLL", "Clip", "Dropout", "ELU", "Eltwise", "Exp", "Log"),
    *("Power", "ReLU", "Sigmoid", "Split", "Swish", "TanH", "Threshold"),
}


def _for_each_top(layer: Layer, values: list[Any], what: str) -> Iterable[tuple[str, Any]]:
    if len(values) not in (1, len(layer.tops)):
        raise FormatError(f"it needs one {what}, or one for each top, but has {len(values)}")
    return zip(layer.tops, itertools.cycle(values))


def _guessed_shape(draft: Draft, blob: str, may_be_image: bool) -> list[str]:
    """Where the file tells nothing, the blob's use decides: class labels, images or rows of features."""
    if any(layer.type in _CLASSIFIERS and blob in layer.bottom[1:2] for layer in draft.layers):
        return ["batch"]
    is_image = may_be_image and any(layer.type in _ON_IMAGES for layer in draft.layers)
    return ["batch", *(f"{blob}_{axis}" for axis in (["channels", "height", "width"] if is_image else ["features"]))]


def _rank_matters(layers: list[Message], blob: str) -> bool:
    """Whether some layer depends on how many axes this input has."""
    alike = {blob}
    for layer in layers:
        if alike.isdisjoint(layer.bottom):
            continue
        if layer.type in _ELEMENTWISE:
            alike.update(layer.top)
        elif layer.type != "Silence" and not (layer.type == "InnerProduct" and layer.inner_product_param.axis == 1):
            return True
    return False


def add_shapeless_input(draft: Draft, blob: str) -> None:
    """For an input without a shape, which Caffe leaves to the program that feeds it."""
    if not _rank_matters(draft.layers, blob):
        draft.inputs_of_any_rank.add(blob)
    draft.add_input(blob, _guessed_shape(draft, blob, may_be_image=blob not in draft.inputs_of_any_rank))


@builtin("Input", bottoms=(0, 0), tops=(1, MANY))
def declared_input(layer: Layer) -> None:
    if not layer.message.input_param.shape:
        for top in layer.tops:
            add_shapeless_input(layer.draft, top)
        return
    for top, shape in _for_each_top(layer, layer.message.input_param.shape, "shape"):
        layer.draft.add_input(top, shape.dim)


def _channels(message: Message) -> int:
    """Of a data layer's images, or 0 if the file does not say."""
    if message.type == "ImageData":
        return 3 if message.image_data_param.is_color else 1
    if message.memory_data_param.channels:
        return int(message.memory_data_param.channels)
    if message.transform_param.force_color or message.type == "WindowData":
        return 3
    return 1 if message.transform_param.force_gray else 0


@builtin("Data", "ImageData", "WindowData", "MemoryData", bottoms=(0, 0), tops=(1, 2), checks_fields=False)
def images_and_labels(layer: Layer) -> None:
    message, top = layer.message, layer.tops[0]
    listed, memory = message.image_data_param, message.memory_data_param
    crop = message.transform_param.crop_size or message.data_param.crop_size or listed.crop_size
    height, width = crop or memory.height or listed.new_height, crop or memory.width or listed.new_width
    shape = ["batch", _channels(message) or f"{top}_channels", height or f"{top}_height", width or f"{top}_width"]
    layer.draft.add_input(top, shape)
    for label in layer.tops[1:]:
        layer.draft.add_input(label, ["batch"])


@builtin("HDF5Data", bottoms=(0, 0), tops=(1, MANY), checks_fields=False)
def arrays(layer: Layer) -> None:
    for index, top in enumerate(layer.tops):
        layer.draft.add_input(top, _guessed_shape(layer.draft, top, may_be_image=index == 0))


def _dummy_shapes(layer: Layer) -> dict[str, list[int]]:
    p = layer.message.dummy_data_param
    if p.shape:
        return {top: list(shape.dim) for top, shape in _for_each_top(layer, p.shape, "shape")}
    shapes: dict[str, list[int]] = {top: [] for top in layer.tops}
    for axis in ("num", "channels", "height", "width"):  # the older fields
        for top, size in _for_each_top(layer, getattr(p, axis), axis):
            shapes[top].append(size)
    return shapes


@builtin("DummyData", bottoms=(0, 0), tops=(1, MANY))
def dummy_data(layer: Layer) -> None:
    """Without a filler it gives zeros, or in a net that has no other input it is a placeholder for one."""
    p, draft = layer.message.dummy_data_param, layer.draft
    sources = {each.type for each in draft.layers if not each.bottom}
    dummies = {top for each in draft.layers if each.type == "DummyData" for top in each.top}
    is_placeholder = not p.data_filler and sources <= {"DummyData", "Parameter"} and draft.inputs.keys() <= dummies
    shapes = _dummy_shapes(layer)
    for top, filler in _for_each_top(layer, p.data_filler or [Filler()], "filler"):
        if is_placeholder or top in draft.given_shapes:
            draft.add_input(top, shapes[top])
        else:
            check_size(f"top {top!r}", shapes[top])
            fillers.fill(layer.net, top, shapes[top], filler)


@builtin("Silence", "HDF5Output", bottoms=(1, MANY), tops=(0, 0))
def sink(layer: Layer) -> None:
    """It computes nothing. Its bottoms count as read, and so are outputs only of a net that has no others."""
