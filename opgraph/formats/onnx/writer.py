"""A net's inference part as an ONNX model."""

import copy
import hashlib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import onnx
from onnx import helper, numpy_helper

from opgraph.dtypes import Array
from opgraph.errors import FormatError, UnknownNameError, listing
from opgraph.formats.atomic import one_whole_step, replacing
from opgraph.formats.onnx import raw_data
from opgraph.formats.onnx.exporters.builder import element_type
from opgraph.formats.onnx.exporters.graphs import Graph
from opgraph.net import Net
from opgraph.net.serving import default_outputs, fed_blobs
from opgraph.schema import NetDef, TensorSpec, arrays, incoming_blobs, written_blobs
from opgraph.schema.inference import check_declared

MOST_INLINE_BYTES = 2**31 - 2**27  # a protobuf message holds less than 2 GiB, and the nodes need room too

_LEAST_EXTERNAL_BYTES = 1024  # runtimes read shapes and axes from the model itself


def save(path: Path, net: Net, blobs: Mapping[str, Any], shapes: Mapping[str, Any] | None) -> None:
    read = [*incoming_blobs(net.ops), *net.outputs]
    with replacing(path) as draft, one_whole_step(blobs, also=read) as held, draft.open("wb") as file:
        model, constants = _convert(net, held, shapes)
        large = {name: array for name, array in constants.items() if array.nbytes >= _LEAST_EXTERNAL_BYTES}
        small = (numpy_helper.from_array(array, name) for name, array in constants.items() if name not in large)
        model.graph.initializer.extend(small)
        _check(model, large)
        if sum(array.nbytes for array in constants.values()) > MOST_INLINE_BYTES and large:
            model.graph.initializer.extend(_write_beside(path, large))
            large = {}
        raw_data.write(file, model, large)


def _convert(
    net: Net, blobs: Mapping[str, Any], shapes: Mapping[str, Any] | None
) -> tuple[onnx.ModelProto, dict[str, Array]]:
    fed = fed_blobs(net, [blob for blob in blobs if blob not in (shapes or ())])
    incoming = net.incoming_specs(shapes)
    definition = net.for_inference(default_outputs(net, fed)).definition
    inputs, weights = _sources(definition, fed, incoming, blobs)
    graph = Graph(definition, inputs, weights)
    return graph.model(), graph.constants()


def _check(model: onnx.ModelProto, large: Mapping[str, Array]) -> None:
    """Runs ONNX's checker. The large tensors are given to it as inputs, since only their shapes matter."""
    outline, declared = copy.deepcopy(model), {value.name for value in model.graph.input}
    for name, array in large.items():
        if name not in declared:
            outline.graph.input.append(helper.make_tensor_value_info(name, element_type(array.dtype), array.shape))
    try:
        onnx.checker.check_model(outline, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise FormatError(f"ONNX does not accept this net: {str(error).strip()}") from error


def _sources(
    net: NetDef, fed: Collection[str], specs: Mapping[str, TensorSpec], blobs: Mapping[str, Any]
) -> tuple[dict[str, TensorSpec], dict[str, Array]]:
    """The specs of the inputs, and the weights."""
    written = written_blobs(net.ops)
    read = dict.fromkeys([*incoming_blobs(net.ops), *(blob for blob in net.outputs if blob not in written)])
    inputs = [blob for blob in net.inputs if blob in read]
    inputs += [blob for blob in read if blob in fed and blob not in net.inputs]
    if unknown := [blob for blob in inputs if blob not in specs]:
        raise UnknownNameError(f"{listing(unknown)} must be given, in `shapes` for an input or else in `blobs`")
    stored = [blob for blob in read if blob not in inputs]
    if missing := [blob for blob in stored if blob not in blobs]:
        raise UnknownNameError(f"ONNX needs all the weights, but these were not given: {listing(missing)}")
    dtypes = {blob: spec.dtype for blob, spec in net.declared.items()}
    weights = {blob: arrays.clean(blob, blobs[blob], dtypes.get(blob)) for blob in stored}
    check_declared({blob: TensorSpec.of(array) for blob, array in weights.items()}, net.declared)
    # An array in `shapes` stands for any array like it, so its contents are dropped.
    return {blob: specs[blob].bare() for blob in inputs}, weights


def _write_beside(path: Path, constants: Mapping[str, Array]) -> list[onnx.TensorProto]:
    """Writes external data. Its name comes from its contents, so the model being replaced keeps its own data."""
    contents = {name: raw_data.little_endian(x) for name, x in constants.items()}
    digest, tensors = hashlib.sha256(), []
    for each in contents.values():
        digest.update(each)
    location = f"{path.name}.{digest.hexdigest()[:12]}.data"
    with replacing(path.resolve().with_name(location)) as draft, draft.open("wb") as file:
        for name, array in constants.items():
            tensor = onnx.TensorProto(name=name, dims=array.shape, data_type=element_type(array.dtype))
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, value in {"location": location, "offset": file.tell(), "length": array.nbytes}.items():
                tensor.external_data.add(key=key, value=str(value))
            file.write(contents[name])
            tensors.append(tensor)
    return tensors
