"""What a gradient maker works with."""

from typing import Any, NamedTuple, Protocol, TypeAlias

from opgraph.dtypes import is_float
from opgraph.errors import GradientError
from opgraph.gradients.specs import Specs
from opgraph.schema import OperatorDef, TensorSpec, registry
from opgraph.schema.assignment import SingleAssignment, Value
from opgraph.tensor_code import Blob, Builder, Inputs, as_inputs


class SparseGradient(NamedTuple):
    """The gradient of a table: one of `rows` for each of `indices`, a vector. Repeated indices add up."""

    indices: str
    rows: str


Gradient: TypeAlias = str | SparseGradient


class Generator(Protocol):
    """The backward pass that is being made."""

    forward: list[OperatorDef]
    values: SingleAssignment
    specs: Specs
    active: set[Value]
    is_nested: bool
    contributions: dict[Value, list[Gradient]]

    def blob_of(self, value: Value) -> str: ...
    def output_blob(self, index: int, position: int) -> str: ...
    def extend(self, index: int, outputs: int, args: dict[str, Any]) -> None: ...
    def dense_total(self, value: Value) -> str: ...
    def emit(self, type: str, inputs: tuple[str, ...], count: int, args: Any, /, cause: OperatorDef) -> Any: ...


class GradientContext(Builder):
    """The `g` of a maker. It names the values around one operator, even ones that the net overwrites."""

    def __init__(self, generator: Generator, index: int) -> None:
        self._generator, self._index = generator, index
        self.definition = generator.forward[index]
        self.schema = registry[self.definition.type]
        self.args = self.schema.parse_args(self.definition.args)
        self.input_count = len(self.definition.inputs)
        self.output_count = len(self.definition.outputs)
        self.is_nested = generator.is_nested
        """Whether the operator is in a loop or a branch."""
        self.considered: set[int] = set()
        """The outputs whose gradients the maker has asked about."""

    def input(self, position: int) -> Blob:
        return Blob(self._generator.blob_of(self._generator.values.reads[self._index][self._checked(position)]), self)

    def inputs(self) -> list[str]:
        return [self.input(position) for position in range(self.input_count)]

    def output(self, position: int) -> Blob:
        """An output. A bookkeeping one that the user left out is added to the operator."""
        if not 0 <= position < max(self.output_count, len(self.schema.outputs)):
            raise GradientError(f"its gradient maker asks for output {position}, which it lacks")
        blob, port = Blob(self._generator.output_blob(self._index, position), self), self.schema.outputs.at(position)
        if port.differentiable or not port.may_hold_floats:
            return blob
        # It changes with the inputs, but a second backward pass would take it for a constant.
        sources = list(map(self.input, self.schema.inputs.carrying_gradient(range(self.input_count))))
        title = f"{self.schema.name}'s output {self.schema.outputs.name_at(position)!r}"
        guarded: Blob = self.op("SavedOutput", [blob, *sources], output=title)
        return guarded

    def extend(self, outputs: int, **args: Any) -> None:
        """Adds this many outputs to the forward operator, for the gradient to read, and sets these arguments on it."""
        self.output_count += outputs
        self._generator.extend(self._index, self.output_count, args)

    def has_output_grad(self, position: int) -> bool:
        self.considered.add(position)
        writes = self._generator.values.writes[self._index]
        return position < len(writes) and writes[position] in self._generator.contributions

    def output_grad(self, position: int) -> Blob:
        """The gradient of an output: zeros, if no loss depends on it."""
        if self.has_output_grad(position):
            return Blob(self._generator.dense_total(self._generator.values.writes[self._index][position]), self)
        zeros: Blob = self.op("FillLike", [self.output(position)], value=0)
        return zeros

    def needs(self, position: int) -> bool:
        """Whether an input's gradient is wanted. A maker may return None for one that is not."""
        value = self._generator.values.reads[self._index][self._checked(position)]
        return value in self._generator.active and self.schema.inputs.at(position).carries_gradient

    def op(self, type: str, inputs: Inputs = (), outputs: int | None = None, **args: Any) -> Any:
        """Emits an operator, and returns its output, or a tuple of them."""
        schema = registry[type]
        sources, remaining = as_inputs(self, schema, inputs, args)
        if outputs is None:
            specs = [self.spec(blob) if schema.outputs.variadic else None for blob in sources]
            outputs = schema.default_output_count(schema.parse_args(remaining), specs)
        names = self._generator.emit(type, sources, outputs, dict(remaining), cause=self.definition)
        blobs = tuple(Blob(name, self) for name in names)
        return blobs[0] if outputs == 1 else blobs

    add = op  # what tensor code calls

    def spec(self, blob: str) -> TensorSpec | None:
        """What the net's declarations imply about a blob, if anything."""
        return self._generator.specs.of_blob(str(blob))

    def may_be_float(self, blob: str) -> bool:
        spec = self.spec(blob)
        return spec is None or is_float(spec.dtype)

    def _checked(self, position: int) -> int:
        if not -self.input_count <= position < self.input_count:
            raise GradientError(f"its gradient maker asks for input {position} of {self.input_count}")
        return position
