"""Reads ONNX models."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import onnx
from google.protobuf.message import DecodeError

from opgraph.dtypes import Array
from opgraph.errors import FormatError
from opgraph.formats import protos
from opgraph.formats.checks import blaming
from opgraph.formats.onnx import raw_data
from opgraph.formats.onnx.importers import tensors
from opgraph.formats.onnx.importers.graphs import ModelImporter
from opgraph.formats.onnx.importers.limits import PastLimit
from opgraph.net import Net


def load(path: Path, phase: str = "test", shapes: Mapping[str, Any] | None = None) -> tuple[Net, dict[str, Array]]:
    """The model's net, and the weights that it reads from the workspace.

    Args:
        path: The model. Its external data lies in the same folder.
        phase: "train" makes every BatchNormalization and Dropout train. "test" leaves each as the file has it.
        shapes: Shapes of inputs, as for `net.infer`. The nodes are converted for these, not for the declared ones.
    """
    with blaming(path):
        try:
            with path.open("rb") as file:
                model, spans = _parse(file)
                arrays = {i: tensors.read(model.graph.initializer[i], file, *span) for i, span in spans.items()}
            return ModelImporter(model, arrays, path.parent, training=phase == "train").convert(path.stem, shapes or {})
        except OSError as error:
            raise FormatError(f"cannot read {error.filename}: {error.strerror}") from None
        except PastLimit as error:
            raise FormatError(str(error)) from None


def _parse(file: BinaryIO) -> tuple[onnx.ModelProto, dict[int, raw_data.Span]]:
    if os.fstat(file.fileno()).st_size > onnx.checker.MAXIMUM_PROTOBUF:
        raise FormatError("it is not an ONNX model: one of over 2 GiB keeps its weights in external data")
    try:
        model, spans = raw_data.read(file)
    except DecodeError:
        raise FormatError("it is truncated, too deeply nested, or not an ONNX model") from None
    if not (model.graph.output and model.opset_import):
        raise FormatError("it is truncated, or not an ONNX model: it has no graph with outputs, or no opset")
    protos.check_strings(model, skip=["doc_string"])
    return model, spans
