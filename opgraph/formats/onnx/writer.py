"""A net's inference part as an ONNX model."""

import hashlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from opgraph import tracing
from opgraph.errors import FormatError, UnknownNameError
from opgraph.formats.atomic import replacing
from opgraph.formats.onnx import exporters
from opgraph.formats.onnx.exporters import Builder, Inexpressible, Value
from opgraph.formats.onnx.exporters.builder import Node, element_type
from opgraph.net import Net
from opgraph.runtime import arrays
from opgraph.schema import Array, NetDef, OperatorDef, TensorSpec, incoming_blobs, registry
from opgraph.schema.assignment import SingleAssignment
from opgraph.schema.dims import known
from opgraph.schema.inference import check_declared
from opgraph.serving import default_outputs, fed_blobs
from opgraph.text import listing

OPSET, IR_VERSION = 19, 9

MOST_INLINE_BYTES = 2**31 - 2**27  # a protobuf message holds less than 2 GiB, and the nodes need room too

_LONGEST_SHAPE = 64
_LEAST_EXTERNAL_BYTES = 1024  # runtimes read shapes and axes from the model itself


def save(path: Path, net: Net, blobs: Mapping[str, Any], shapes: Mapping[str, Any] | None) -> None:
    fed = fed_blobs(net, [blob for blob in blobs if blob not in (shapes or ())])
    incoming = net.incoming_specs(shapes)
    definition = net.for_inference(default_outputs(net, fed)).definition
    inputs, weights = _sources(definition, fed, incoming, blobs)
    graph = _Graph(definition, inputs, weights)
    model, constants = graph.model(), graph.constants()
    large = {}
    if sum(array.nbytes for array in constants.values()) > MOST_INLINE_BYTES:
        large = {name: array for name, array in constants.items() if array.nbytes >= _LEAST_EXTERNAL_BYTES}
    model.graph.initializer.extend(
        numpy_helper.from_array(x, name) for name, x in constants.items() if name not in large
    )
    if large:
        model.graph.initializer.extend(_write_beside(path, large))
    with replacing(path) as draft:
        draft.write_bytes(model.SerializeToString())
        try:
            onnx.checker.check_model(draft, full_check=True)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            raise FormatError(f"ONNX does not accept this net: {str(error).strip()}") from error


def _sources(
    net: NetDef, fed: Collection[str], specs: Mapping[str, TensorSpec], blobs: Mapping[str, Any]
) -> tuple[dict[str, TensorSpec], dict[str, Array]]:
    """The specs of the inputs, and the weights."""
    written = {blob for op in net.ops for blob in op.outputs}
    read = dict.fromkeys([*incoming_blobs(net.ops), *(blob for blob in net.outputs if blob not in written)])
    inputs = [*(blob for blob in net.inputs if blob in read), *(b for b in read if b in fed and b not in net.inputs)]
    if unknown := [blob for blob in inputs if blob not in specs]:
        raise UnknownNameError(f"{listing(unknown)} must be given, in `shapes` for an input or else in `blobs`")
    stored = [blob for blob in read if blob not in inputs]
    if missing := [blob for blob in stored if blob not in blobs]:
        raise UnknownNameError(f"ONNX needs all the weights, but these were not given: {listing(missing)}")
    dtypes = {blob: spec.dtype for blob, spec in net.declared.items()}
    weights = {blob: arrays.clean(blob, blobs[blob], dtypes.get(blob)) for blob in stored}
    check_declared({blob: TensorSpec.of(array) for blob, array in weights.items()}, net.declared)
    # An array in `shapes` stands for any array like it, so its contents are dropped.
    return {blob: specs[blob].with_shape(specs[blob].shape) for blob in inputs}, weights


