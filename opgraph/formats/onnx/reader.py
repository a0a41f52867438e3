"""Reads ONNX models."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from opgraph.dtypes import Array
from opgraph.errors import Error, FormatError
from opgraph.formats import protos
from opgraph.formats.onnx.importers.graphs import ModelImporter
from opgraph.net import Net


def load(path: Path, phase: str = "test", shapes: Mapping[str, Any] | None = None) -> tuple[Net, dict[str, Array]]:
    """The model's net, and the weights that it reads from the workspace.

    Args:
        path: The model. Its external data lies in the same folder.
        phase: "train" makes every BatchNormalization and Dropout train. "test" leaves each as the file has it.
        shapes: Shapes of inputs, as for `net.infer`. The nodes are converted for these, not for the declared ones.
    """
    try:
        return ModelImporter(_parse(path), path.parent, training=phase == "train").convert(path.stem, shapes or {})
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
