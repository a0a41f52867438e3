"""`og.from_torch`: a module as a net and its blobs."""

from collections.abc import Mapping
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree as pytree

from opgraph.dtypes import Array
from opgraph.errors import DefinitionError, Error
from opgraph.net import Net
from opgraph.pytorch import capture, tensors
from opgraph.pytorch.symbols import expression_of, is_free
from opgraph.pytorch.translation import Translation, declared_shape, example_of, name_of
from opgraph.schema import NetDef, TensorSpec, arrays
from opgraph.schema.assignment import needed_ops
from opgraph.tensor_code import Blob


def from_torch(module: Any, example_inputs: Any, dynamic_shapes: Any) -> tuple[Net, dict[str, Array]]:
    if not isinstance(module, torch.nn.Module):
        raise DefinitionError(f"a torch.nn.Module is wanted, but a {type(module).__name__} came")
    if not isinstance(example_inputs, Mapping | tuple | list):
        example_inputs = (example_inputs,)
    args, keywords = ((), example_inputs) if isinstance(example_inputs, Mapping) else (example_inputs, {})
    program, conditions = capture.captured(getattr(module, "_orig_mod", module), args, keywords, dynamic_shapes)
    reader = _Reader(program, type(module).__name__)
    reader.add_nodes()
    reader.add_conditions(conditions)
    reader.add_outputs()
    return reader.net, reader.blobs


class _Reader:
    def __init__(self, program: Any, name: str) -> None:
        self._program, self._signature, self._name = program, program.graph_signature, name
        self.blobs: dict[str, Array] = {}
        self._stored: dict[str, str] = {}
        """The blob for each name in the module. Tied ones are one blob, which has the first of their names."""
        self.net = Net.from_definition(self._declarations())
        self._translation, inputs = Translation(self.net), []
        for spec, node in zip(self._signature.input_specs, program.graph.find_nodes(op="placeholder"), strict=True):
            if spec.kind == InputKind.USER_INPUT:
                inputs.append(node)
            elif spec.kind == InputKind.TOKEN:  # for operators with side effects, which are refused below
                self._translation.bind(node, self._stand_in(example_of(node)))
            elif spec.target in self._stored:
                self._translation.bind(node, Blob(self._stored[spec.target], self.net))
            else:  # what `load_state_dict` would not take is part of the net
                self._translation.bind(node, self.net.constant(self._copy_of(spec.target)))
        self._declare_inputs(inputs)

    def _declarations(self) -> NetDef:
        for name in self._signature.parameters_to_mutate.values():
            raise DefinitionError(f"the forward pass of {self._name} writes to its parameter {name!r}")
        saved, by_memory = self._program.state_dict, dict[object, str]()
        params, states = dict[str, TensorSpec](), dict[str, TensorSpec]()
        for name in dict.fromkeys([*saved, *self._signature.buffers_to_mutate.values()]):
            x = self._tensor(name)
            memory = (x.data_ptr(), x.shape, x.stride(), x.dtype) if x.numel() else name
            self._stored[name] = by_memory.setdefault(memory, name)
            if self._stored[name] == name:
                array = self.blobs[name] = arrays.sealed(self._copy_of(name))
                is_trained = x.requires_grad and name in self._signature.parameters
                (params if is_trained else states)[name] = TensorSpec(array.shape, array.dtype)
        return NetDef(name=self._name, params=params, states=states)

    def _tensor(self, name: str) -> Any:
        return (self._program.state_dict if name in self._program.state_dict else self._program.constants)[name]

    def _copy_of(self, name: str) -> Array:
        try:
            return tensors.copied(self._tensor(name))
        except Error as error:
            raise DefinitionError(f"{name!r} of {self._name}: {error}") from None

    def _declare_inputs(self, nodes: list[Any]) -> None:
        environment, names = capture.shape_environment(self._program), dict[Any, str]()
        for node in nodes:
            example = example_of(node)
            if isinstance(example, torch.Tensor):
                for axis, size in enumerate(example.shape):
                    if is_free(size):
                        names.setdefault(expression_of(size), _name_of_size(environment, size) or f"{node.name}_{axis}")
                shape, dtype = declared_shape(example, names), tensors.dtype_of(example)
                self._translation.bind(node, self.net.input(self.net.unused(node.name), shape, dtype))
            elif is_free(example):
                self._translation.bind(node, self.net.input(self.net.unused(node.name), (), "int64"))

    def add_nodes(self) -> None:
        """Past a node that fails, stand-ins take its place, so that one error can list them all."""
        problems: dict[str, str] = {}
        for node in self._program.graph.nodes:
            try:
                self._translation.add(node)
            except Error as error:
                problems.setdefault(name_of(node), str(error))
                self._translation.values[node] = pytree.tree_map(self._stand_in, example_of(node))
        if problems:
            listed = "".join(f"\n  {name}: {problem}" for name, problem in problems.items())
            raise DefinitionError(f"{self.net.name} has operators that cannot be converted:{listed}")

    def _stand_in(self, example: Any) -> Blob:
        is_tensor = isinstance(example, torch.Tensor)
        dtype = tensors.DTYPES_OF_TORCH.get(example.dtype, "float32") if is_tensor else "int64"
        blob = self.net.input(self.net.fresh_blob("missing"), declared_shape(example, {}) if is_tensor else (), dtype)
        self._translation.symbols.learn(example, blob)
        return blob

    def add_conditions(self, conditions: list[Any]) -> None:
        symbols = self._translation.symbols
        with self.net.adding_as("forward"):
            for condition in conditions:
                text = condition.xreplace({each: type(each)(str(symbols[each])) for each in condition.free_symbols})
                self._translation.assertions.append((symbols.evaluate(condition), f"{text}, as in the captured module"))

    def add_outputs(self) -> None:
        outputs, updates = [], {}
        paths = iter(_paths(self._program.call_spec.out_spec))
        for spec, node in zip(self._signature.output_specs, self._program.graph.output_node().args[0], strict=True):
            path = next(paths) if spec.kind == OutputKind.USER_OUTPUT else None
            if spec.kind == OutputKind.BUFFER_MUTATION:
                updates[self._stored[spec.target]] = self._translation.value(node)
            elif path and isinstance(node, torch.fx.Node) and isinstance(example_of(node), torch.Tensor):
                y = self._translation.asserting(self._translation.value(node))
                outputs.append(self.net.Copy([y], self.net.unused(path)))
        # In two steps, as a buffer's new value may be another's old one.
        copies = {buffer: self.net.Copy([value]) for buffer, value in updates.items() if value != buffer}
        for buffer, value in copies.items():
            self.net.Copy([value], buffer)
        self.net.outputs = outputs
        self.net.replace_ops(list(needed_ops(self.net.ops, [*outputs, *updates]).values()))


def _name_of_size(environment: Any, size: Any) -> str | None:
    """The name that the user gave its `torch.export.Dim`, if any."""
    for source in environment.var_to_sources.get(expression_of(size), []):
        if (name := environment.source_name_to_debug_name.get(source.name, "")).isidentifier():
            return str(name)
    return None


def _paths(tree: Any) -> list[str]:
    """A name for each leaf of what `forward` returns: "output", "output_0", or a dict's key."""
    if tree.is_leaf():
        return ["output"]
    keys = tree.context if isinstance(tree.context, list) else [f"output_{i}" for i in range(tree.num_children)]
    pairs = zip(keys, tree.children(), strict=True)
    return [str(key) + ("" if child.is_leaf() else f"_{i}") for key, child in pairs for i in range(child.num_leaves)]
