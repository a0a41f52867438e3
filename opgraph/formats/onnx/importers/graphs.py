"""Walks a model's nodes, and the functions and sub-graphs that they lead to."""

import contextlib
import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx

from opgraph.dtypes import FLOAT16, HALVES, Array, DType, widened
from opgraph.errors import Error, FormatError
from opgraph.formats.onnx.importers import definitions, feeds, limits, tensors
from opgraph.formats.onnx.importers.builder import Builder
from opgraph.formats.onnx.importers.float16 import ARITHMETIC, Unrounded, as_declared, changes_nothing
from opgraph.formats.onnx.importers.loops import LOOPS, may_run_twice
from opgraph.formats.onnx.importers.node import CONVERTERS, IN_FLOAT32, Node, require
from opgraph.formats.onnx.importers.recorder import Recorder
from opgraph.formats.onnx.importers.scope import Scope
from opgraph.net import Net, control_flow
from opgraph.schema import TensorSpec
from opgraph.tensor_code import Blob, as_names
from opgraph.tensor_code.builder import building


class RanksDiffer(Exception):
    """An If's branches give results of different ranks, but converters need to know the ranks of their inputs."""


class ModelImporter:
    def __init__(self, model: onnx.ModelProto, arrays: Mapping[int, Array], folder: Path, training: bool) -> None:
        """`arrays` are the main graph's initializers that have been read already, by position."""
        self._arrays = arrays
        self._graph, self._folder, self._opsets = model.graph, folder, definitions.opsets_of(model)
        self._functions = {(each.domain, each.name, each.overload): each for each in model.functions}
        declared = [value.name for value in model.graph.input] + [value.name for value in model.graph.initializer]
        self._outputs = list(dict.fromkeys(value.name for value in model.graph.output))
        self._builder = Builder([*declared, *(name for node in model.graph.node for name in node.output)], training)
        self._budget = limits.NodeBudget(model.graph, self._functions)

    def convert(self, name: str, shapes: Mapping[str, Any]) -> tuple[Net, dict[str, Array]]:
        definitions.check_supported(self._graph.node, self._opsets, self._functions)
        scope = Scope(self._opsets, is_last=True)
        self._add_initializers(self._graph, scope)
        fed = [value for value in self._graph.input if value.name not in scope.blobs]  # old files list weights too
        for blob, spec in feeds.specs_of(fed, shapes).items():
            self._builder.add_input(blob, spec)
            scope.blobs[blob] = blob
        self._add_nodes(self._graph.node, self._outputs, scope)
        for output in self._outputs:
            require(output in scope.blobs, f"nothing defines the output {output!r}")
        return self._builder.finish(name, self._outputs)

    def _add_initializers(self, graph: onnx.GraphProto, scope: Scope) -> None:
        require(not graph.sparse_initializer, "sparse initializers are not supported")
        for position, tensor in enumerate(graph.initializer):
            require(tensor.name, "an initializer has no name")
            blob = self._builder.names.fresh(tensor.name) if scope.depth else tensor.name
            is_read = not scope.depth and position in self._arrays
            array = self._arrays[position] if is_read else tensors.array_of(tensor, self._folder)
            self._builder.add_initializer(blob, array)
            scope.blobs[tensor.name] = blob

    def _add_nodes(self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str], scope: Scope) -> None:
        limits.check_nesting(scope.depth, scope.doublings)
        for position, node in enumerate(nodes):
            first_op = len(self._builder.ops)
            with _naming(node):
                if not scope.is_standard:
                    self._budget.count_node()
                try:
                    self._bind(node.output, self._results(node, scope), scope, first_op)
                except RanksDiffer:  # then the nodes that follow are converted twice, at the end of each branch
                    require(node.op_type == "If", "the number of axes of its result depends on data")
                    pending = [name for name in dict.fromkeys(outputs) if name not in scope.blobs]
                    results = self._add_if(node, scope.doubled(), nodes[position + 1 :], pending, is_last=scope.is_last)
                    self._bind(pending, results, scope, first_op)
                    return

    def _bind(self, names: Sequence[str], results: Sequence[str], scope: Scope, first_op: int) -> None:
        """Gives a node's results their names. Only those of the main graph become the names of blobs."""
        renamed: dict[str, str] = {}
        for position, name in enumerate(names):
            if not name:
                continue
            require(position < len(results) and results[position], f"its output {name!r} is not supported")
            blob = results[position]
            if not scope.depth:
                require(name not in scope.blobs, f"{name!r} is defined twice")
                source = renamed.get(blob, blob)
                if name in self._outputs:
                    source = as_declared(self._builder, source)
                self._builder.rename(str(source), name, first_op)
                blob = Unrounded(name) if isinstance(source, Unrounded) else name
                if source == results[position]:
                    renamed[source] = blob
            scope.blobs[name] = blob

    def _results(self, written: onnx.NodeProto, scope: Scope) -> Sequence[str]:
        node = scope.resolved(written)
        if function := self._functions.get(definitions.function_key(written)):
            return self._call(function, node, scope, is_standard=False)
        schema = definitions.schema_of(written, scope.opsets)
        assert schema, "check_supported saw to that"
        inputs = [scope.blob(name) for name in node.input]
        if len(inputs) == 1 and isinstance(inputs[0], Unrounded) and changes_nothing(node):
            return inputs
        specs = [self._declared_spec(blob) if blob else None for blob in inputs]
        types = [tensors.type_of(spec) if spec else onnx.TypeProto() for spec in specs]
        if _computes_in_float32(schema, {spec.dtype for spec in specs if spec}):
            return self._in_float32(schema, node, types, scope)
        inputs = [as_declared(self._builder, blob) for blob in inputs]
        attributes = {attribute.name: attribute for attribute in node.attribute}
        view = Node(self._builder, self._folder, schema, attributes, inputs, len(node.output))
        if definitions.holds_graphs(schema):
            if node.op_type == "If":
                results = iter(self._add_if(node, scope, [], node.output, is_last=False))
                return [next(results) if name else "" for name in node.output]
            outer = replace(scope.doubled() if may_run_twice(node) else scope, is_last=False)
            return LOOPS[node.op_type](view, lambda body, blobs: self._add_graph(body, blobs, outer))
        if not scope.is_standard:
            _check_against_schema(schema, node, types)
        if not definitions.has_converter(schema):
            return self._call(definitions.standard_body(schema, node, types), node, scope, is_standard=True)
        converted = CONVERTERS[node.op_type](view)
        view.check_all_read()
        return [converted] if isinstance(converted, str) else converted

    def _declared_spec(self, blob: str) -> TensorSpec:
        spec = self._builder.specs[blob]
        return TensorSpec(spec.shape, FLOAT16) if isinstance(blob, Unrounded) else spec

    def _in_float32(
        self, schema: onnx.defs.OpSchema, node: onnx.NodeProto, types: Sequence[onnx.TypeProto], scope: Scope
    ) -> list[str]:
        """Converts a node on widened inputs. It rounds a bfloat16 at its end, and leaves a float16 to its readers."""
        declared = _check_against_schema(schema, node, types)
        view = Node(self._builder, self._folder, schema, {}, [], len(node.output))
        given = {name: str(scope.blob(name)) for name in node.input if name}
        wide = {name: view.cast(blob, widened(view.dtype(blob))) for name, blob in given.items()}
        results = self._results(node, replace(scope, blobs=wide, is_standard=True))

        def finished(name: str, blob: str) -> str:
            if not (blob and name in declared):
                return blob
            dtype = tensors.dtype_of(declared[name], repr(name))
            return Unrounded(blob) if dtype == FLOAT16 else view.cast(blob, dtype)

        return list(map(finished, node.output, results))

    def _call(self, function: onnx.FunctionProto, node: onnx.NodeProto, caller: Scope, is_standard: bool) -> list[str]:
        require(len(node.input) <= len(function.input), f"it takes at most {len(function.input)} inputs")
        blobs = dict(itertools.zip_longest(function.input, map(caller.blob, node.input), fillvalue=""))
        attributes = {attribute.name: attribute for attribute in (*function.attribute_proto, *node.attribute)}
        opsets = {**caller.opsets, **definitions.opsets_of(function)}
        if is_standard:
            definitions.check_supported(function.node, opsets, {})
        scope = Scope(opsets, blobs, attributes, caller.depth + 1, caller.doublings, is_standard)
        self._add_nodes(function.node, function.output, scope)
        return [scope.blobs.get(name, "") for name in function.output]

    def _add_graph(
        self,
        graph: onnx.GraphProto,
        inputs: Sequence[str],
        outer: Scope,
        then: Sequence[onnx.NodeProto] = (),
        outputs: Sequence[str] | None = None,
    ) -> list[str]:
        """Converts a sub-graph's nodes, and `then` some more. Gives the blobs of `outputs`, by default its own."""
        require(len(inputs) == len(graph.input), f"its sub-graph takes {len(graph.input)} inputs, not {len(inputs)}")
        bound = dict(zip((value.name for value in graph.input), inputs, strict=True))
        scope = replace(outer, blobs=outer.blobs | bound, depth=outer.depth + 1)
        outputs = [value.name for value in graph.output] if outputs is None else outputs
        self._add_initializers(graph, scope)
        self._add_nodes([*graph.node, *then], outputs, scope)
        require(all(map(scope.blob, outputs)), "its sub-graph leaves out an output")
        return [as_declared(self._builder, scope.blob(name)) for name in outputs]

    def _add_if(
        self,
        node: onnx.NodeProto,
        scope: Scope,
        following: Sequence[onnx.NodeProto],
        outputs: Sequence[str],
        *,
        is_last: bool,
    ) -> Sequence[str]:
        """Each branch goes on with the `following` nodes, and gives `outputs`. Only the last may differ in rank."""
        graphs, net = {each.name: each.g for each in scope.resolved(node).attribute}, Recorder(self._builder)
        require(len(node.input) == 1 and node.input[0], "it takes one condition")
        condition, outputs = scope.blob(node.input[0]), [name for name in outputs if name]

        def branch(name: str) -> list[Blob]:
            require(name in graphs and len(graphs[name].output) == len(node.output), f"its {name} does not fit")
            pairs = zip(graphs[name].output, node.output, strict=True)
            copies = [onnx.helper.make_node("Identity", [value.name], [each]) for value, each in pairs if each]
            results = self._add_graph(graphs[name], [], replace(scope, is_last=is_last), [*copies, *following], outputs)
            return list(map(net.blob, results))

        if (value := self._builder.contents(condition)) is not None:
            require(value.size == 1, "the condition must have one element")
            return as_names(branch("then_branch" if value.item() else "else_branch"))
        with building(net):
            traced = control_flow.trace_leniently(net, [lambda: branch("then_branch"), lambda: branch("else_branch")])
            ranks = {tuple(spec and spec.ndim for spec, _ in each.types) for each in traced if not each.refusal}
            if len(ranks) > 1 and not is_last:
                raise RanksDiffer
            return as_names(control_flow.add_if(net, condition, [], *traced))


@contextlib.contextmanager
def _naming(node: onnx.NodeProto) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise FormatError(f"{node.op_type} {node.name or ', '.join(node.output)!r}: {error}") from None


def _computes_in_float32(schema: onnx.defs.OpSchema, dtypes: Collection[DType]) -> bool:
    if definitions.holds_graphs(schema):
        return False
    becomes_several = schema.name in IN_FLOAT32 or not definitions.has_converter(schema)
    return (
        any(each in HALVES for each in dtypes) if becomes_several else schema.name in ARITHMETIC and FLOAT16 in dtypes
    )


def _check_against_schema(
    schema: onnx.defs.OpSchema, node: onnx.NodeProto, types: Sequence[onnx.TypeProto]
) -> dict[str, int]:
    """After this, a converter can count on what ONNX demands of a node. Gives the code of each output's dtype."""
    by_name = {name: each for name, each in zip(node.input, types, strict=True) if name}
    try:
        inferred = onnx.shape_inference.infer_node_outputs(schema, node, by_name)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError, IndexError) as error:
        raise FormatError(f"it is not valid ONNX: {error}") from None
    return {name: each.tensor_type.elem_type for name, each in inferred.items()}
