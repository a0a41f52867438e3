"""Reads ONNX models."""

from collections.abc import Iterable
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError, Message

from opgraph.errors import Error, FormatError
from opgraph.formats.onnx.importers.graphs import ModelImporter
from opgraph.net import Net
from opgraph.schema.tensor_spec import Array


def load(path: Path) -> tuple[Net, dict[str, Array]]:
    """The model's net, and the weights that it reads from the workspace."""
    try:
        return ModelImporter(_parse(path), path.parent).convert(path.stem)
    except OSError as error:
        raise FormatError(f"{path}: cannot read {error.filename}: {error.strerror}") from None
    except Error as error:
        raise FormatError(f"{path}: {error}") from None


def _parse(path: Path) -> onnx.ModelProto:
    size = path.stat().st_size
    if not size:
        raise FormatError("the file is empty")
    if size > onnx.checker.MAXIMUM_PROTOBUF:
        raise FormatError("it is not an ONNX model: one of over 2 GiB keeps its weights in external data")
    try:
        model = onnx.load_model_from_string(path.read_bytes())
    except DecodeError:
        raise FormatError("it is truncated, or not an ONNX model") from None
    if not (model.graph.output and model.opset_import):
        raise FormatError("it is truncated, or not an ONNX model: it has no graph with outputs, or no opset")
    _check_text(model)
    return model


def _check_text(message: Message) -> None:
    """protobuf gives a string that is not UTF-8 as bytes, which nothing downstream expects."""
    for descriptor in message.DESCRIPTOR.fields:
        if descriptor.type in (descriptor.TYPE_STRING, descriptor.TYPE_MESSAGE) and descriptor.name != "doc_string":
            value = getattr(message, descriptor.name)
            values: Iterable[object]
            if isinstance(value, Message):
                values = [value] if message.HasField(descriptor.name) else []
            else:
                values = [value] if isinstance(value, str | bytes) else value
            for each in values:
                if isinstance(each, bytes):
                    raise FormatError(f"it is corrupt: the {descriptor.name} {each!r:.60} is not UTF-8")
                if isinstance(each, Message):
                    _check_text(each)
