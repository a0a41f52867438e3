"""Reads ONNX models."""

from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from opgraph.errors import Error, FormatError
from opgraph.formats import protos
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
    protos.check_strings(model, skip=["doc_string"])
    return model
