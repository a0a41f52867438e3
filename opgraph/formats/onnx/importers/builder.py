"""The net under construction, with what is known of each blob."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opgraph import ir
from opgraph.dims import known
from opgraph.dtypes import Array, is_float
from opgraph.errors import FormatError
from opgraph.formats.onnx.importers.tensors import check_size
from opgraph.gradients.backward import with_blobs_renamed
from opgraph.gradients.makers import differentiable_inputs
from opgraph.ir import value_of
from opgraph.net import Net
from opgraph.operators import Operator
from opgraph.schema import NetDef, OperatorDef, TensorSpec, registry
from opgraph.schema.names import Names

_LARGEST_CONSTANT = 256
"""In elements. A constant up to this size lives in the net, and a larger one in the workspace."""


class Builder:
    """It folds small constants at once, so that shapes and axes are known to the converters that follow."""

    def __init__(self, taken: Iterable[str], training: bool) -> None:
        self.names = Names(taken)
        self.training = training
        """Whether operators that have a training mode are in it, whatever the file says."""
        self.specs: dict[str, TensorSpec] = {}
        self.values: dict[str, Array] = {}
        self.ops: list[OperatorDef] = []
        self.inputs: dict[str, TensorSpec] = {}
        self.frozen: set[str] = set()
        """Statistics and settings, which are not trained though a gradient reaches them."""
        self._weights: set[str] = set()
        self._copied: dict[str, str] = {}  # the source of each blob that is only another name for it
        self._statistics: dict[str, str] = {}  # the blob of the file that each running statistic starts from
        self._named: set[str] = set()

    def add_input(self, name: str, spec: TensorSpec) -> None:
        self.inputs[name] = self.specs[name] = spec
        self._named.add(name)

    def add_initializer(self, name: str, array: Array) -> None:
        self._set_value(name, array)
        self._named.add(name)
        # A scalar is an epsilon or an exponent, and a tensor with infinities is a mask.
        if is_float(array.dtype) and array.ndim and not np.isinf(array).any():
            self._weights.add(name)

    def constant(self, array: Array) -> str:
        blob = self.names.fresh("constant")
        self._set_value(blob, array)
        return blob

    def contents(self, blob: str) -> Array | None:
        """The value, if it is known now. It may be a weight's."""
        return self.values.get(blob, self.specs[blob].value if blob in self.specs else None)

    def stored(self, blob: str) -> Array | None:
        """The value in the file. It looks through Identity, by which exporters share equal initializers."""
        return self.values.get(self._copied.get(blob, blob))

    def statistic(self, blob: str, array: Array) -> str:
        """State for one operator to update. It starts as `array`, and takes the name `blob` if nothing else uses it."""
        state = self.names.fresh(blob)
        self._set_value(state, array)
        self._statistics[state] = blob
        return state

    def fixed(self, blob: str) -> Array | None:
        """The value, if it is known and training cannot change it."""
        return None if blob in self._weights or blob in self._statistics else self.values.get(blob)

    def add(self, type: str, inputs: Sequence[str], wanted: int | Sequence[str], args: Mapping[str, Any]) -> list[str]:
        """Appends an operator, or folds it if all is small and constant. `wanted` counts or names its outputs."""
        if not all(inputs):  # ONNX's checker lets one of a variadic input's names be empty
            raise FormatError("an input that it needs is left out")
        schema = registry[type]
        if isinstance(wanted, int):
            updated = (schema.updated_blob(position, inputs) for position in range(wanted))
            wanted = [blob if blob and blob in self._statistics else self.names.fresh(type) for blob in updated]
        outputs, count = list(wanted), len(wanted)
        op = schema.validate(OperatorDef(type=type, inputs=tuple(inputs), outputs=tuple(outputs), args=dict(args)))
        parsed = schema.parse_args(op.args)
        specs = schema.infer(parsed, [replace(self.specs[blob], blob=blob) for blob in inputs], count)[:count]
        for spec in specs:
            check_size(spec, "its result")
        foldable = all(self._is_inline(blob) for blob in inputs) and all(map(_is_small, specs))
        if foldable and isinstance(schema, Operator) and not (schema.is_random or schema.holds_nets):
            results = schema.lower(parsed, [ir.constant(self.values[blob]) for blob in inputs], count)
            for blob, result in zip(outputs, results, strict=False):
                self._set_value(blob, np.asarray(value_of(result)))
        else:
            self.specs.update(zip(outputs, specs, strict=True))
            self.ops.append(op)
        return outputs

    def rename(self, blob: str, name: str, first_op: int) -> None:
        """Gives a result of the operators from `first_op` on its name in the file."""
        if blob in self._named:
            self._copied[name] = self._copied.get(blob, blob)
            (blob,) = self.add("Copy", [blob], 1, {})
        self._named.add(name)
        self.specs[name] = self.specs[blob]
        if blob in self.values:
            self.values[name] = self.values[blob]
            return
        self.ops[first_op:] = [with_blobs_renamed(op, {blob: name}) for op in self.ops[first_op:]]

    def finish(self, name: str, outputs: Sequence[str]) -> tuple[Net, dict[str, Array]]:
        self._name_statistics(outputs)
        read = dict.fromkeys([*(blob for op in self.ops for blob in op.inputs), *outputs])
        constants = [blob for blob in read if blob in self.values]
        stored = {blob: self.values[blob] for blob in constants if not self._is_inline(blob)}
        fills = [self._fill(blob) for blob in constants if blob not in stored]
        trained = self._weights & self._trainable(outputs)
        specs = {blob: TensorSpec(array.shape, array.dtype) for blob, array in stored.items()}
        definition = NetDef(
            name=name,
            ops=(*fills, *self.ops),
            inputs=self.inputs,
            outputs=tuple(outputs),
            params={blob: spec for blob, spec in specs.items() if blob in trained},
            states={blob: spec for blob, spec in specs.items() if blob not in trained},
        )
        return Net.from_definition(definition), stored

    def _name_statistics(self, outputs: Sequence[str]) -> None:
        """Gives each running statistic the file's name for it, unless something else reads that blob."""

        def read() -> set[str]:
            return {*outputs, *(blob for op in self.ops for blob in op.inputs)}

        replaced = set(self._statistics.values()) - read()
        self.ops = [op for op in self.ops if replaced.isdisjoint(op.outputs)]
        taken, names = read(), {}
        for state, blob in self._statistics.items():
            if blob not in taken:
                taken.add(blob)
                names[state] = blob
        for state, blob in names.items():
            self._set_value(blob, self.values[state])
            self._statistics[blob] = blob
            self.frozen.add(blob)
        self.ops = [with_blobs_renamed(op, names) for op in self.ops]

    def _set_value(self, blob: str, array: Array) -> None:
        self.values[blob], self.specs[blob] = array, TensorSpec.of(array)

    def _is_inline(self, blob: str) -> bool:
        return self.fixed(blob) is not None and _is_small(self.specs[blob])

    def _fill(self, blob: str) -> OperatorDef:
        array = self.values[blob]
        args = {"shape": list(array.shape), "dtype": array.dtype.name, "values": array.reshape(-1).tolist()}
        return OperatorDef(type="GivenTensorFill", outputs=(blob,), args=args)

    def _trainable(self, outputs: Iterable[str]) -> set[str]:
        """The blobs that a gradient reaches from the outputs, without the frozen ones."""
        reached, frozen = set(outputs), set(self.frozen)
        for op in reversed(self.ops):
            schema = registry[op.type]
            if schema.differentiable and reached.intersection(op.outputs):
                reached.update(op.inputs[position] for position in differentiable_inputs(schema, len(op.inputs)))
            if op.type == "Copy" and op.outputs[0] in frozen:  # how exporters share equal initializers
                frozen.update(op.inputs)
        return reached - frozen


def _is_small(spec: TensorSpec) -> bool:
    return known(*spec.shape) and bool(spec.size <= _LARGEST_CONSTANT)
