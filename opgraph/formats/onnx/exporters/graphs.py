"""Walks a net's operators, exports each, and names the tensors as the net names its blobs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import onnx
from onnx import helper

from opgraph.dims import known
from opgraph.dtypes import Array
from opgraph.errors import FormatError
from opgraph.formats.onnx import exporters
from opgraph.formats.onnx.exporters.builder import (
    LONGEST_SHAPE,
    Builder,
    Inexpressible,
    Node,
    Subgraph,
    Value,
    element_type,
)
from opgraph.operators import tracing
from opgraph.schema import NetDef, OperatorDef, SubNet, TensorSpec, registry, written_blobs
from opgraph.schema.assignment import SingleAssignment, needed_ops

OPSET, IR_VERSION = 19, 9


class Graph:
    """The nodes of a net. A blob's name goes to its incoming value if it has one, and else to its last."""

    def __init__(self, net: NetDef, inputs: Mapping[str, TensorSpec], weights: Mapping[str, Array]) -> None:
        self._net = net
        written = written_blobs(net.ops)
        self._g = Builder([*inputs, *weights, *written], self._add_net)
        self._g.constants.update(weights)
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

    def _add_net(self, net: SubNet, inputs: Sequence[Value]) -> list[Value]:
        values = dict(zip(net.inputs, inputs, strict=True))
        for op in needed_ops(net.ops, net.outputs).values():
            schema, given = registry[op.type], [values[blob] for blob in op.inputs]
            args, count = schema.parse_args(op.args), len(op.outputs)
            specs = _with_contents(op, given, schema.infer(args, [x.spec for x in given], count))
            names = exporters.export(self._g, schema, args, given, count, range(count))
            values |= {blob: Value(names[i], replace(specs[i], blob=names[i])) for i, blob in enumerate(op.outputs)}
        return [values[blob] for blob in net.outputs]

    def _as_output(self, blob: str) -> tuple[str, TensorSpec]:
        value = self._values[blob]
        name, label = str(value), str(value.spec.blob)
        if self._labels[name] != label:  # it is also an input, or another blob
            self._g.nodes.append(Node("Identity", (name,), (label,), {}))
            name = label
        return name, value.spec

    def constants(self) -> dict[str, Array]:
        used = {*self._inputs, *self._outputs, *(name for node in self._nodes for name in node.reads)}
        return {self._label(name): array for name, array in self._g.constants.items() if name in used}

    def model(self) -> onnx.ModelProto:
        """The model without its constants."""
        inputs, outputs = ([Value(*each) for each in side.items()] for side in (self._inputs, self._outputs))
        return helper.make_model(
            self._graph_proto(self._net.name or "net", Subgraph(self._nodes, inputs, outputs)),
            producer_name="opgraph",
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid("", OPSET)],
        )

    def _graph_proto(self, name: str, graph: Subgraph) -> onnx.GraphProto:
        nodes = list(map(self._node_proto, _needed(graph.nodes, graph.outputs)))
        inputs, outputs = (list(map(self._value_proto, side)) for side in (graph.inputs, graph.outputs))
        return helper.make_graph(nodes, name, inputs, outputs)

    def _node_proto(self, node: Node) -> onnx.NodeProto:
        inputs, outputs = (list(map(self._label, side)) for side in (node.inputs, node.outputs))
        attributes: dict[str, Any] = {
            name: self._graph_proto(name, value) if isinstance(value, Subgraph) else value
            for name, value in node.attributes.items()
        }
        return helper.make_node(node.kind, inputs, outputs, **attributes)

    def _value_proto(self, value: Value) -> onnx.ValueInfoProto:
        """Of the free sizes, only those of the inputs keep their names."""
        named = {size: str(size) for spec in self._inputs.values() for size in spec.shape}
        shape = [size if known(size) else named.get(size) for size in value.shape]
        return helper.make_tensor_value_info(self._label(str(value)), element_type(value.dtype), shape)

    def _label(self, name: str) -> str:
        return self._labels.get(name, name)


def _with_contents(op: OperatorDef, inputs: Sequence[Value], specs: list[TensorSpec]) -> list[TensorSpec]:
    """Computes small results of constants, so that shapes which the net works out from other shapes are known."""
    schema = registry[op.type]
    are_small = all(known(spec.size) and spec.size <= LONGEST_SHAPE for spec in specs)
    is_foldable = schema.lowering_rule and not (schema.is_random or schema.holds_nets)
    if not (are_small and is_foldable and all(x.spec.value is not None for x in inputs)):
        return specs
    results = tracing.evaluate(schema, schema.parse_args(op.args), [x.spec for x in inputs], len(op.outputs))
    return [TensorSpec.of(array) for array in results]


def _needed(nodes: Sequence[Node], outputs: Iterable[str]) -> list[Node]:
    live, kept = set(outputs), []
    for node in reversed(nodes):
        if not live.isdisjoint(node.outputs):
            kept.append(node)
            live.update(node.reads)
    return kept[::-1]