class _Graph:
    """The nodes of a net. A blob's name goes to its incoming value if it has one, and else to its last."""

    def __init__(self, net: NetDef, inputs: Mapping[str, TensorSpec], weights: Mapping[str, Array]) -> None:
        self._net = net
        self._g = Builder([*inputs, *weights, *(blob for op in net.ops for blob in op.outputs)])
        self._g.constants.update(weights)
        written = {blob for op in net.ops for blob in op.outputs}
        carried = [blob for blob in weights if blob in written and blob not in net.params]
        # ONNX keeps nothing between runs, so such state is an input with a default, and an output.
        self._inputs = {**inputs, **{blob: TensorSpec(weights[blob].shape, weights[blob].dtype) for blob in carried}}
        specs = {blob: TensorSpec.of(array) for blob, array in weights.items()} | self._inputs
        self._values = {blob: Value(blob, replace(spec, blob=blob)) for blob, spec in specs.items()}
        self._labels = {blob: blob for blob in specs}  # what each tensor is called in the file

        results = list(dict.fromkeys([*net.outputs, *carried]))
        self._add_operators(results)
        self._outputs = dict(map(self._as_output, results))
        self._nodes = _needed(self._g.nodes, self._outputs)

    def _add_operators(self, results: Sequence[str]) -> None:
        versions = SingleAssignment(self._net.ops)
        live = {*(value for reads in versions.reads for value in reads), *map(versions.last, results)}
        incoming, refused = set(self._values), []
        for op, writes in zip(self._net.ops, versions.writes, strict=True):
            schema, inputs = registry[op.type], [self._values[blob] for blob in op.inputs]
            wanted = [position for position, value in enumerate(writes) if value in live]
            with op.blamed():
                args = schema.parse_args(op.args)
                specs = _with_contents(op, inputs, schema.infer(args, [x.spec for x in inputs], len(writes)))
                try:
                    names = exporters.export(self._g, schema, args, inputs, len(writes), wanted)
                except Inexpressible as reason:
                    refused.append(f"{op.describe()}, which writes {op.outputs[0]!r}: {reason}")
                    names = {position: op.outputs[position] for position in wanted}
            for position in wanted:
                blob = op.outputs[position]
                keeps_name = writes[position] == versions.last(blob) and blob not in incoming
                label = blob if keeps_name else self._g.names.fresh(blob)
                self._labels.setdefault(names[position], label)
                self._values[blob] = Value(names[position], replace(specs[position], blob=label))
        if refused:
            raise FormatError("\n  ".join(["ONNX cannot express these operators:", *refused]))

    def _as_output(self, blob: str) -> tuple[str, TensorSpec]:
        value = self._values[blob]
        name, label = str(value), str(value.spec.blob)
        if self._labels[name] != label:  # it is also an input, or another blob
            self._g.nodes.append(Node("Identity", (name,), (label,), {}))
            name = label
        return name, value.spec

    def constants(self) -> dict[str, Array]:
        used = {*self._inputs, *self._outputs, *(name for node in self._nodes for name in node.inputs)}
        return {self._label(name): array for name, array in self._g.constants.items() if name in used}

    def model(self) -> onnx.ModelProto:
        """The model without its constants."""
        free = {size for spec in self._inputs.values() for size in spec.shape}

        def described(name: str, spec: TensorSpec) -> onnx.ValueInfoProto:
            shape = [size if known(size) else str(size) if size in free else None for size in spec.shape]
            return helper.make_tensor_value_info(self._label(name), element_type(spec.dtype), shape)

        nodes = [
            helper.make_node(kind, list(map(self._label, inputs)), list(map(self._label, outputs)), **attributes)
            for kind, inputs, outputs, attributes in self._nodes
        ]
        inputs, outputs = ([described(*each) for each in side.items()] for side in (self._inputs, self._outputs))
        return helper.make_model(
            helper.make_graph(nodes, self._net.name or "net", inputs, outputs),
            producer_name="opgraph",
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid("", OPSET)],
        )

    def _label(self, name: str) -> str:
        return self._labels.get(name, name)


def _with_contents(op: OperatorDef, inputs: Sequence[Value], specs: list[TensorSpec]) -> list[TensorSpec]:
    """Computes small results of constants, so that shapes which the net works out from other shapes are known."""
    schema = registry[op.type]
    small = all(known(spec.size) and spec.size <= _LONGEST_SHAPE for spec in specs)
    if not small or schema.is_random or not tracing.has_lowering(schema) or any(x.spec.value is None for x in inputs):
        return specs
    return list(
        map(
            TensorSpec.of,
            tracing.evaluate(schema, schema.parse_args(op.args), [x.spec for x in inputs], len(op.outputs)),
        )
    )


def _needed(nodes: Sequence[Node], outputs: Iterable[str]) -> list[Node]:
    live, kept = set(outputs), []
    for node in reversed(nodes):
        if not live.isdisjoint(node.outputs):
            kept.append(node)
            live.update(node.inputs)
    return kept[::-1]


def _write_beside(path: Path, constants: Mapping[str, Array]) -> list[onnx.TensorProto]:
    """Writes external data. Its name comes from its contents, so the model being replaced keeps its own data."""
    contents = {name: np.ascontiguousarray(x, x.dtype.newbyteorder("<")).data for name, x in constants.items()}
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
